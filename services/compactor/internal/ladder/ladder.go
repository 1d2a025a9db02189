// Package ladder tries the ways of compacting in turn, until one holds.
package ladder

import (
	"cmp"
	"context"
	"crypto/rand"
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
// lower rungs lose more than a summary, and nothing forces that loss yet.
var ErrNoSummary = errors.New("nothing was changed, because no summary could be written")

// Connect gives a client for a model.
type Connect func(*transcriptv1.Model) (llm.Client, error)

// climb is one compaction under way.
type climb struct {
	*compact.Job
	request *compactorv1.CompactRequest
	connect Connect
	send    func(*compactorv1.CompactResponse)

	totals        *transcriptv1.Totals
	fallbacks     []string
	summaryFailed bool
}

// Compact goes down the ladder, and sends summary text and charges on the way.
func Compact(ctx context.Context, request *compactorv1.CompactRequest, connect Connect, send func(*compactorv1.CompactResponse)) (*transcriptv1.Compaction, error) {
	job, err := compact.NewJob(request.GetContext(), request.GetTrigger())
	if err != nil {
		return nil, err
	}
	c := &climb{Job: job, request: request, connect: connect, send: send, totals: &transcriptv1.Totals{}}
	compaction, err := c.descend(ctx)
	if err != nil {
		return nil, err
	}
	if !job.Needed() && compaction.GetTokensAfter() >= job.Size {
		return nil, Skipped(fmt.Sprintf("the context has only %d tokens, and a checkpoint would not make it smaller", job.Size))
	}
	compaction.Totals, compaction.Fallbacks, compaction.Focus = c.totals, c.fallbacks, request.GetFocus()
	if c.summaryFailed {
		compaction.FailedSummaries = job.Context.GetCompaction().GetFailedSummaries() + 1
	}
	return compaction, nil
}

func (c *climb) descend(ctx context.Context) (*transcriptv1.Compaction, error) {
	cut := c.Cut()
	manual := c.Trigger == transcriptv1.Trigger_TRIGGER_MANUAL
	switch {
	case cut.At == 0 && c.Needed():
		c.passOver("summary", errors.New("only the newest step is in view"))
		return cut.Digested(), nil
	case cut.At == 0:
		return nil, Skipped("every message in view is among the newest, which are kept")
	case !c.Needed() && !manual && cut.Saving < c.Budget.GetMinSaving():
		return nil, Skipped("too little would be saved")
	}

	strategy := c.Context.GetSettings().GetPolicy().GetStrategy()
	switch strategy {
	case transcriptv1.Strategy_STRATEGY_PRUNE:
		compaction, err := cut.Pruned()
		if err == nil {
			return compaction, nil
		}
		c.passOver("prune", err)
	case transcriptv1.Strategy_STRATEGY_DELETE:
		compaction, err := c.deleted(ctx, cut)
		if err == nil || ctx.Err() != nil {
			return compaction, ctx.Err()
		}
		c.passOver("delete", err)
	}

	compaction, err := c.summarized(ctx, cut)
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case err == nil:
		return compaction, nil
	case manual && c.Size < c.Budget.GetThreshold():
		return nil, fmt.Errorf("%w: %w", ErrNoSummary, err)
	}
	c.summaryFailed = true
	c.passOver("summary", err)

	if strategy != transcriptv1.Strategy_STRATEGY_PRUNE {
		compaction, err := cut.Pruned()
		if err == nil {
			return compaction, nil
		}
		c.passOver("prune", err)
	}
	return cut.Digested(), nil
}

func (c *climb) deleted(ctx context.Context, cut compact.Cut) (*transcriptv1.Compaction, error) {
	if reason := c.request.GetWithoutModel(); reason != "" {
		return nil, errors.New(reason)
	}
	model := c.model()
	client, err := c.connect(model)
	if err != nil {
		return nil, err
	}
	planner := deletion.Planner{Job: c.Job, Tail: cut.At, Focus: c.request.GetFocus(), Window: model.GetContextWindow()}
	planner.Ask = func(ctx context.Context, request llm.Request) (llm.Reply, error) {
		return persist(ctx, c.attempts(), func() (llm.Reply, error) {
			reply, err := client.Stream(ctx, request, func(llm.Delta) { c.progress("") })
			if err == nil {
				c.charge(llm.PurposePlan, model, reply.Message.GetUsage())
			}
			return reply, err
		})
	}
	return planner.Compact(ctx)
}

// model is the one that summarizes and plans.
func (c *climb) model() *transcriptv1.Model {
	settings := c.Context.GetSettings()
	return cmp.Or(settings.GetPolicy().GetSummaryModel(), settings.GetModel())
}

func (c *climb) passOver(rung string, why error) {
	c.fallbacks = append(c.fallbacks, rung+": "+transcript.Clean(why.Error()))
}

func (c *climb) charge(purpose llm.Purpose, model *transcriptv1.Model, usage *transcriptv1.Usage) {
	charge := &transcriptv1.Charge{Id: rand.Text(), Purpose: string(purpose), Model: model.GetName(), Usage: usage}
	transcript.Add(c.totals, charge)
	c.send(&compactorv1.CompactResponse{Event: &compactorv1.CompactResponse_Charge{Charge: charge}})
}

// progress passes on a piece of the summary or, if text is empty, just a sign of life.
func (c *climb) progress(text string) {
	c.send(&compactorv1.CompactResponse{Event: &compactorv1.CompactResponse_SummaryText{SummaryText: transcript.Clean(text)}})
}
