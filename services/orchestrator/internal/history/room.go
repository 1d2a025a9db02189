package history

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/retry"
	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/telemetry"
	"github.com/longhaul/longhaul/internal/transcript"
	compactorv1 "github.com/longhaul/longhaul/proto/longhaul/compactor/v1"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
	"github.com/longhaul/longhaul/services/orchestrator/internal/outcome"
)

const (
	// maxRounds is one compaction that was begun long ago, one made to fit, and one to spare.
	maxRounds           = 3
	compactorRetryEvery = 500 * time.Millisecond
)

// MakeRoom runs before every step. It starts a summary in the background as the threshold
// comes near, and swaps it in at the threshold. It waits only if the step would not fit.
func (h *History) MakeRoom(ctx context.Context) error {
	if h.Size() >= h.Budget.GetThreshold() {
		if err := h.swapInReady(ctx); err != nil {
			return err
		}
	}
	request := &compactorv1.CompactRequest{Trigger: transcriptv1.Trigger_TRIGGER_THRESHOLD}
	// A server with one slot would lose the step's cache to the summary, and make it wait anyway.
	foreground := h.Foreground || h.Model().GetSingleSlot()
	for round := 0; h.Size() > h.Budget.GetLimit() || round == 0 && foreground && h.isDue(h.Budget.GetThreshold()); round++ {
		if round == maxRounds {
			return fmt.Errorf("the context has %d tokens even after compaction, and the limit is %d; use a larger window", h.Size(), h.Budget.GetLimit())
		}
		if _, err := h.Compact(ctx, request, ""); err != nil {
			return err
		}
	}
	if h.pending == nil && !foreground && h.isDue(h.Budget.GetStart()) {
		h.pending = h.startCompaction(ctx, request)
	}
	return nil
}

// isDue lets a context grow a little after a compaction of it gave nothing to use.
func (h *History) isDue(at int32) bool {
	return h.Size() >= max(at, h.skippedAt+h.Budget.GetMinSaving()/4)
}

// YieldToStep is for a server that turns out to have no room for a step beside a summary. From now on, summaries run between steps.
func (h *History) YieldToStep() {
	if h.pending != nil && !h.pending.finished() {
		h.cancelPending()
		h.Foreground = true
		h.Events.Warn("the server has no room for a step beside a summary, so steps will wait for summaries")
	}
}

// swapInReady stores the background compaction, if it has finished.
func (h *History) swapInReady(ctx context.Context) error {
	ready := h.pending
	if ready == nil || !ready.finished() {
		return nil
	}
	h.pending = nil
	if _, refused := errors.AsType[abandoned](ready.err); refused {
		h.skippedAt = h.Size()
		h.Events.Warn("steps go on while they fit; " + ready.err.Error())
	} else if ready.err != nil {
		h.Events.Warn("the compactor failed; steps go on while they fit (" + status.Code(ready.err).String() + ")")
	} else {
		return h.swapIn(ctx, ready, "")
	}
	return nil
}

// Compact waits for a compaction, and stores it; or else it tells why there is nothing to gain. The one under way serves, unless
// the user or the provider asked for this one. The compaction's event answers the client's request of this ID, if one is given.
func (h *History) Compact(ctx context.Context, request *compactorv1.CompactRequest, requestID string) (skipped string, err error) {
	trigger := request.GetTrigger()
	if trigger != transcriptv1.Trigger_TRIGGER_THRESHOLD {
		h.cancelPending()
	}
	h.Events.Publish(&events.Event{Event: &orchestratorv1.SessionResponse_CompactionStarted{
		CompactionStarted: &orchestratorv1.CompactionStarted{Trigger: trigger, ContextTokens: h.Size()},
	}})
	const down = "the next step needs room, and the compactor does not answer"
	isDown := func(err error) bool {
		return status.Code(err) == codes.Unavailable && trigger != transcriptv1.Trigger_TRIGGER_MANUAL
	}
	tell := sync.OnceFunc(func() { h.Events.Notify(down + "; waiting for it") })
	policy := retry.Policy{First: compactorRetryEvery, Patience: h.RetryPatience, Retryable: isDown, OnRetry: func(error, time.Duration) { tell() }}
	done, err := retry.Do(ctx, policy, func() (*compaction, error) {
		done, err := h.await(ctx, request)
		if _, gaveUp := errors.AsType[abandoned](err); gaveUp {
			return h.await(ctx, &compactorv1.CompactRequest{Trigger: trigger, Focus: request.GetFocus(), WithoutModel: err.Error()})
		}
		return done, err
	})
	switch {
	case isDown(err):
		return "", outcome.Outage(down + ": " + rpc.Message(err))
	case err != nil:
		return "", err
	}
	return done.skipped, h.swapIn(ctx, done, requestID)
}

// await waits for the compaction that is under way, or else for a new one.
func (h *History) await(ctx context.Context, request *compactorv1.CompactRequest) (*compaction, error) {
	if h.pending == nil {
		h.pending = h.startCompaction(ctx, request)
	}
	defer h.cancelPending()
	atLeast := max(3*h.seen.slowest, h.SummaryPatience/64)
	switch {
	case h.pending.request.GetWithoutModel() != "":
		atLeast = max(atLeast, measureWithin)
	case h.seen.slowest == 0:
		// A local server can take many minutes to read a history that it has not cached.
		atLeast = 3 * h.patience.silent
	}
	return h.pending, h.pending.wait(ctx, &h.patience, atLeast)
}

// swapIn stores a finished compaction, with the sizes as they are now.
func (h *History) swapIn(ctx context.Context, done *compaction, requestID string) error {
	result := done.result
	if result == nil {
		h.skippedAt = h.Size()
		return nil
	}
	record := &transcriptv1.Record{Kind: &transcriptv1.Record_Compaction{Compaction: result}}
	result.Number = h.Next()
	after := snapshot(h.Context)
	transcript.Apply(after, record)
	result.TokensBefore, result.TokensAfter = h.Size(), transcript.Size(after)
	if err := h.Append(ctx, &storev1.AppendRequest{Records: []*transcriptv1.Record{record}}, requestID); err != nil {
		return err
	}
	telemetry.Compacted(ctx, result)
	h.Events.Warn(result.GetNotices()...)
	if h.skippedAt = 0; done.request.GetWithoutModel() == "" && result.GetFailedSummaries() == 0 {
		h.patience = newPatience(h.SummaryPatience)
	}
	if h.Reminder == nil {
		return nil
	}
	reminder := transcript.Notice(h.Reminder())
	h.Fit(ctx, reminder, h.Next(), h.Budget.GetResult())
	return h.Add(ctx, reminder)
}

// cancelPending returns when what the compaction has cost is on the bill.
func (h *History) cancelPending() {
	if h.pending != nil {
		h.pending.cancel()
		<-h.pending.done
		h.pending = nil
	}
}
