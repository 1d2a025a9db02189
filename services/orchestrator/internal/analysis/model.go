package analysis

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/longhaul/longhaul/internal/llm"
	analysisv1 "github.com/longhaul/longhaul/proto/longhaul/analysis/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// wrongAddressAfter is how many refused connections show that a server which has never answered is not there.
const wrongAddressAfter = 2

// model is the root or the worker model. Every request to it goes through the ledger.
type model struct {
	*transcriptv1.Model
	run      *run
	client   llm.Client
	sampling *analysisv1.Sampling
	purpose  llm.Purpose
	// slots has one element for each request under way.
	slots    chan struct{}
	answered atomic.Bool
	// doubted is set once the user has been told that the server may cut prompts.
	doubted atomic.Bool
}

func (r *run) newModel(described *transcriptv1.Model, sampling *analysisv1.Sampling, purpose llm.Purpose) (*model, error) {
	client, err := llm.New(r.Credentials, described)
	return &model{
		Model: described, run: r, client: client, sampling: sampling, purpose: purpose,
		slots: make(chan struct{}, r.settings.GetConcurrency()),
	}, err
}

// ask sends a request of about `size` tokens, and outlasts faults that may pass.
func (m *model) ask(ctx context.Context, request llm.Request, size int32, last bool) (llm.Reply, error) {
	select {
	case m.slots <- struct{}{}:
		defer func() { <-m.slots }()
	case <-ctx.Done():
		return llm.Reply{}, ctx.Err()
	}
	request.Purpose, request.Temperature, request.TopP = m.purpose, m.sampling.Temperature, m.sampling.TopP
	wanted := claimFor(m.Model, size, min(request.MaxOutput, m.sampling.GetMaxOutputTokens(), cmp.Or(m.GetMaxOutputTokens(), request.MaxOutput)))
	wanted.last = last
	refused := 0
	reply, err := llm.Retry(ctx, metered{m, wanted}, request, m.run.RetryPatience, nil, func(failure *llm.Error, wait time.Duration) bool {
		if failure.Unreachable && !m.answered.Load() {
			refused++
		}
		if refused < wrongAddressAfter {
			m.run.notify("retrying in " + wait.Round(100*time.Millisecond).String() + ": " + failure.Message)
		}
		return refused < wrongAddressAfter
	})
	if counted := reply.Message.GetUsage().GetInputTokens(); counted > 0 && counted < size/2 && !m.doubted.Swap(true) {
		m.run.notify(fmt.Sprintf("the server counted %d tokens of about %d for %s; if it cuts prompts, the answer misses material: raise its context length, or lower the window",
			counted, size, m.GetName()))
	}
	return reply, err
}

// metered charges each attempt at a request, since a provider also bills a reply that breaks off.
type metered struct {
	*model
	wanted claim
}

func (m metered) Stream(ctx context.Context, request llm.Request, _ func(llm.Delta)) (llm.Reply, error) {
	held, err := m.run.ledger.hold(ctx, m.wanted)
	if err != nil {
		return llm.Reply{}, err
	}
	request.MaxOutput = held.output
	reply, err := m.client.Stream(ctx, request, nil)
	if failure, ok := errors.AsType[*llm.Error](err); ok && !failure.MayBeBilled {
		if failure.Lasting {
			m.run.ledger.fail(failure)
		}
		m.run.ledger.settle(held.amount(), amount{})
		return reply, err
	}
	m.answered.Store(true)
	usage := cmp.Or(reply.Message.GetUsage(), &transcriptv1.Usage{})
	m.run.ledger.settle(held.amount(), spentOf(usage, held))
	m.run.charge(ctx, &transcriptv1.Charge{Id: rand.Text(), Purpose: string(m.purpose), Model: m.GetName(), Usage: usage})
	return reply, err
}

// spentOf takes a request that the provider did not count at its worst case.
func spentOf(usage *transcriptv1.Usage, worst claim) amount {
	if usage.GetInputTokens() == 0 {
		return worst.amount()
	}
	return amount{float64(usage.GetInputTokens() + usage.GetOutputTokens()), usage.GetCostUsd()}
}
