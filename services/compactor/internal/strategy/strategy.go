// Package strategy tries the ways of compacting in turn, until one works. It makes all of the model requests.
package strategy

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/longhaul/longhaul/internal/llm"
	"github.com/longhaul/longhaul/internal/transcript"
	compactorv1 "github.com/longhaul/longhaul/proto/longhaul/compactor/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/compactor/internal/compact"
	"github.com/longhaul/longhaul/services/compactor/internal/deletion"
)

// Skipped is the reason why a compaction would gain nothing.
type Skipped string

func (s Skipped) Error() string { return string(s) }

// ErrNoSummary ends a compaction that the user asked for and that can wait: the
// fallbacks lose more than a summary, and nothing forces that loss yet.
var ErrNoSummary = errors.New("nothing was changed, because no summary could be written")

// Connect gives a client for a model.
type Connect func(*transcriptv1.Model) (llm.Client, error)

// run is one compaction under way.
type run struct {
	*compact.Job
	request *compactorv1.CompactRequest
	connect Connect
	send    func(*compactorv1.CompactResponse)

	totals        *transcriptv1.Totals
	fallbacks     []string
	summaryFailed bool
}

// Compact makes a compaction, and sends summary text, retries and charges on the way.
func Compact(ctx context.Context, request *compactorv1.CompactRequest, connect Connect, send func(*compactorv1.CompactResponse)) (*transcriptv1.Compaction, error) {
	job, err := compact.NewJob(request)
	if err != nil {
		return nil, err
	}
	r := &run{Job: job, request: request, connect: connect, send: send, totals: &transcriptv1.Totals{}}
	compaction, err := r.tryStrategies(ctx)
	if _, skipped := errors.AsType[Skipped](err); skipped && job.Trigger == transcriptv1.Trigger_TRIGGER_MANUAL {
		if restored := job.Restored(); restored != nil {
			return restored, nil
		}
	}
	if err != nil {
		return nil, err
	}
	if !job.MustShrink() && compaction.GetTokensAfter() >= job.Size && job.Restored() == nil {
		return nil, Skipped(fmt.Sprintf("the context has only %d tokens, and a checkpoint would not make it smaller", job.Size))
	}
	compaction.Totals, compaction.Fallbacks, compaction.Focus = r.totals, r.fallbacks, request.GetFocus()
	if r.summaryFailed {
		compaction.FailedSummaries = job.Context.GetCompaction().GetFailedSummaries() + 1
	}
	return compaction, nil
}

func (r *run) tryStrategies(ctx context.Context) (*transcriptv1.Compaction, error) {
	cut := r.Cut()
	manual := r.Trigger == transcriptv1.Trigger_TRIGGER_MANUAL
	switch {
	case cut.At == 0 && r.MustShrink():
		r.recordFallback("summary", errors.New("only the newest step is in view"))
		return cut.Digested(), nil
	case cut.At == 0:
		return nil, Skipped("every message in view is among the newest, which are kept")
	case !r.MustShrink() && !manual && cut.Saving < r.Budget.GetMinSaving():
		return nil, Skipped("too little would be saved")
	}

	strategy := r.Context.GetSettings().GetPolicy().GetStrategy()
	switch strategy {
	case transcriptv1.Strategy_STRATEGY_PRUNE:
		compaction, err := cut.Pruned()
		if err == nil {
			return compaction, nil
		}
		r.recordFallback("prune", err)
	case transcriptv1.Strategy_STRATEGY_DELETE:
		compaction, err := r.planDeletions(ctx, cut)
		if err == nil || ctx.Err() != nil {
			return compaction, ctx.Err()
		}
		r.recordFallback("delete", err)
	}

	compaction, err := r.summarize(ctx, cut)
	fault, _ := errors.AsType[*llm.Error](err)
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case err == nil:
		return compaction, nil
	case manual && r.Size < r.Budget.GetThreshold():
		return nil, fmt.Errorf("%w: %w", ErrNoSummary, err)
	case !manual && !r.MustShrink() && r.request.GetKeepTrying() && fault != nil && fault.Kind == llm.Transient:
		// The caller asks again when the context has grown, and by then the fault may have passed.
		return nil, Skipped("no summary could be written yet: " + transcript.Clean(fault.Message))
	}
	r.summaryFailed = true
	r.recordFallback("summary", err)

	if strategy != transcriptv1.Strategy_STRATEGY_PRUNE {
		compaction, err := cut.Pruned()
		if err == nil {
			return compaction, nil
		}
		r.recordFallback("prune", err)
	}
	return cut.Digested(), nil
}

func (r *run) planDeletions(ctx context.Context, cut compact.Cut) (*transcriptv1.Compaction, error) {
	if reason := r.request.GetWithoutModel(); reason != "" {
		return nil, errors.New(reason)
	}
	planner := deletion.Planner{Job: r.Job, Tail: cut.At, Focus: r.request.GetFocus(), Window: r.model().GetContextWindow(), Ask: r.ask}
	return planner.Compact(ctx)
}

// model is the one that summarizes and plans.
func (r *run) model() *transcriptv1.Model {
	settings := r.Context.GetSettings()
	return cmp.Or(settings.GetPolicy().GetSummaryModel(), settings.GetModel())
}

func (r *run) recordFallback(strategy string, why error) {
	r.fallbacks = append(r.fallbacks, strategy+": "+transcript.Clean(why.Error()))
}
