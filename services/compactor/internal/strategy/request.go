package strategy

import (
	"context"
	"crypto/rand"
	"errors"
	"math"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/longhaul/longhaul/internal/llm"
	"github.com/longhaul/longhaul/internal/retry"
	"github.com/longhaul/longhaul/internal/transcript"
	compactorv1 "github.com/longhaul/longhaul/proto/longhaul/compactor/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	// A caller that does not ask to keep trying gets this many attempts, within this time.
	fewAttempts   = 3
	shortPatience = 20 * time.Second
	// maxBilledAttempts bounds the cost of replies that keep breaking off. Refusals are free, and are not counted.
	maxBilledAttempts = 8
	// A model may think in silence for very long. How long that is worth waiting for is the caller's to decide.
	idleTimeout = 24 * time.Hour
)

// ask makes a model request, and makes it again after a fault that may pass. It charges every attempt
// that the provider may bill.
func (r *run) ask(ctx context.Context, request llm.Request) (llm.Reply, error) {
	model := r.model()
	client, err := r.connect(model)
	if err != nil {
		return llm.Reply{}, err
	}
	request.IdleTimeout = idleTimeout
	return retry.Do(ctx, r.retryPolicy(), func() (llm.Reply, error) {
		ctx, abandon := context.WithCancelCause(ctx)
		defer abandon(nil)
		r.progress("") // Tells the caller that a request is in flight, so that it can charge one that it cancels.
		watch := r.watcher(request)
		reply, err := client.Stream(ctx, request, func(delta llm.Delta) {
			if err := watch(delta); err != nil {
				abandon(err)
			}
		})
		if usage := reply.Message.GetUsage(); usage != nil {
			r.charge(request.Purpose, model, usage)
		}
		if cause := context.Cause(ctx); cause != nil {
			return llm.Reply{}, cause
		}
		return reply, err
	})
}

func (r *run) retryPolicy() retry.Policy {
	keepTrying := r.request.GetKeepTrying()
	patience, attempts := shortPatience, int32(fewAttempts)
	if keepTrying {
		patience, attempts = math.MaxInt64, maxBilledAttempts
	}
	// Each compaction in a row that got no summary costs the next one an attempt.
	attempts -= r.Context.GetCompaction().GetFailedSummaries()

	policy := llm.RetryPolicy(patience)
	mayPass := policy.Retryable
	policy.Retryable = func(err error) bool {
		if failure, ok := errors.AsType[*llm.Error](err); ok && keepTrying && !failure.MayBeBilled {
			return mayPass(err)
		}
		attempts--
		return attempts > 0 && mayPass(err)
	}
	policy.OnRetry = r.announceRetry
	return policy
}

func (r *run) announceRetry(why error, wait time.Duration) {
	r.send(&compactorv1.CompactResponse{Event: &compactorv1.CompactResponse_Retry{
		Retry: &compactorv1.Retry{Reason: transcript.Clean(why.Error()), Wait: durationpb.New(wait)},
	}})
}

func (r *run) charge(purpose llm.Purpose, model *transcriptv1.Model, usage *transcriptv1.Usage) {
	charge := &transcriptv1.Charge{Id: rand.Text(), Purpose: string(purpose), Model: model.GetName(), Usage: usage}
	transcript.Add(r.totals, charge)
	r.send(&compactorv1.CompactResponse{Event: &compactorv1.CompactResponse_Charge{Charge: charge}})
}

// progress passes on a piece of the summary or, if text is empty, just a sign of life.
func (r *run) progress(text string) {
	r.send(&compactorv1.CompactResponse{Event: &compactorv1.CompactResponse_SummaryText{SummaryText: transcript.Clean(text)}})
}
