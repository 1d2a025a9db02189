package analysis

import (
	"cmp"
	"errors"
	"fmt"
	"sync"

	"github.com/longhaul/longhaul/internal/llm"
	"github.com/longhaul/longhaul/services/orchestrator/internal/billing"
	"github.com/longhaul/longhaul/services/orchestrator/internal/outcome"
)

// limits stop all solvers of an analysis together.
type limits struct {
	budget      *billing.Budget
	maxSubcalls int32

	mu       sync.Mutex
	subCalls int32
	stopped  error
}

// admit counts a sub-call, unless the analysis has to stop.
func (l *limits) admit() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.stopped == nil && l.subCalls == l.maxSubcalls {
		l.stopped = outcome.Limit(fmt.Sprintf("the limit of %d sub-calls was reached (Settings.max_subcalls)", l.subCalls))
	}
	l.subCalls++
	return cmp.Or(l.stopped, l.budget.Err())
}

// observe stops the analysis for a sub-call's error that every further request would meet.
func (l *limits) observe(err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, down := errors.AsType[outcome.Outage](err)
	if failure, ok := errors.AsType[*llm.Error](err); down || ok && failure.Lasting {
		l.stopped = err
	}
}

// err is nil as long as nothing has been refused.
func (l *limits) err() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return cmp.Or(l.stopped, l.budget.Err())
}
