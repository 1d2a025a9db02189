package ladder

import (
	"context"
	"errors"
	"time"

	"github.com/longhaul/longhaul/internal/llm"
)

const (
	maxAttempts = 3
	firstWait   = 200 * time.Millisecond
	// A provider that asks for a longer pause is not waited for.
	maxWait = 20 * time.Second
)

// attempts is how often a request may be made. Each compaction in a row that
// got no summary costs the next one an attempt.
func (c *climb) attempts() int32 {
	return max(maxAttempts-c.Context.GetCompaction().GetFailedSummaries(), 1)
}

// persist makes a request, and makes it again after a fault that may pass.
func persist[T string | llm.Reply](ctx context.Context, attempts int32, request func() (T, error)) (T, error) {
	for wait := firstWait; ; wait *= 4 {
		answer, err := request()
		failure, _ := errors.AsType[*llm.Error](err)
		if attempts--; attempts == 0 || failure == nil || failure.Kind != llm.Transient || failure.RetryAfter > maxWait {
			return answer, err
		}
		select {
		case <-time.After(max(wait, failure.RetryAfter)):
		case <-ctx.Done():
			return answer, ctx.Err()
		}
	}
}
