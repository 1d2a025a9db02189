package billing

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"sync"

	"github.com/longhaul/longhaul/internal/llm"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/outcome"
)

// minOutput is the shortest reply that is worth asking for.
const minOutput = 512

// amount is what requests take from a budget.
type amount struct{ tokens, dollars float64 }

func (a amount) plus(b amount) amount   { return amount{a.tokens + b.tokens, a.dollars + b.dollars} }
func (a amount) times(n float64) amount { return amount{a.tokens * n, a.dollars * n} }

func amountOf(usage *transcriptv1.Usage) amount {
	return amount{float64(usage.GetInputTokens() + usage.GetOutputTokens()), usage.GetCostUsd()}
}

// Claim is the most that a request can take.
type Claim struct {
	prices *transcriptv1.Prices
	input  int32
	Output int32
}

// NewClaim allows for a provider that counts half as much again as the estimated size.
func NewClaim(model *transcriptv1.Model, size, output int32) Claim {
	return Claim{prices: model.GetPrices(), input: size + size/2 + 32, Output: output}
}

func (c Claim) amount() amount {
	usage := &transcriptv1.Usage{InputTokens: c.input, OutputTokens: c.Output}
	uncached := llm.Cost(c.prices, usage)
	usage.CacheWriteTokens = c.input
	return amount{float64(c.input + c.Output), max(uncached, llm.Cost(c.prices, usage))}
}

// Budget limits what a turn or an analysis spends. It is safe for concurrent use.
type Budget struct {
	// Its parts are 0 where there is no limit.
	limit  amount
	strict bool

	mu sync.Mutex
	// held is for the requests under way, and kept for one last request.
	spent, held, kept amount
	holds             int
	// released is closed, and replaced, whenever a hold ends.
	released chan struct{}
	// exhausted is why no more requests are made.
	exhausted error
}

// Soft makes a budget that refuses requests once it is spent, so the last one may pass it. 0 is no limit.
func Soft(dollars float64) *Budget {
	return &Budget{limit: amount{dollars: dollars}, released: make(chan struct{})}
}

// Less takes from a new budget what was spent of it before a kill.
func (b *Budget) Less(dollars float64) *Budget {
	b.spend(amount{dollars: dollars})
	return b
}

// Strict makes a budget that is never passed: each request holds its worst case until its cost is known. 0 is no limit.
func Strict(dollars float64, tokens int64) *Budget {
	return &Budget{limit: amount{float64(tokens), dollars}, strict: dollars > 0 || tokens > 0, released: make(chan struct{})}
}

// IsStrict reports whether requests must have a known worst case.
func (b *Budget) IsStrict() bool { return b.strict }

// Err is an outcome.Limit once the budget refuses requests.
func (b *Budget) Err() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.exhausted
}

// DollarsLeft is 0 if there is no limit, and else above 0.
func (b *Budget) DollarsLeft() float64 {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.limit.dollars == 0 {
		return 0
	}
	return max(b.limit.dollars-b.spent.dollars, math.SmallestNonzeroFloat32)
}

func (b *Budget) spend(spent amount) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.spent = b.spent.plus(spent); !b.strict && b.limit.dollars > 0 && b.spent.dollars >= b.limit.dollars {
		b.exhausted = outcome.Limit(fmt.Sprintf("the turn has cost $%.4f, and its limit is $%g (Options.max_cost_usd)", b.spent.dollars, b.limit.dollars))
	}
}

// Keep sets a claim aside for one last request, in place of any earlier one.
func (b *Budget) Keep(last Claim) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.kept = last.amount()
}

// UseKept lets the next request have what was set aside, even if others have been refused.
func (b *Budget) UseKept() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.kept, b.exhausted = amount{}, nil
}

// shortfall is nil if the budget has room for wanted.
func (b *Budget) shortfall(wanted amount) error {
	switch total := wanted.plus(b.spent).plus(b.held).plus(b.kept); {
	case !b.strict:
	case b.limit.dollars > 0 && total.dollars > b.limit.dollars:
		return outcome.Limit(fmt.Sprintf("the budget of $%.6g does not cover another request (Settings.max_cost_usd)", b.limit.dollars))
	case b.limit.tokens > 0 && total.tokens > b.limit.tokens:
		return outcome.Limit(fmt.Sprintf("the budget of %.0f tokens does not cover another request (Settings.max_tokens)", b.limit.tokens))
	}
	return nil
}

// Hold is a part of a budget that is reserved. It must be released once.
type Hold struct {
	Claim
	budget *Budget
	total  amount
}

// Reserve waits while other holds are in the way. If there are none, it lowers the output to what can be afforded.
func (b *Budget) Reserve(ctx context.Context, claim Claim) (Hold, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.holds > 0 && b.exhausted == nil && b.shortfall(claim.amount()) != nil {
		released := b.released
		b.mu.Unlock()
		select {
		case <-released:
		case <-ctx.Done():
		}
		b.mu.Lock()
		if ctx.Err() != nil {
			return Hold{}, ctx.Err()
		}
	}
	for claim.Output > minOutput && b.shortfall(claim.amount()) != nil {
		claim.Output = max(claim.Output-claim.Output/8, minOutput)
	}
	if b.exhausted = cmp.Or(b.exhausted, b.shortfall(claim.amount())); b.exhausted != nil {
		return Hold{}, b.exhausted
	}
	return b.hold(claim, 1), nil
}

// TryReserve holds a claim several times over, for work that can be done without.
// It never waits, and its refusal leaves the budget open to other requests.
func (b *Budget) TryReserve(claim Claim, requests float64) (Hold, bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.exhausted != nil || b.shortfall(claim.amount().times(requests)) != nil {
		return Hold{}, false
	}
	return b.hold(claim, requests), true
}

func (b *Budget) hold(claim Claim, requests float64) Hold {
	total := claim.amount().times(requests)
	b.held, b.holds = b.held.plus(total), b.holds+1
	return Hold{Claim: claim, budget: b, total: total}
}

// Release ends a hold, after its usage has been added to the bill; usage is nil if nothing was charged.
// A strict budget takes a request that the provider did not count at its worst case. The zero Hold does nothing.
func (h Hold) Release(usage *transcriptv1.Usage) {
	b := h.budget
	if b == nil {
		return
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.strict && usage != nil && (usage.GetInputTokens() == 0 || usage.GetEstimated()) {
		b.spent = b.spent.plus(h.amount()).plus(amountOf(usage).times(-1))
	}
	b.held, b.holds = b.held.plus(h.total.times(-1)), b.holds-1
	close(b.released)
	b.released = make(chan struct{})
}
