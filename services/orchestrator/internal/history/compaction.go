package history

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/transcript"
	compactorv1 "github.com/longhaul/longhaul/proto/longhaul/compactor/v1"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
)

// compaction is one Compact call, made in the background.
type compaction struct {
	request *compactorv1.CompactRequest
	// shown is the context that it is made from, and limit the size that it must get under.
	shown  *transcriptv1.Context
	limit  int32
	events *events.Sink
	cancel context.CancelFunc

	// One of these is set before done is closed.
	result  *transcriptv1.Compaction
	skipped string
	err     error
	done    chan struct{}

	mu sync.Mutex
	// heard is the last sign of life, or the end of the compactor's wait to try again.
	heard time.Time
	// failure is the provider's latest fault, and failed its time.
	failure string
	failed  time.Time
	// unseen is the summary so far. Once work waits for it, it goes straight to the clients.
	unseen  strings.Builder
	watched bool
}

// startCompaction is not cancelled by ctx, since a summary outlives the turn that began it.
func (h *History) startCompaction(ctx context.Context, request *compactorv1.CompactRequest) *compaction {
	request = proto.CloneOf(request)
	request.SessionId, request.Check, request.KeepTrying = h.Session.GetId(), h.Check, true
	ctx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	c := &compaction{
		request: request, shown: snapshot(h.Context), limit: h.Budget.GetLimit(), events: h.Events,
		cancel: cancel, done: make(chan struct{}), heard: time.Now(),
	}
	request.Context = snapshot(c.shown)
	meter := h.newSummaryMeter(request)
	go func() {
		defer close(c.done)
		defer cancel()
		if c.err = h.completeRequest(ctx, request); c.err == nil {
			c.err = c.receive(ctx, h.Compactor, meter)
		}
		meter.close(c.err)
	}()
	return c
}

func (c *compaction) receive(ctx context.Context, compactor compactorv1.CompactorServiceClient, meter *summaryMeter) error {
	stream, err := compactor.Compact(ctx, c.request)
	if err != nil {
		return err
	}
	meter.inFlight = meter.asksModel
	for response, err := range rpc.Each(stream) {
		if err == nil {
			err = meter.observe(response)
		}
		if err != nil {
			return err
		}
		c.observe(response)
		c.result, c.skipped = response.GetCompaction(), response.GetSkipped()
	}
	if c.result == nil {
		return nil
	}
	if err := transcript.CheckCompaction(c.shown, c.result, c.limit); err != nil {
		return abandoned("the compactor's answer was refused: " + err.Error())
	}
	c.result.Checked = true
	return nil
}

func (c *compaction) observe(response *compactorv1.CompactResponse) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.heard = time.Now().Add(response.GetRetry().GetWait().AsDuration())
	c.unseen.WriteString(response.GetSummaryText())
	if again := response.GetRetry(); again != nil {
		// A retry with no wait follows a reply that was no summary. That is the model's fault, and a slow one needs its next try.
		if again.GetWait().AsDuration() > 0 {
			c.failure, c.failed = again.GetReason(), time.Now()
		}
		if c.unseen.Reset(); c.watched {
			c.events.Retry("the summary: "+again.GetReason(), again.GetWait().AsDuration())
		}
	}
	c.show()
}

func (c *compaction) show() {
	if c.watched && c.unseen.Len() > 0 {
		c.events.Publish(&events.Event{Event: &orchestratorv1.SessionResponse_SummaryText{SummaryText: c.unseen.String()}})
		c.unseen.Reset()
	}
}

func (c *compaction) finished() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

// abandoned is why a compaction was given up. One that asks no model may still work.
type abandoned string

func (a abandoned) Error() string { return string(a) }

// patience bounds a wait for a summary. A bound that is reached shrinks, so that a
// summary that never comes costs less each time. One that does come restores them.
type patience struct {
	// silent bounds a silence, and three times that the whole wait.
	silent time.Duration
	// failing bounds the time for which the provider may keep refusing.
	failing time.Duration
}

func newPatience(silent time.Duration) patience {
	return patience{silent: silent, failing: silent / 8}
}

// wait shows the summary as it is written. No silence shorter than atLeast makes it give up.
func (c *compaction) wait(ctx context.Context, p *patience, atLeast time.Duration) error {
	const checkEvery, explainAfter = 50 * time.Millisecond, 10 * time.Second
	began, silent := time.Now(), max(p.silent, atLeast)
	explain := sync.OnceFunc(func() {
		c.events.Notify(fmt.Sprintf("waiting for the model to write the summary; after %v of silence, the history is shortened without one", silent.Round(time.Second)))
	})
	for {
		c.mu.Lock()
		c.watched = true
		c.show()
		heard, failure, failed := c.heard, c.failure, c.failed
		c.mu.Unlock()
		switch waited := time.Since(began); {
		case c.finished():
			return c.err
		case failed.Sub(began) > p.failing:
			p.failing /= 4
			return abandoned("the provider kept failing: " + failure)
		case time.Since(heard) > silent:
			p.silent /= 4
			return abandoned(fmt.Sprintf("the model was silent for %v", silent.Round(time.Second)))
		case waited > 3*silent:
			p.silent /= 4
			return abandoned(fmt.Sprintf("the model had not finished after %v", waited.Round(time.Second)))
		case waited > explainAfter:
			explain()
		}
		select {
		case <-c.done:
		case <-time.After(checkEvery):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
