package agent

import (
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/telemetry"
	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
)

const (
	// maxRounds is one compaction that was begun long ago, one made to fit, and one to spare.
	maxRounds         = 3
	askCompactorEvery = 500 * time.Millisecond
)

// makeRoom runs before every step. It waits only if the step would not fit.
func (s *Session) makeRoom(ctx context.Context) error {
	if s.size() >= s.budget.GetThreshold() {
		if err := s.keepReadySummary(ctx); err != nil {
			return err
		}
	}
	// A server with one slot would lose the step's cache to the summary, and make it wait anyway.
	if s.model().GetSingleSlot() && s.isDue(s.budget.GetThreshold()) {
		if err := s.compactNow(ctx, transcriptv1.Trigger_TRIGGER_THRESHOLD, ""); err != nil {
			return err
		}
	}
	for round := 0; s.size() > s.budget.GetLimit(); round++ {
		if round == maxRounds {
			return fmt.Errorf("the context has %d tokens even after compaction, and the limit is %d; use a larger window", s.size(), s.budget.GetLimit())
		}
		if err := s.compactNow(ctx, transcriptv1.Trigger_TRIGGER_THRESHOLD, ""); err != nil {
			return err
		}
	}
	if s.pending == nil && !s.model().GetSingleSlot() && s.isDue(s.budget.GetStart()) {
		s.pending = s.startCompaction(ctx, transcriptv1.Trigger_TRIGGER_THRESHOLD, "", "")
	}
	return nil
}

// isDue lets a context grow a little after a compaction of it was found not to be worth it.
func (s *Session) isDue(at int32) bool {
	return s.size() >= max(at, s.skippedAt+s.budget.GetMinSaving()/4)
}

// keepReadySummary swaps in the background compaction, if it has finished.
func (s *Session) keepReadySummary(ctx context.Context) error {
	ready := s.pending
	if ready == nil || !ready.finished() {
		return nil
	}
	s.pending = nil
	if ready.err != nil {
		if s.alive.Err() == nil {
			s.warn("the compactor failed; steps go on while they fit (" + status.Code(ready.err).String() + ")")
		}
		return nil
	}
	return s.swapIn(ctx, ready)
}

// compactNow waits for the compaction that is under way, or else for a new one.
func (s *Session) compactNow(ctx context.Context, trigger transcriptv1.Trigger, focus string) error {
	s.hub.Publish(&events.Event{Event: &orchestratorv1.SessionResponse_CompactionStarted{
		CompactionStarted: &orchestratorv1.CompactionStarted{Trigger: trigger, ContextTokens: s.size()},
	}})
	withoutModel, told := "", false
	for deadline := time.Now().Add(s.services.RetryPatience); ; {
		if s.pending == nil {
			s.pending = s.startCompaction(ctx, trigger, focus, withoutModel)
		}
		awaited, patience := s.pending, s.summaryPatience(trigger)
		err := awaited.wait(ctx, patience)
		s.dropPending()
		switch {
		case err == nil:
			return s.swapIn(ctx, awaited)
		case ctx.Err() != nil:
			return ctx.Err()
		case errors.Is(err, errSilent) && withoutModel == "":
			withoutModel = fmt.Sprintf("the model was silent for %v", patience.Round(time.Second))
			continue
		case trigger == transcriptv1.Trigger_TRIGGER_MANUAL, status.Code(err) != codes.Unavailable && !errors.Is(err, errSilent):
			return err
		case time.Now().After(deadline):
			return incomplete("the next step does not fit, and the compactor does not answer: " + rpc.Message(err))
		case !told:
			told = true
			s.notify("the next step does not fit, and the compactor does not answer; waiting for it")
		}
		select {
		case <-time.After(askCompactorEvery):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// summaryPatience is how long a summary may be silent while work waits for it.
func (s *Session) summaryPatience(trigger transcriptv1.Trigger) time.Duration {
	usual := s.services.SummaryPatience
	switch {
	case s.slowestStep == 0 || s.model().GetSingleSlot() || trigger == transcriptv1.Trigger_TRIGGER_MANUAL:
		// A local server can take minutes to read a history that it has not cached.
		usual *= 10
	case s.journal.Context.GetCompaction().GetFailedSummaries() > 0:
		usual /= 3
	}
	return max(usual, 3*s.slowestStep)
}

// swapIn stores a finished compaction, with the sizes as they are now.
func (s *Session) swapIn(ctx context.Context, done *compaction) error {
	if done.result == nil {
		s.skippedAt = s.size()
		if done.trigger == transcriptv1.Trigger_TRIGGER_MANUAL {
			s.hub.Publish(&events.Event{Event: &orchestratorv1.SessionResponse_CompactionSkipped{CompactionSkipped: done.skipped}})
		}
		return nil
	}
	record := &transcriptv1.Record{Kind: &transcriptv1.Record_Compaction{Compaction: done.result}}
	done.result.Number = s.journal.Next()
	after := s.snapshot()
	transcript.Apply(after, record)
	done.result.TokensBefore, done.result.TokensAfter = s.size(), transcript.Size(after)
	s.skippedAt = 0
	if err := s.append(ctx, &storev1.AppendRequest{Records: []*transcriptv1.Record{record}}); err != nil {
		return err
	}
	telemetry.Compacted(ctx, done.result)
	return nil
}

// compactOnRequest answers a client's `compact`.
func (s *Session) compactOnRequest(ctx context.Context, focus string) error {
	if err := s.answerOpenCalls(ctx); err != nil {
		return err
	}
	s.dropPending()
	if err := s.compactNow(ctx, transcriptv1.Trigger_TRIGGER_MANUAL, transcript.Clean(focus)); ctx.Err() != nil && err != nil {
		s.hub.Publish(events.Rejected("the compaction was interrupted, and nothing was changed"))
	} else if err != nil {
		s.hub.Publish(events.Rejected(rpc.Message(err)))
	}
	return nil
}

func (s *Session) dropPending() {
	if s.pending != nil {
		s.pending.cancel()
		s.pending = nil
	}
}

// snapshot is the context as it is now, whatever is appended later.
func (s *Session) snapshot() *transcriptv1.Context {
	return transcript.Through(s.journal.Context, len(s.journal.Context.GetMessages()))
}
