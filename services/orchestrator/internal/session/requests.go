package session

import (
	"context"
	"errors"
	"fmt"

	"github.com/longhaul/longhaul/internal/transcript"
	compactorv1 "github.com/longhaul/longhaul/proto/longhaul/compactor/v1"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
	"github.com/longhaul/longhaul/services/orchestrator/internal/history"
	"github.com/longhaul/longhaul/services/orchestrator/internal/models"
)

// handle carries out a pin, a command, a `compact` or a `configure`, between two steps or two turns. An error refuses it.
func (s *Session) handle(next item) error {
	// An earlier turn may have ended on a store that was down.
	if err := s.history.AnswerOpenCalls(next.ctx); err != nil {
		return err
	}
	switch request := next.request.GetRequest().(type) {
	case *orchestratorv1.SessionRequest_Pin:
		return s.pin(next.ctx, request.Pin.GetText(), next.request.GetId())
	case *orchestratorv1.SessionRequest_Command:
		return s.runCommand(next.ctx, request.Command.GetText(), next.request.GetId())
	case *orchestratorv1.SessionRequest_Compact:
		return s.compact(next, request.Compact.GetFocus())
	case *orchestratorv1.SessionRequest_Configure:
		return s.configure(next.ctx, request.Configure, next.request.GetId())
	}
	return nil
}

func (s *Session) pin(ctx context.Context, text, requestID string) error {
	pin := pinMessage(text, false)
	if err := s.checkPinRoom(ctx, pin); err != nil {
		return fmt.Errorf("%w; shorten this one", err)
	}
	return s.history.Append(ctx, &storev1.AppendRequest{Records: history.Records(pin)}, requestID)
}

// checkPinRoom refuses a pin that a checkpoint could not keep word for word.
func (s *Session) checkPinRoom(ctx context.Context, pin *transcriptv1.Message) error {
	h := s.history
	pins := transcript.WithoutOldPlans(append(pinsOf(h.Context), pin))
	h.Measure(ctx, pins...)
	const tagTokens = 24
	if size, room := transcript.Tokens(pins)+tagTokens*int32(len(pins)), h.Estimated(h.Budget.GetRetained()/4); size > room {
		return fmt.Errorf("the pins would take %d tokens, and this window has room for %d", size, room)
	}
	return nil
}

func pinMessage(text string, isPlan bool) *transcriptv1.Message {
	return &transcriptv1.Message{Role: transcriptv1.Role_ROLE_USER, Origin: transcriptv1.Origin_ORIGIN_PIN, Text: transcript.Clean(text), Plan: isPlan}
}

// pinsOf copies a context's pins, oldest first.
func pinsOf(context *transcriptv1.Context) (pins []*transcriptv1.Message) {
	for _, words := range context.GetCompaction().GetCheckpoint().GetUserWords() {
		if words.GetPinned() {
			pins = append(pins, pinMessage(words.GetText(), words.GetPlan()))
		}
	}
	for _, message := range context.GetMessages() {
		if message.GetOrigin() == transcriptv1.Origin_ORIGIN_PIN {
			pins = append(pins, pinMessage(message.GetText(), message.GetPlan()))
		}
	}
	return transcript.WithoutOldPlans(pins)
}

func (s *Session) compact(next item, focus string) error {
	request, id := &compactorv1.CompactRequest{Trigger: transcriptv1.Trigger_TRIGGER_MANUAL, Focus: transcript.Clean(focus)}, next.request.GetId()
	skipped, err := s.history.Compact(next.ctx, request, id)
	if err != nil && next.ctx.Err() != nil {
		return errors.New("the compaction was interrupted, and nothing was changed")
	}
	if skipped != "" {
		next.client.Send(&events.Event{RequestId: id, Event: &orchestratorv1.SessionResponse_CompactionSkipped{CompactionSkipped: skipped}})
	}
	return err
}

func (s *Session) configure(ctx context.Context, options *orchestratorv1.Options, requestID string) error {
	if len(options.GetPrices()) == 0 {
		options.Prices = s.options.GetPrices()
	}
	settings, warnings, err := models.Choose(ctx, s.services.Credentials, s.history.Settings(), options)
	if err != nil {
		return err
	}
	if s.environment != nil {
		settings.Tools = s.likelyTools(settings.GetModel())
	}
	if err := s.history.Configure(ctx, settings); err != nil {
		return err
	}
	for _, warning := range warnings {
		s.history.Events.Notify(warning)
	}
	s.hub.Publish(&events.Event{RequestId: requestID, Event: &orchestratorv1.SessionResponse_Configured{Configured: s.describe()}})
	return nil
}
