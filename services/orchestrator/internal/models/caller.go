package models

import (
	"context"
	"errors"
	"sync"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/llm"
	"github.com/longhaul/longhaul/internal/retry"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/billing"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
	"github.com/longhaul/longhaul/services/orchestrator/internal/outcome"
)

// wrongAddressAfter is how many refused connections show that a server which has never answered is not there.
const wrongAddressAfter = 2

// Caller makes the model requests of one session or analysis, all on one bill. It is safe for concurrent use.
type Caller struct {
	Credentials llm.Credentials
	// Patience is how long a provider may keep failing.
	Patience time.Duration
	Bill     *billing.Bill
	Events   *events.Sink
	// Slots, if not nil, has one element for each request under way.
	Slots chan struct{}

	mu sync.Mutex
	// clients are kept because each remembers what its server refuses, and how it encoded the last request.
	clients map[clientKey]billing.Client
	// reached holds the base URLs that have answered.
	reached sync.Map
}

type clientKey struct {
	model   string
	purpose llm.Purpose
}

// ForChild makes a caller whose bill is part of this one's, and that knows which servers have answered.
func (c *Caller) ForChild(publish func(*events.Event)) *Caller {
	child := &Caller{Credentials: c.Credentials, Patience: c.Patience, Bill: &billing.Bill{Parent: c.Bill}, Events: &events.Sink{Publish: publish}}
	for address := range c.reached.Range {
		child.reached.Store(address, true)
	}
	return child
}

// Client gives a client that charges the bill, and does not retry.
func (c *Caller) Client(model *transcriptv1.Model, purpose llm.Purpose) (llm.Client, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	key := clientKey{model.GetName(), purpose}
	if kept := c.clients[key]; proto.Equal(kept.Model, model) {
		return kept, nil
	}
	client, err := llm.New(c.Credentials, model)
	if err != nil {
		return nil, err
	}
	if c.clients == nil {
		c.clients = map[clientKey]billing.Client{}
	}
	c.clients[key] = billing.Client{Client: client, Model: model, Bill: c.Bill}
	return c.clients[key], nil
}

// Ask makes a request, and repeats it after faults that may pass. If those outlast
// the patience, the error is an outcome.Outage. Both callbacks may be nil.
func (c *Caller) Ask(ctx context.Context, model *transcriptv1.Model, request llm.Request, onDelta func(llm.Delta), onRetry func(*llm.Error, time.Duration)) (llm.Reply, error) {
	client, err := c.Client(model, request.Purpose)
	if err != nil {
		return llm.Reply{}, err
	}
	if c.Slots != nil {
		select {
		case c.Slots <- struct{}{}:
			defer func() { <-c.Slots }()
		case <-ctx.Done():
			return llm.Reply{}, ctx.Err()
		}
	}
	var failure *llm.Error
	refused, policy := 0, llm.RetryPolicy(c.Patience)
	isTransient := policy.Retryable
	policy.Retryable = func(err error) bool {
		failure, _ = errors.AsType[*llm.Error](err)
		if _, reached := c.reached.Load(model.GetBaseUrl()); !reached && failure != nil && failure.Unreachable {
			refused++
		}
		return isTransient(err) && refused < wrongAddressAfter
	}
	policy.OnRetry = func(err error, wait time.Duration) {
		if c.Events.Retry(err.Error(), wait); onRetry != nil {
			onRetry(failure, wait)
		}
	}
	reply, err := retry.Do(ctx, policy, func() (llm.Reply, error) { return client.Stream(ctx, request, onDelta) })
	switch {
	case err == nil:
		c.reached.Store(model.GetBaseUrl(), true)
	case isTransient(err) && refused < wrongAddressAfter:
		err = outcome.Outage("the provider kept failing: " + err.Error())
	}
	c.Events.Warn(reply.Warnings...)
	return reply, err
}
