package llm

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"
)

const (
	firstBackoff   = 250 * time.Millisecond
	longestBackoff = time.Minute
)

// Retry streams a reply, and asks again after a Transient error until patience,
// counted from the first such error, is used up. onRetry, which may be nil, is told
// of each wait and can return false to give up. Every attempt streams from the
// start, so onRetry is also the sign to discard the deltas so far.
func Retry(ctx context.Context, client Client, request Request, patience time.Duration,
	onDelta func(Delta), onRetry func(*Error, time.Duration) bool,
) (Reply, error) {
	var deadline time.Time
	for backoff := firstBackoff; ; backoff = min(2*backoff, longestBackoff) {
		reply, err := client.Stream(ctx, request, onDelta)
		failure, ok := errors.AsType[*Error](err)
		if !ok || failure.Kind != Transient {
			return reply, err
		}
		if deadline.IsZero() {
			deadline = time.Now().Add(patience)
		}
		wait := max(failure.RetryAfter, backoff-rand.N(backoff/4))
		if wait > time.Until(deadline) || onRetry != nil && !onRetry(failure, wait) {
			return Reply{}, err
		}
		select {
		case <-time.After(wait):
		case <-ctx.Done():
			return Reply{}, ctx.Err()
		}
	}
}
