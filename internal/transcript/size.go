package transcript

import (
	"math"
	"slices"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	// Few tokenizers are thriftier than o200k, and none is four times as wasteful:
	// a count outside this range says more about the server than about the text.
	minScale, maxScale = 1.0, 4.0
	// anthropicScale stands in until Claude has reported a count. Its tokenizer is known to give more.
	anthropicScale = 1.3
	// minSpan is how far apart two estimates must be for the slope between them to mean anything.
	minSpan = 2000
)

// Tokens adds up the estimates of messages.
func Tokens(messages []*transcriptv1.Message) int32 {
	var total int32
	for _, message := range messages {
		total += message.GetTokens()
	}
	return total
}

// Estimate is the size of a whole request in o200k tokens.
func Estimate(context *transcriptv1.Context) int32 {
	return context.GetSettings().GetPrefixTokens() + context.GetCompaction().GetRendered().GetTokens() + Tokens(context.GetMessages())
}

// Size is the size of a whole request in the provider's tokens: its count for the
// last step, plus an estimate for what came after. A count from before the start
// of the request changed describes another request, and is not used.
func Size(context *transcriptv1.Context) int32 {
	scale, messages, rebased := Scale(context), context.GetMessages(), RebasedAt(context)
	for i, message := range slices.Backward(messages) {
		if message.GetNumber() < rebased {
			break
		}
		if counted(message) {
			return message.GetUsage().GetInputTokens() + Scaled(Tokens(messages[i:]), scale)
		}
	}
	return Scaled(Estimate(context), scale)
}

// Scale is how many of the provider's tokens one more estimated token will take.
// It is the slope between the smallest and the largest request that the model has
// counted, which leaves out the provider's fixed overhead.
func Scale(context *transcriptv1.Context) float64 {
	model := context.GetSettings().GetModel()
	var small, large *transcriptv1.Message
	for _, message := range context.GetMessages() {
		if !counted(message) || message.GetModel() != model.GetName() {
			continue
		}
		if small == nil || message.GetEstimatedInputTokens() < small.GetEstimatedInputTokens() {
			small = message
		}
		if message.GetEstimatedInputTokens() > large.GetEstimatedInputTokens() {
			large = message
		}
	}
	switch compaction := context.GetCompaction(); {
	case large != nil:
	case compaction.GetScale() >= minScale && compaction.GetNumber() > context.GetSettings().GetPrefixSince():
		return min(compaction.GetScale(), maxScale)
	case model.GetApi() == transcriptv1.Api_API_ANTHROPIC:
		return anthropicScale
	default:
		return minScale
	}
	reported, estimated := large.GetUsage().GetInputTokens(), large.GetEstimatedInputTokens()
	if span := estimated - small.GetEstimatedInputTokens(); span >= minSpan {
		reported, estimated = reported-small.GetUsage().GetInputTokens(), span
	}
	return min(max(float64(reported)/float64(estimated), minScale), maxScale)
}

// Counted reports whether the provider has given a count to go by.
func Counted(context *transcriptv1.Context) bool {
	return slices.ContainsFunc(context.GetMessages(), counted)
}

// counted reports whether a reply has a count to go by. One under a quarter of
// the estimate is from a server that counts nothing, or only part of a request.
func counted(reply *transcriptv1.Message) bool {
	estimated := reply.GetEstimatedInputTokens()
	return estimated > 0 && reply.GetUsage().GetInputTokens() > estimated/4
}

// Scaled multiplies a count of tokens, rounding up.
func Scaled(tokens int32, scale float64) int32 {
	return int32(math.Ceil(float64(tokens) * scale))
}

// OutputRoom is how long a reply to a request of this size may be. Some servers
// refuse a request whose size and cap together exceed the window, so it leaves
// a margin for the error in the size.
func OutputRoom(window, size int32) int32 {
	return max(window-size-size/16-64, (window-size)/2, 1)
}
