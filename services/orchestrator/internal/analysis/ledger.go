package analysis

import (
	"context"
	"fmt"
	"math"
	"sync"

	analysisv1 "github.com/longhaul/longhaul/proto/longhaul/analysis/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// minOutput is the shortest reply that is worth asking for.
const minOutput = 512

// limit is a reason to stop with the best answer so far.
type limit string

func (l limit) Error() string { return string(l) }

// amount is what requests take from the budgets.
type amount struct{ tokens, dollars float64 }

func (a amount) plus(b amount) amount  { return amount{a.tokens + b.tokens, a.dollars + b.dollars} }
func (a amount) minus(b amount) amount { return amount{a.tokens - b.tokens, a.dollars - b.dollars} }
func (a amount) within(b amount) bool  { return a.tokens <= b.tokens && a.dollars <= b.dollars }

// claim is the most that a request can take.
type claim struct {
	prices        *transcriptv1.Prices
	input, output int32
	// last marks the request for the best answer so far, which may use what was kept for it.
	last bool
}

// claimFor allows for a provider that counts half as much again as was estimated.
func claimFor(model *transcriptv1.Model, size, output int32) claim {
	return claim{prices: model.GetPrices(), input: size + size/2 + 32, output: output}
}

func (c claim) amount() amount {
	input, output := float64(c.input), float64(c.output)
	return amount{input + output, (input*max(c.prices.GetInput(), c.prices.GetCacheWrite()) + output*c.prices.GetOutput()) / 1e6}
}

// ledger keeps the whole tree within its budgets. A request holds its worst case
// until its real cost is known, so that concurrent ones cannot overspend together.
type ledger struct {
	settings *analysisv1.Settings

	mu sync.Mutex
	// free is the budgets less what is spent or held. It is infinite where there is no budget.
	free amount
	// kept is set aside for the last request.
	kept  amount
	holds int
	// settled is closed, and replaced, whenever a hold ends.
	settled  chan struct{}
	subCalls int32
	// exhausted is set by the first request that could not be afforded, and reached by that or by the count of sub-calls.
	exhausted, reached error
}

func newLedger(settings *analysisv1.Settings) *ledger {
	l := &ledger{settings: settings, free: amount{math.Inf(1), math.Inf(1)}, settled: make(chan struct{})}
	if settings.GetMaxTokens() > 0 {
		l.free.tokens = float64(settings.GetMaxTokens())
	}
	if settings.GetMaxCostUsd() > 0 {
		l.free.dollars = settings.GetMaxCostUsd()
	}
	return l
}

// hold waits while other holds are in the way. If there are none, it lowers the output to what can be afforded.
func (l *ledger) hold(ctx context.Context, wanted claim) (claim, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for l.holds > 0 && l.exhausted == nil && !wanted.amount().within(l.available(wanted)) {
		settled := l.settled
		l.mu.Unlock()
		select {
		case <-settled:
		case <-ctx.Done():
		}
		l.mu.Lock()
		if ctx.Err() != nil {
			return claim{}, ctx.Err()
		}
	}
	if l.exhausted != nil && !wanted.last {
		return claim{}, l.exhausted
	}
	available, least := l.available(wanted), min(wanted.output, minOutput)
	for wanted.output > least && !wanted.amount().within(available) {
		wanted.output = max(wanted.output-wanted.output/8, least)
	}
	switch needed := wanted.amount(); {
	case needed.dollars > available.dollars:
		l.exhausted = limit(fmt.Sprintf("the budget of $%.6g does not cover another request (analyze.max_cost)", l.settings.GetMaxCostUsd()))
	case needed.tokens > available.tokens:
		l.exhausted = limit(fmt.Sprintf("the budget of %d tokens does not cover another request (analyze.max_tokens)", l.settings.GetMaxTokens()))
	default:
		l.free, l.holds = l.free.minus(needed), l.holds+1
		return wanted, nil
	}
	l.reached = l.exhausted
	return claim{}, l.exhausted
}

// tryHold is for work that can be done without. It neither waits nor ends the analysis.
func (l *ledger) tryHold(wanted amount) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !wanted.within(l.free.minus(l.kept)) {
		return false
	}
	l.free, l.holds = l.free.minus(wanted), l.holds+1
	return true
}

func (l *ledger) available(to claim) amount {
	if to.last {
		return l.free
	}
	return l.free.minus(l.kept)
}

// settle ends a hold.
func (l *ledger) settle(held, spent amount) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.free, l.holds = l.free.plus(held).minus(spent), l.holds-1
	close(l.settled)
	l.settled = make(chan struct{})
}

func (l *ledger) keep(last claim) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.kept = last.amount()
}

// admit counts a sub-call, unless a limit has been reached.
func (l *ledger) admit() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.reached == nil && l.subCalls == l.settings.GetMaxSubcalls() {
		l.reached = limit(fmt.Sprintf("the limit of %d sub-calls was reached (analyze.max_subcalls)", l.subCalls))
	}
	if l.reached == nil {
		l.subCalls++
	}
	return l.reached
}

// fail ends the analysis for a fault that every further request would meet.
func (l *ledger) fail(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.exhausted, l.reached = err, err
}

// limitReached is nil as long as nothing has been refused.
func (l *ledger) limitReached() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.reached
}
