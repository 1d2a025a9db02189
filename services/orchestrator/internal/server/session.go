package server

import (
	"context"
	"math"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
	"github.com/longhaul/longhaul/services/orchestrator/internal/history"
	"github.com/longhaul/longhaul/services/orchestrator/internal/session"
)

// followEvery is how often the log of another orchestrator's session is read.
const followEvery = 200 * time.Millisecond

type sessionStream = orchestratorv1.OrchestratorService_SessionServer

var errStopping = status.Error(codes.Unavailable, "the orchestrator is stopping; the session can be resumed")

// Session opens or attaches to a session, and then passes requests in and events out.
func (s *Server) Session(stream sessionStream) error {
	first, err := stream.Recv()
	if err != nil || first.GetOpen() == nil {
		return status.Error(codes.InvalidArgument, "the first request must be `open`")
	}
	if attach := first.GetOpen().GetAttach(); attach != nil {
		return s.attach(stream, attach, first.GetId())
	}
	if err := s.acquireSlot(); err != nil {
		return err
	}
	// A send fails only on a broken stream, which the opening sees in its context.
	opened, client, err := session.Open(stream.Context(), s.serving, s.services, first, func(event *events.Event) { _ = stream.Send(event) })
	if err != nil {
		s.releaseSlot()
		return err
	}
	live := &liveSession{Session: opened}
	s.run(live)
	return s.relay(stream, live, client, false)
}

// relay serves one client. One that is `watching` has attached without answering questions, and stops being so by making a request.
func (s *Server) relay(stream sessionStream, live *liveSession, client *events.Subscription, watching bool) error {
	leave := sync.OnceFunc(func() { live.Leave(client) })
	defer context.AfterFunc(s.serving, leave)()
	go func() {
		defer leave()
		for request, err := range rpc.Each(stream) {
			switch watching = false; {
			case err != nil:
			case request.GetSync() != nil:
				client.Send(&events.Event{RequestId: request.GetId(), Event: &orchestratorv1.SessionResponse_Synced{Synced: &orchestratorv1.Sync{}}})
			default:
				if live.Submit(client, request); request.GetPrompt() != nil || request.GetResume() != nil {
					live.prompts.Add(1)
				}
			}
		}
		if watching {
			live.awaitIdle(stream.Context())
		}
	}()
	err := client.Forward(stream.Context(), stream.Send, func(first, last int32) error { return s.replay(stream, live.ID(), first, last) })
	if err == nil && s.serving.Err() != nil {
		return errStopping
	}
	return err
}

// awaitIdle returns when no prompt is left. One that comes too late to steer a turn begins the next one.
func (l *liveSession) awaitIdle(ctx context.Context) {
	for seen := int64(-1); seen != l.prompts.Load() && ctx.Err() == nil; {
		seen = l.prompts.Load()
		// The events of a client that leaves end when the requests before it have been carried out.
		marker := l.Join(&orchestratorv1.Attach{AfterRecord: math.MaxInt32})
		if marker == nil {
			return
		}
		l.Leave(marker)
		_ = marker.Forward(ctx, func(*events.Event) error { return nil }, func(_, _ int32) error { return nil })
	}
}

func (s *Server) attach(stream sessionStream, attach *orchestratorv1.Attach, requestID string) error {
	found, err := s.find(stream.Context(), attach.GetSessionId())
	if err != nil {
		return err
	}
	view, err := s.view(stream.Context(), found.GetId())
	if err != nil {
		return err
	}
	if err := stream.Send(&events.Event{RequestId: requestID, Event: &orchestratorv1.SessionResponse_Opened{Opened: &orchestratorv1.Opened{
		Session: found, Model: view.GetContext().GetSettings().GetModel(), Budget: view.GetBudget(),
		ContextTokens: view.GetTokens(), Todos: transcript.Todos(view.GetContext()),
	}}}); err != nil {
		return err
	}
	if live := s.live(found.GetId()); live != nil {
		if client := live.Join(attach); client != nil {
			return s.relay(stream, live, client, !attach.GetAnswers())
		}
	}
	return s.follow(stream, found.GetId(), max(attach.GetAfterRecord(), 0))
}

// follow serves from the log a session that is not open here, until its turn has ended.
func (s *Server) follow(stream sessionStream, id string, after int32) error {
	asked := make(chan *orchestratorv1.SessionRequest)
	go func() {
		for request, err := range rpc.Each(stream) {
			if err != nil {
				return
			}
			select {
			case asked <- request:
			case <-stream.Context().Done():
			}
		}
	}()
	for {
		session, err := s.find(stream.Context(), id)
		if err == nil && session.GetLastRecord() > after {
			err, after = s.replay(stream, id, after+1, session.GetLastRecord()), session.GetLastRecord()
		}
		if err != nil {
			return err
		}
		if !session.GetInUse() || session.GetOutcome() != transcriptv1.Outcome_OUTCOME_UNSPECIFIED {
			return s.sendEnding(stream, id)
		}
		select {
		case <-time.After(followEvery):
		case request := <-asked:
			if err := stream.Send(events.Rejected(request, "another process runs this session, so it can only be watched from here")); err != nil {
				return err
			}
		case <-stream.Context().Done():
			return stream.Context().Err()
		case <-s.serving.Done():
			return errStopping
		}
	}
}

// sendEnding tells how the last turn of a log ended.
func (s *Server) sendEnding(stream sessionStream, id string) error {
	found, err := s.services.Store.GetSession(stream.Context(), &storev1.GetSessionRequest{SessionId: id})
	if err != nil {
		return err
	}
	loaded, _, err := history.Load(stream.Context(), s.services.Store, id)
	if err != nil {
		return err
	}
	turn := history.LastTurn(found.GetSession(), loaded)
	end := &orchestratorv1.TurnEnd{Outcome: turn.GetOutcome(), Reason: turn.GetReason(), Steps: turn.GetSteps(), Totals: history.LastTotals(found)}
	events.AddResults(end, turn)
	if end.GetOutcome() == transcriptv1.Outcome_OUTCOME_UNSPECIFIED {
		end.Outcome, end.Reason = transcriptv1.Outcome_OUTCOME_INCOMPLETE, "no orchestrator is working on the turn"
	}
	return stream.Send(&events.Event{Event: &orchestratorv1.SessionResponse_TurnEnd{TurnEnd: end}})
}

func (s *Server) replay(stream sessionStream, id string, first, last int32) error {
	for record, err := range history.Read(stream.Context(), s.services.Store, &storev1.ReadLogRequest{SessionId: id, First: first, Last: last}) {
		if event := events.Of(record); event != nil {
			err = stream.Send(event)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
