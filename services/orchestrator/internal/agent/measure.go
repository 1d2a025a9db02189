package agent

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

// size is that of the next request, in the provider's tokens.
func (s *Session) size() int32 {
	return transcript.Size(s.journal.Context)
}

// estimated turns a size in the provider's tokens into estimated ones.
func (s *Session) estimated(tokens int32) int32 {
	return int32(float64(tokens) / transcript.Scale(s.journal.Context))
}

// measure sets the sizes of messages. It works after an interrupt, whose results
// are stored too, and without the compactor, so that steps go on while they fit.
func (s *Session) measure(ctx context.Context, messages ...*transcriptv1.Message) {
	if len(messages) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), measureWithin)
	defer cancel()
	measured, err := s.services.Compactor.Measure(ctx, &compactorv1.MeasureRequest{Messages: messages})
	for i, message := range messages {
		if err == nil && i < len(measured.GetTokens()) {
			message.Tokens = max(measured.GetTokens()[i], 1)
		} else {
			message.Tokens = guess(message)
		}
	}
}

// guess errs high: only the densest text has fewer than two bytes to a token.
func guess(message *transcriptv1.Message) int32 {
	const imageBytes = 3200
	bytes := len(message.GetText()) + imageBytes*len(message.GetImages())
	for _, call := range message.GetToolCalls() {
		bytes += len(call.GetName()) + len(call.GetArguments())
	}
	return frameTokens + int32(bytes/2) + message.GetUsage().GetReasoningTokens()
}

func (s *Session) counter(ctx context.Context) func(string) int32 {
	return func(text string) int32 {
		message := &transcriptv1.Message{Text: text}
		s.measure(ctx, message)
		return message.GetTokens()
	}
}

// fit caps the text of the log's next message at limit, which is in the provider's tokens.
func (s *Session) fit(ctx context.Context, message *transcriptv1.Message, limit int32) {
	limit = s.estimated(limit)
	text := message.GetText()
	if len(text) <= transcript.MaxBytesPerToken*int(limit) {
		// Most messages fit, and this is the size that they are stored with.
		if s.measure(ctx, message); message.GetTokens() <= limit {
			return
		}
	}
	if message.Text = transcript.Fit(text, s.journal.Next(), limit, s.counter(ctx)); message.GetText() != text {
		message.FullText, message.Tokens = text, 0
	}
}
