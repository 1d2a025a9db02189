// Package billing puts every model request on a bill, and keeps requests within a budget.
package billing

import (
	"context"
	"crypto/rand"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/llm"
	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// Bill gathers a session's charges until they are stored. It is safe for concurrent use.
type Bill struct {
	// OnCharge, if set, is given a copy of each charge.
	OnCharge func(...*transcriptv1.Charge)
	// Parent, if set, is charged too, and its budget is this bill's.
	Parent *Bill

	mu       sync.Mutex
	turn     int32
	budget   *Budget
	totals   transcriptv1.Totals
	unstored []*transcriptv1.Charge
}

// StartTurn puts later charges on a turn and its budget. Between turns, those are 0 and nil.
func (b *Bill) StartTurn(turn int32, budget *Budget) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.turn, b.budget = turn, budget
	b.totals.Reset()
}

// Budget is the turn's budget. It is never nil.
func (b *Bill) Budget() *Budget {
	if b.Parent != nil {
		return b.Parent.Budget()
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.budget == nil {
		b.budget = Soft(0)
	}
	return b.budget
}

// Add charges the current turn.
func (b *Bill) Add(charges ...*transcriptv1.Charge) {
	for _, charge := range charges {
		if b.OnCharge != nil {
			b.OnCharge(proto.CloneOf(charge))
		}
		if b.Parent != nil {
			b.Parent.Add(proto.CloneOf(charge))
		} else {
			b.Budget().spend(amountOf(charge.GetUsage()))
		}
		b.mu.Lock()
		charge.Turn = b.turn
		transcript.Add(&b.totals, charge)
		b.unstored = append(b.unstored, charge)
		b.mu.Unlock()
	}
}

// Totals adds up the charges since StartTurn.
func (b *Bill) Totals() *transcriptv1.Totals {
	b.mu.Lock()
	defer b.mu.Unlock()
	return proto.CloneOf(&b.totals)
}

// Store hands the charges that are not stored yet to write. If that fails, the next call has them again.
func (b *Bill) Store(write func([]*transcriptv1.Charge) error) error {
	b.mu.Lock()
	charges := b.unstored
	b.unstored = nil
	b.mu.Unlock()
	err := write(charges)
	if err != nil {
		b.mu.Lock()
		defer b.mu.Unlock()
		b.unstored = append(charges, b.unstored...)
	}
	return err
}

// NewCharge describes one request.
func NewCharge(purpose llm.Purpose, model *transcriptv1.Model, usage *transcriptv1.Usage) *transcriptv1.Charge {
	return &transcriptv1.Charge{Id: rand.Text(), Purpose: string(purpose), Model: model.GetName(), Usage: usage}
}

// Client wraps a model's client, so that each attempt at a request is within the
// bill's budget and is charged, even if it breaks off or is cancelled.
type Client struct {
	llm.Client
	Model *transcriptv1.Model
	Bill  *Bill
}

// Stream implements llm.Client.
func (c Client) Stream(ctx context.Context, request llm.Request, onDelta func(llm.Delta)) (llm.Reply, error) {
	// The system prompt and the tools are guessed, which matters only until the provider has counted them.
	const toolTokens = 200
	size := transcript.Size(&transcriptv1.Context{Messages: request.Messages, Settings: &transcriptv1.Settings{
		Model: c.Model, PrefixSince: request.RebasedAt, PrefixTokens: int32(len(request.System)/4 + toolTokens*len(request.Tools)),
	}})
	held, err := c.Bill.Budget().Reserve(ctx, NewClaim(c.Model, size, min(request.MaxOutput, llm.OutputCap(c.Model))))
	if err != nil {
		return llm.Reply{}, err
	}
	request.MaxOutput = held.Output
	reply, err := c.Client.Stream(ctx, request, onDelta)
	usage := reply.Message.GetUsage()
	if usage != nil {
		c.Bill.Add(NewCharge(request.Purpose, c.Model, usage))
	}
	held.Release(usage)
	return reply, err
}
