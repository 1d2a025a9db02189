package agent

import (
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/longhaul/longhaul/internal/rpc"
	compactorv1 "github.com/longhaul/longhaul/proto/longhaul/compactor/v1"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
)

var errSilent = errors.New("the compaction made no progress")

// compaction is one Compact call, made in the background.
type compaction struct {
	trigger transcriptv1.Trigger
	hub     *events.Hub
	cancel  context.CancelFunc

	// One of these is set before done is closed.
	result  *transcriptv1.Compaction
	skipped string
	err     error
	done    chan struct{}

	mu        sync.Mutex
	lastHeard time.Time
	// unseen is the summary so far. Once work waits for it, it goes straight to the clients.
	unseen  strings.Builder
	watched bool
}

// startCompaction takes only the trace from ctx: a summary outlives the turn that began it.
func (s *Session) startCompaction(ctx context.Context, trigger transcriptv1.Trigger, focus, withoutModel string) *compaction {
	request := &compactorv1.CompactRequest{Context: s.snapshot(), Trigger: trigger, Focus: focus, WithoutModel: withoutModel, SessionId: s.id}
	ctx, cancel := context.WithCancel(trace.ContextWithSpan(s.alive, trace.SpanFromContext(ctx)))
	c := &compaction{trigger: trigger, hub: s.hub, cancel: cancel, done: make(chan struct{}), lastHeard: time.Now()}
	s.background.Go(func() {
		defer close(c.done)
		defer cancel()
		c.err = c.receive(ctx, s.services.Compactor, request, &s.unbilled)
	})
	return c
}

func (c *compaction) receive(ctx context.Context, compactor compactorv1.CompactorServiceClient, request *compactorv1.CompactRequest, unbilled *bill) error {
	stream, err := compactor.Compact(ctx, request)
	if err != nil {
		return err
	}
	for response, err := range rpc.Each(stream) {
		if err != nil {
			return err
		}
		if charge := response.GetCharge(); charge != nil {
			unbilled.add(charge)
		}
		c.heard(response.GetSummaryText())
		c.result, c.skipped = response.GetCompaction(), response.GetSkipped()
	}
	return nil
}

func (c *compaction) heard(text string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lastHeard = time.Now()
	c.unseen.WriteString(text)
	c.show()
}

func (c *compaction) show() {
	if c.watched && c.unseen.Len() > 0 {
		c.hub.Publish(&events.Event{Event: &orchestratorv1.SessionResponse_SummaryText{SummaryText: c.unseen.String()}})
		c.unseen.Reset()
	}
}

// watch shows the summary from now on, and says how long it has been silent.
func (c *compaction) watch() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.watched = true
	c.show()
	return time.Since(c.lastHeard)
}

func (c *compaction) finished() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

// wait gives up with errSilent when there has been no sign of life for as long as patience.
func (c *compaction) wait(ctx context.Context, patience time.Duration) error {
	for {
		silent := c.watch()
		switch {
		case c.finished():
			return c.err
		case silent >= patience:
			return errSilent
		}
		select {
		case <-c.done:
		case <-time.After(patience - silent):
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
