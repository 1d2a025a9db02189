package history

import (
	"context"
	"time"

	"github.com/longhaul/longhaul/internal/transcript"
	compactorv1 "github.com/longhaul/longhaul/proto/longhaul/compactor/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	measureWithin = 30 * time.Second
	// frameTokens is about what a message takes besides its text.
	frameTokens = 8
)

// Estimated turns a size in the provider's tokens into estimated ones, which are what messages are measured in.
func (h *History) Estimated(tokens int32) int32 {
	return int32(float64(tokens) / transcript.Scale(h.Context))
}

// Measure sets the sizes of messages. It works after an interrupt, whose results are stored
// too, and without the compactor, so that steps go on while they fit. It is safe for concurrent use.
func (h *History) Measure(ctx context.Context, messages ...*transcriptv1.Message) {
	if len(messages) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), measureWithin)
	defer cancel()
	measured, _ := h.Compactor.Measure(ctx, &compactorv1.MeasureRequest{Messages: messages})
	for i, message := range messages {
		if i < len(measured.GetTokens()) {
			message.Tokens = max(measured.GetTokens()[i], 1)
		} else {
			message.Tokens = guessTokens(message)
		}
	}
}

// guessTokens errs high: only the densest text has fewer than two bytes to a token.
func guessTokens(message *transcriptv1.Message) int32 {
	const imageBytes = 3200
	size := len(message.GetText()) + imageBytes*len(message.GetImages())
	for _, call := range message.GetToolCalls() {
		size += len(call.GetName()) + len(call.GetArguments())
	}
	return frameTokens + int32(size/2) + message.GetUsage().GetReasoningTokens()
}

// Counter gives a function that measures text.
func (h *History) Counter(ctx context.Context) func(string) int32 {
	return func(text string) int32 {
		message := &transcriptv1.Message{Text: text}
		h.Measure(ctx, message)
		return message.GetTokens()
	}
}

// Fit measures a message that will be stored under a number, and caps its text at limit, which is in the provider's tokens.
func (h *History) Fit(ctx context.Context, message *transcriptv1.Message, number, limit int32) {
	limit = h.Estimated(limit)
	text := message.GetText()
	if len(text) <= transcript.MaxBytesPerToken*int(limit) {
		if h.Measure(ctx, message); message.GetTokens() <= limit {
			return
		}
	}
	if h.store == nil {
		// What is cut cannot be read again, so the text must not point to it.
		number = 0
	}
	if message.Text = transcript.Fit(text, number, limit, h.Counter(ctx)); message.GetText() != text {
		message.FullText = text
	}
	h.Measure(ctx, message)
}
