package main

import (
	"context"
	"math"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/transcript"
	compactorv1 "github.com/longhaul/longhaul/proto/longhaul/compactor/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// growth is how much one request was larger than the one before it.
type growth struct {
	recorded, estimated, fourBytes float64
}

// growths sizes each request as a session would, knowing only the counts before it.
func growths(ctx context.Context, compactor compactorv1.CompactorServiceClient, r recording) ([]growth, error) {
	measured, err := compactor.Measure(ctx, &compactorv1.MeasureRequest{Messages: r.messages})
	if err != nil {
		return nil, err
	}
	messages := make([]*transcriptv1.Message, len(r.messages))
	for i, message := range r.messages {
		messages[i] = proto.CloneOf(message)
		messages[i].Number, messages[i].Tokens = int32(i+1), measured.GetTokens()[i]
	}

	var steps []growth
	session, start := &transcriptv1.Context{}, 0
	for i, c := range r.counts {
		if c.message == len(messages) {
			break
		}
		if i > 0 && c.grewFrom(r.counts[i-1]) {
			before := r.counts[i-1]
			session.Messages = messages[start:c.message]
			step := growth{recorded: float64(c.Tokens - before.Tokens), estimated: float64(transcript.Size(session) - before.Tokens)}
			for _, message := range messages[before.message:c.message] {
				step.fourBytes += float64(len(sentText(message))) / 4
			}
			steps = append(steps, step)
		} else {
			// The recording lacks the system prompt, so the first count is taken as its size.
			session, start = &transcriptv1.Context{Settings: &transcriptv1.Settings{PrefixTokens: c.Tokens}}, c.message
		}
		messages[c.message].Usage = &transcriptv1.Usage{InputTokens: c.Tokens}
		messages[c.message].EstimatedInputTokens = transcript.Estimate(session)
	}
	return steps, nil
}

// errorOf is an estimate's error: in the median step, and summed over all steps as a share of all growth.
func errorOf(steps []growth, estimate func(growth) float64) (typical, total float64) {
	var shares []float64
	var missed, grown float64
	for _, step := range steps {
		miss := math.Abs(estimate(step) - step.recorded)
		shares, missed, grown = append(shares, miss/step.recorded), missed+miss, grown+step.recorded
	}
	return median(shares), missed / grown
}

func median(values []float64) float64 {
	return slices.Sorted(slices.Values(values))[len(values)/2]
}
