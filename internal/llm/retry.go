package llm

import (
	"context"
	"errors"
	"time"

	"github.com/longhaul/longhaul/internal/retry"
)

// RetryPolicy repeats a request after a Transient error, no sooner than the provider asks.
func RetryPolicy(patience time.Duration) retry.Policy {
	return retry.Policy{
		First: 250 * time.Millisecond, Longest: time.Minute, Patience: patience,
		Retryable: func(err error) bool {
			failure, ok := errors.AsType[*Error](err)
			return ok && failure.Kind == Transient
		},
		AtLeast: func(err error) time.Duration {
			if failure, ok := errors.AsType[*Error](err); ok {
				return failure.RetryAfter
			}
			return 0
		},
	}
}

// Retry streams a reply under RetryPolicy. onRetry, which may be nil, is told of each wait and can
// return false to give up. Every attempt streams from the start, so it is also the sign to discard the deltas so far.
func Retry(ctx context.Context, client Client, request Request, patience time.Duration,
	onDelta func(Delta), onRetry func(*Error, time.Duration) bool,
) (Reply, error) {
	waiting, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	policy := RetryPolicy(patience)
	policy.OnRetry = func(err error, wait time.Duration) {
		if failure, ok := errors.AsType[*Error](err); ok && onRetry != nil && !onRetry(failure, wait) {
			giveUp(err)
		}
	}
	reply, err := retry.Do(waiting, policy, func() (Reply, error) { return client.Stream(ctx, request, onDelta) })
	if ctx.Err() == nil && waiting.Err() != nil {
		err = context.Cause(waiting)
	}
	return reply, err
}
