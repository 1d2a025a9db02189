// Package retry repeats an operation that fails for a reason that may pass.
package retry

import (
	"context"
	"math/rand/v2"
	"time"
)

// Policy says when to try again, and for how long.
type Policy struct {
	// The wait doubles from First up to Longest, less a random part of at most a quarter.
	// Without Longest, it stays at First.
	First, Longest time.Duration
	// Patience is counted from the first failure. A wait that would end after it is not begun.
	Patience time.Duration
	// Retryable tells the errors that may pass.
	Retryable func(error) bool
	// AtLeast, if set, gives the wait that an error asks for.
	AtLeast func(error) time.Duration
	// OnRetry, if set, is told of each wait before it begins.
	OnRetry func(err error, wait time.Duration)
}

// Do calls attempt until it succeeds or the policy gives up, and returns what the
// last call did. If ctx ends during a wait, the error is ctx's.
func Do[T any](ctx context.Context, policy Policy, attempt func() (T, error)) (T, error) {
	var firstFailure time.Time
	for backoff := policy.First; ; backoff = max(policy.First, min(2*backoff, policy.Longest)) {
		value, err := attempt()
		if err == nil || !policy.Retryable(err) {
			return value, err
		}
		if firstFailure.IsZero() {
			firstFailure = time.Now()
		}
		wait := backoff - rand.N(backoff/4+1)
		if policy.AtLeast != nil {
			wait = max(wait, policy.AtLeast(err))
		}
		if wait > policy.Patience-time.Since(firstFailure) {
			return value, err
		}
		if policy.OnRetry != nil {
			policy.OnRetry(err, wait)
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return value, ctx.Err()
		}
	}
}
