package agent

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/llm"
	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// recoverFromOverflow learns what it can of the real window, and compacts to fit it.
func (s *Session) recoverFromOverflow(ctx context.Context, failure *llm.Error, earlier int) error {
	s.dropPending()
	s.publishRetry(failure.Message, 0)
	before := s.model()
	window := learnWindow(s.journal.Context, failure, s.accepted, earlier)
	if window < before.GetContextWindow() {
		settings := proto.CloneOf(s.settings())
		settings.Model.AssumedWindow = cmp.Or(before.GetAssumedWindow(), before.GetContextWindow())
		settings.Model.ContextWindow, settings.Model.WindowSource = window, transcriptv1.WindowSource_WINDOW_SOURCE_LEARNED
		if err := s.adopt(ctx, settings); err != nil {
			return fmt.Errorf("%s (the server said: %w)", rpc.Message(err), failure)
		}
		s.notify(fmt.Sprintf("the model's window is smaller than %d tokens; this session now keeps within %d", before.GetContextWindow(), window))
		if failure.Sent > 0 && max(failure.Sent, s.size()) <= s.budget.GetLimit() {
			// It was only the room asked for the reply that did not fit.
			return nil
		}
	}
	return s.compactNow(ctx, transcriptv1.Trigger_TRIGGER_OVERFLOW, "")
}

// learnWindow is the window to keep within after a context was refused, when the
// same step has been refused `earlier` times already.
func learnWindow(refused *transcriptv1.Context, failure *llm.Error, accepted int32, earlier int) int32 {
	assumed, size := refused.GetSettings().GetModel().GetContextWindow(), transcript.Size(refused)
	window := min(assumed, cmp.Or(failure.Window, assumed))
	if failure.Window > 0 && failure.Sent > size && !transcript.Counted(refused) {
		// With no usage to correct the sizes, the window takes on their error.
		window = min(window, int32(int64(failure.Window)*int64(size)/int64(failure.Sent)))
	}
	switch {
	case window < assumed:
		return window
	case failure.Window > 0 && earlier == 0:
		// The window is right, and the estimate of the last step was not.
		return window
	case accepted < size && earlier == 0:
		return min(window, max(accepted, size*3/4))
	}
	return min(window, size*3/4)
}

// A server that truncates serves at least this much. A smaller count means something else.
const minTruncatedWindow = 4096

// noticeTruncation turns the reply of a server that silently dropped messages into the refusal that it should have been.
func (s *Session) noticeTruncation(reply llm.Reply) *llm.Error {
	counted := reply.Message.GetUsage().GetInputTokens()
	if !wasTruncated(s.journal.Context, counted) {
		return nil
	}
	// Whole messages are dropped, so the count falls a little short of the window.
	window := (max(counted, s.acceptedCount()) + 1023) / 1024 * 1024
	if window < minTruncatedWindow || window >= s.budget.GetWindow() {
		s.warn("the server counts far fewer tokens than it is sent; if it drops messages, raise its context length or lower --context-window")
		return nil
	}
	return &llm.Error{Kind: llm.Overflow, Window: window, Message: fmt.Sprintf("the server silently cut a request of about %d tokens to %d", s.size(), counted)}
}

// acceptedCount is the largest count that this model has given for a request in view.
func (s *Session) acceptedCount() (largest int32) {
	for _, message := range s.journal.Context.GetMessages() {
		if message.GetModel() == s.model().GetName() {
			largest = max(largest, message.GetUsage().GetInputTokens())
		}
	}
	return largest
}

// wasTruncated reports whether a provider's count is too low for the context that it was sent.
func wasTruncated(sent *transcriptv1.Context, counted int32) bool {
	if counted == 0 {
		return false
	}
	// Providers drop reasoning and scale images as they see fit, so only plain messages tell.
	plain, grown, previous := sent.GetSettings().GetPrefixTokens(), int32(0), int32(0)
	for _, message := range slices.Backward(transcript.Sent(sent)) {
		if len(message.GetReasoning()) > 0 || len(message.GetImages()) > 0 {
			previous = -1
			continue
		}
		plain += message.GetTokens()
		if previous == 0 {
			grown += message.GetTokens()
			if message.GetRole() == transcriptv1.Role_ROLE_ASSISTANT && message.GetNumber() > transcript.RebasedAt(sent) {
				previous = cmp.Or(message.GetUsage().GetInputTokens(), -1)
			}
		}
	}
	const telling = 200
	return counted < plain*6/10 || grown > telling && counted < previous
}
