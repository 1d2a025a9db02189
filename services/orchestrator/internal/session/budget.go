package session

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/dustin/go-humanize/english"

	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/history"
	"github.com/longhaul/longhaul/services/orchestrator/internal/outcome"
)

// stepLimit counts the steps of a turn and its children together. It is safe for concurrent use.
type stepLimit struct {
	most  int32
	taken atomic.Int32
}

func (l *stepLimit) take() error {
	if l.taken.Add(1) > l.most && l.most > 0 {
		return outcome.Limit(fmt.Sprintf("the limit of %s was reached (Options.max_steps)", english.Plural(int(l.most), "step", "")))
	}
	return nil
}

// withTimeLimit sets no deadline, which a service could see pass, and report, before the cause is set here.
func withTimeLimit(ctx context.Context, most time.Duration, deadline time.Time) (_ context.Context, stop func()) {
	if most <= 0 {
		return ctx, func() {}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	timer := time.AfterFunc(time.Until(deadline), func() {
		cancel(outcome.Limit(fmt.Sprintf("the time limit of %v was reached (Options.max_time)", most)))
	})
	return ctx, func() {
		timer.Stop()
		cancel(nil)
	}
}

// spent is what a resumed turn has used of its limits.
type spent struct {
	dollars float64
	steps   int32
}

// stepsOfTree counts the steps of a turn and of its children, and reports whether it has any.
func stepsOfTree(ctx context.Context, log *history.Log, turn *transcriptv1.Turn) (steps int32, hasChildren bool, _ error) {
	children, err := log.Children(ctx)
	steps = turn.GetSteps()
	for _, child := range children {
		if child.GetParent().GetTurn() == turn.GetPrompt() {
			steps, hasChildren = steps+child.GetLastTurn().GetSteps(), true
		}
	}
	return steps, hasChildren, err
}

// resumeBudget sets where a resumed turn's limits count from. That is now, unless the turn is taken over, or
// was killed and has children: what is killed again and again must still come to a stop.
func (t *turn) resumeBudget(ctx context.Context, state, last *transcriptv1.Turn) (spent, error) {
	s := t.session
	found, err := s.services.Store.GetSession(ctx, &storev1.GetSessionRequest{SessionId: s.id})
	if err != nil {
		return spent{}, err
	}
	steps, hasChildren, err := stepsOfTree(ctx, s.history.Log, last)
	total := spent{history.LastTotals(found).GetCostUsd(), steps}
	carriesOver := t.takenOver || hasChildren && last.GetOutcome() == transcriptv1.Outcome_OUTCOME_UNSPECIFIED
	if !carriesOver || last.GetLimits().GetMaxCostUsd() == 0 {
		state.BudgetFromUsd = total.dollars
	}
	if !carriesOver || last.GetLimits().GetMaxSteps() == 0 {
		state.BudgetFromSteps = total.steps
	}
	return spent{total.dollars - state.GetBudgetFromUsd(), total.steps - state.GetBudgetFromSteps()}, err
}

func (t *turn) warnOfUnknownCost() {
	h := t.session.history
	switch {
	case t.state.GetLimits().GetMaxCostUsd() == 0:
	case h.Model().GetPrices() == nil:
		h.Events.Warn(fmt.Sprintf("Options.max_cost_usd cannot be enforced unless the server reports costs, because the model's price is unknown; add Options.prices[%q]", h.Model().GetName()))
	case h.Bill.Totals().GetUnpricedRequests() > 0:
		h.Events.Warn("Options.max_cost_usd cannot be enforced, because the price or the token count of some requests is unknown")
	}
}
