package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/longhaul/longhaul/internal/llm"
	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
)

const (
	maxOverflows = 6
	// wrongAddressAfter is how many refused connections show that a server which has never answered is not there.
	wrongAddressAfter = 2
)

// step gets the model's next reply to a context that fits. It does not store the reply.
func (s *Session) step(ctx context.Context) (llm.Reply, error) {
	if s.expectsTools {
		s.box.Warm()
	}
	for overflows := 0; ; overflows++ {
		if err := s.makeRoom(ctx); err != nil {
			return llm.Reply{}, err
		}
		reply, err := s.request(ctx)
		failure, _ := errors.AsType[*llm.Error](err)
		if err == nil {
			failure = s.noticeTruncation(reply)
		}
		switch {
		case err == nil && failure == nil:
			s.turn.steps++
			s.accepted = max(s.accepted, s.size())
			return reply, nil
		case failure == nil || failure.Kind != llm.Overflow:
			return llm.Reply{}, err
		case overflows == maxOverflows:
			return llm.Reply{}, fmt.Errorf("the request is still too large after %d compactions; set --context-window to the server's real window (%w)", maxOverflows, failure)
		}
		if err := s.recoverFromOverflow(ctx, failure, overflows); err != nil {
			return llm.Reply{}, err
		}
	}
}

// request sends the context as it stands, and outlasts faults that may pass.
func (s *Session) request(ctx context.Context) (llm.Reply, error) {
	current := s.journal.Context
	request := llm.Request{
		Purpose:   llm.PurposeStep,
		System:    s.settings().GetSystemPrompt(),
		Tools:     s.settings().GetTools(),
		Messages:  transcript.Sent(current),
		RebasedAt: transcript.RebasedAt(current),
		MaxOutput: transcript.OutputRoom(s.budget.GetWindow(), s.size()),
		CacheKey:  s.id,
	}
	began, refused, gaveUp := time.Now(), 0, false
	reply, err := llm.Retry(ctx, s.client, request, s.services.RetryPatience, s.publishDelta, func(failure *llm.Error, wait time.Duration) bool {
		if failure.Unreachable && s.slowestStep == 0 {
			refused++
		}
		if gaveUp = refused >= wrongAddressAfter; !gaveUp {
			s.publishRetry(failure.Message, wait)
			began = time.Now().Add(wait)
		}
		return !gaveUp
	})
	if failure, ok := errors.AsType[*llm.Error](err); ok && failure.Kind == llm.Transient && !gaveUp {
		return reply, incomplete("the provider kept failing: " + failure.Message)
	}
	if err != nil {
		return reply, err
	}
	s.slowestStep = max(s.slowestStep, time.Since(began), time.Nanosecond)
	reply.Message.EstimatedInputTokens = transcript.Estimate(current)
	s.unbilled.add(newCharge(llm.PurposeStep, s.model(), reply.Message.GetUsage()))
	return reply, nil
}

func (s *Session) publishDelta(delta llm.Delta) {
	if delta.Reasoning != "" {
		s.hub.Publish(&events.Event{Event: &orchestratorv1.SessionResponse_Reasoning{Reasoning: transcript.Clean(delta.Reasoning)}})
	}
	if delta.Text != "" {
		s.hub.Publish(&events.Event{Event: &orchestratorv1.SessionResponse_Text{Text: transcript.Clean(delta.Text)}})
	}
}

func (s *Session) publishRetry(reason string, wait time.Duration) {
	s.hub.Publish(&events.Event{Event: &orchestratorv1.SessionResponse_Retry{
		Retry: &orchestratorv1.Retry{Reason: transcript.Clean(reason), Wait: durationpb.New(wait)},
	}})
}
