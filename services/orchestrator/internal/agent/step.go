package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/longhaul/longhaul/internal/llm"
	"github.com/longhaul/longhaul/internal/transcript"
	compactorv1 "github.com/longhaul/longhaul/proto/longhaul/compactor/v1"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
)

const maxOverflows = 6

// step gets the model's next reply to a context that fits. It does not store the reply.
func (l *Loop) step(ctx context.Context) (llm.Reply, error) {
	h, madeRoomForReply := l.History, false
	for overflows := 0; ; {
		if err := h.MakeRoom(ctx); err != nil {
			return llm.Reply{}, err
		}
		reply, starved, err := l.request(ctx)
		switch failure, _ := errors.AsType[*llm.Error](err); {
		case err == nil && starved && !madeRoomForReply:
			madeRoomForReply = true
			h.Events.Retry("the window left too little room for the reply", 0)
			_, err = h.Compact(ctx, &compactorv1.CompactRequest{Trigger: transcriptv1.Trigger_TRIGGER_THRESHOLD}, "")
		case failure == nil || failure.Kind != llm.Overflow:
			return reply, err
		case overflows == maxOverflows:
			err = fmt.Errorf("the request is still too large after %d compactions; set Model.context_window to the server's real window (%w)", maxOverflows, failure)
		default:
			h.Events.Retry(failure.Message, 0)
			err = h.Recover(ctx, failure, overflows)
			overflows++
		}
		if err != nil {
			return llm.Reply{}, err
		}
	}
}

// request sends the context as it stands. A reply is starved if it was cut off by a cap that a compaction would raise.
func (l *Loop) request(ctx context.Context) (_ llm.Reply, starved bool, _ error) {
	h, request := l.History, l.Request
	outputCap := min(llm.OutputCap(h.Model()), cmp.Or(request.MaxOutput, math.MaxInt32))
	room := transcript.OutputRoom(h.Budget.GetWindow(), h.Size())
	request.System, request.Tools, request.Messages = h.Settings().GetSystemPrompt(), h.Settings().GetTools(), transcript.Sent(h.Context)
	request.RebasedAt, request.MaxOutput, request.CacheKey = transcript.RebasedAt(h.Context), min(room, outputCap), cmp.Or(request.CacheKey, h.Session.GetId())

	began := time.Now()
	reply, err := l.Caller.Ask(ctx, h.Model(), request, l.publishDelta, func(failure *llm.Error, wait time.Duration) {
		if began = time.Now().Add(wait); failure.PoolFull {
			h.YieldToStep()
		}
	})
	if err != nil {
		return llm.Reply{}, false, err
	}
	starved = reply.Finish == llm.FinishLength && room < outputCap && h.Size() >= h.Budget.GetWindow()/2 && !isRepetition(reply)
	return reply, starved, h.Accept(reply.Message, time.Since(began))
}

func (l *Loop) publishDelta(delta llm.Delta) {
	if delta.Reasoning != "" {
		l.History.Events.Publish(&events.Event{Event: &orchestratorv1.SessionResponse_Reasoning{Reasoning: transcript.Clean(delta.Reasoning)}})
	}
	if delta.Text != "" {
		l.History.Events.Publish(&events.Event{Event: &orchestratorv1.SessionResponse_Text{Text: transcript.Clean(delta.Text)}})
	}
}
