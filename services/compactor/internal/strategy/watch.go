package strategy

import (
	"errors"

	"github.com/longhaul/longhaul/internal/llm"
	"github.com/longhaul/longhaul/internal/transcript"
)

const (
	// A summary up to this many times its length is cut down; a longer one is refused.
	overrun = 2
	// Reasoning may take maxReasoning tokens, halved for each compaction in a row that got no summary.
	maxReasoning, minReasoning = 32_000, 2_000
)

var (
	errTooLong        = errors.New("the summary ran far past its length")
	errThoughtTooLong = errors.New("the model thought for too long")
)

// maxSummary is the length, in estimated tokens, past which a summary is refused.
func (r *run) maxSummary() int32 {
	return overrun * r.Estimated(r.Budget.GetSummary())
}

// watcher passes on a reply's progress, and ends a reply that is sure to be over its limits:
// not every server enforces the output cap, and a large cap takes long to reach.
func (r *run) watcher(request llm.Request) func(llm.Delta) error {
	reasoning := max(int32(maxReasoning)>>max(r.Context.GetCompaction().GetFailedSummaries(), 0), minReasoning)
	reasoningLeft := transcript.MaxBytesPerToken * int(min(reasoning, request.MaxOutput))
	textLeft := transcript.MaxBytesPerToken * int(r.maxSummary())
	return func(delta llm.Delta) error {
		reasoningLeft -= len(delta.Reasoning)
		textLeft -= len(delta.Text)
		switch {
		case reasoningLeft < 0:
			return errThoughtTooLong
		case request.Purpose != llm.PurposeSummary:
			r.progress("")
		case textLeft < 0:
			return errTooLong
		default:
			r.progress(delta.Text)
		}
		return nil
	}
}
