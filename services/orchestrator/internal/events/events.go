// Package events makes the events of a session, and hands them to its clients.
package events

import (
	"sync"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// Event is one message of the Session stream.
type Event = orchestratorv1.SessionResponse

// Sink is a place to send events. It is safe for concurrent use if Publish is.
type Sink struct {
	Publish func(*Event)
	warned  sync.Map
}

// Notify tells the user something.
func (s *Sink) Notify(text string) {
	s.Publish(Notice(text))
}

// Warn tells the user each text, unless it has done so before.
func (s *Sink) Warn(texts ...string) {
	for _, text := range texts {
		if _, told := s.warned.LoadOrStore(text, true); !told {
			s.Notify(text)
		}
	}
}

// Retry tells clients to discard what has streamed of a reply, as it will be asked for again.
func (s *Sink) Retry(reason string, wait time.Duration) {
	s.Publish(&Event{Event: &orchestratorv1.SessionResponse_Retry{
		Retry: &orchestratorv1.Retry{Reason: transcript.Clean(reason), Wait: durationpb.New(wait)},
	}})
}

// Of is the event that stands for a record; nil for settings and turns, which have none.
func Of(record *transcriptv1.Record) *Event {
	event := &Event{Record: record.GetNumber()}
	switch message := record.GetMessage(); {
	case record.GetCompaction() != nil:
		event.Event = &orchestratorv1.SessionResponse_Compaction{Compaction: record.GetCompaction()}
	case message == nil:
		return nil
	case message.GetRole() == transcriptv1.Role_ROLE_ASSISTANT:
		event.Event = &orchestratorv1.SessionResponse_Reply{Reply: message}
	case message.GetRole() == transcriptv1.Role_ROLE_TOOL:
		event.Event = &orchestratorv1.SessionResponse_ToolResult{ToolResult: message}
	default:
		event.Event = &orchestratorv1.SessionResponse_Prompt{Prompt: message}
	}
	return event
}

// AddResults gives the end of a turn what the turn has come to. The turn may be nil.
func AddResults(end *orchestratorv1.TurnEnd, turn *transcriptv1.Turn) {
	if turn != nil {
		end.Turn, end.Answer, end.Check = turn.GetPrompt(), turn.GetAnswer(), turn.GetCheck()
		end.Review, end.ProtectedChanges, end.FilesChanged = turn.GetReview(), turn.GetProtectedChanges(), turn.FilesChanged
		end.RefusedHosts = turn.GetRefusedHosts()
	}
}

// Notice is the event that tells the user something.
func Notice(text string) *Event {
	return &Event{Event: &orchestratorv1.SessionResponse_Notice{Notice: transcript.Clean(text)}}
}

// Rejected is the event that refuses a request.
func Rejected(request *orchestratorv1.SessionRequest, reason string) *Event {
	return &Event{RequestId: request.GetId(), Event: &orchestratorv1.SessionResponse_Rejected{Rejected: transcript.Clean(reason)}}
}
