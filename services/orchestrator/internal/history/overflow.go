package history

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/llm"
	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/transcript"
	compactorv1 "github.com/longhaul/longhaul/proto/longhaul/compactor/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// observed is what the model's replies have shown of it and its server.
type observed struct {
	// slowest is the longest that a step has taken.
	slowest time.Duration
	// accepted is the largest request that was answered.
	accepted int32
	// cached is how much of the context the provider's cache holds, as far as is known.
	cached int32
	// partialCounts is set for a server that counts only the new part of a request.
	partialCounts bool
}

// Accept takes note of the reply to the current context, which took so long. If the server
// silently cut the request, the reply is worthless, and the error is the refusal that it should have been.
func (h *History) Accept(reply *transcriptv1.Message, took time.Duration) error {
	usage := reply.GetUsage()
	h.seen.slowest, h.seen.cached = max(h.seen.slowest, took, time.Nanosecond), 0
	if usage.GetCachedTokens()+usage.GetCacheWriteTokens() > 0 {
		h.seen.cached = usage.GetInputTokens()
	}
	if window := h.truncatedTo(usage.GetInputTokens()); window > 0 {
		message := fmt.Sprintf("the server silently cut a request of about %d tokens to %d", h.Size(), usage.GetInputTokens())
		return &llm.Error{Kind: llm.Overflow, Window: window, Message: message}
	}
	h.seen.accepted = max(h.seen.accepted, h.Size())
	reply.EstimatedInputTokens = transcript.Estimate(h.Context)
	return nil
}

// Recover learns what it can of the real window from a refusal, and compacts to fit it.
// The same step has been refused `earlier` times already.
func (h *History) Recover(ctx context.Context, failure *llm.Error, earlier int) error {
	before := h.Model()
	if window := learnWindow(h.Context, failure, h.seen.accepted, earlier); window < before.GetContextWindow() {
		settings := proto.CloneOf(h.Settings())
		settings.Model.AssumedWindow = cmp.Or(before.GetAssumedWindow(), before.GetContextWindow())
		settings.Model.ContextWindow, settings.Model.WindowSource = window, transcriptv1.WindowSource_WINDOW_SOURCE_LEARNED
		if err := h.Configure(ctx, settings); err != nil {
			return fmt.Errorf("%s (the server said: %w)", rpc.Message(err), failure)
		}
		h.Events.Notify(fmt.Sprintf("the model's window is smaller than %d tokens; this session now keeps within %d", before.GetContextWindow(), window))
		if failure.Sent > 0 && max(failure.Sent, h.Size()) <= h.Budget.GetLimit() {
			// It was only the room asked for the reply that did not fit.
			return nil
		}
	}
	_, err := h.Compact(ctx, &compactorv1.CompactRequest{Trigger: transcriptv1.Trigger_TRIGGER_OVERFLOW}, "")
	return err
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

// A server that truncates serves at least this much. A low count for a smaller request means something else.
const minTruncatedWindow = 4096

// truncatedTo is the window that the server cut the context to, going by its count; 0 if it cut nothing.
func (h *History) truncatedTo(counted int32) int32 {
	added, low := countIsLow(h.Context, counted)
	if !low {
		return 0
	}
	largest := counted
	for _, message := range h.Context.GetMessages() {
		if message.GetModel() == h.Model().GetName() {
			largest = max(largest, message.GetUsage().GetInputTokens())
		}
	}
	// Whole messages are dropped, so the counts fall a little short of the window.
	window := max((largest+1023)/1024*1024, minTruncatedWindow)
	h.seen.partialCounts = h.seen.partialCounts || h.Size() <= minTruncatedWindow
	onlyTheNewPart := counted < window*4/10 && counted < added*3/2+64
	if h.seen.partialCounts || onlyTheNewPart || window >= h.Budget.GetWindow() {
		h.Events.Warn("the server counts far fewer tokens than it is sent; if it drops messages, raise its context length or lower Model.context_window")
		return 0
	}
	return window
}

// countIsLow reports whether a provider's count is too low for the context that it was sent, or has grown too
// little since the last one. It also gives the size of what was added since then.
func countIsLow(sent *transcriptv1.Context, counted int32) (added int32, low bool) {
	// Servers drop reasoning and scale images as they see fit, so only plain messages tell. Within a run
	// of calls they treat all reasoning alike, except that some keep only the latest.
	plain, previous, droppable := sent.GetSettings().GetPrefixTokens(), int32(0), int32(0)
	replies, newPrompt := 0, false
	for _, message := range slices.Backward(transcript.Sent(sent)) {
		isReply := message.GetRole() == transcriptv1.Role_ROLE_ASSISTANT
		newPrompt = newPrompt || replies == 0 && message.GetRole() == transcriptv1.Role_ROLE_USER
		switch {
		case len(message.GetReasoning())+len(message.GetImages()) == 0:
			if plain += message.GetTokens(); replies == 0 {
				added += message.GetTokens()
			}
		case replies == 1 || replies > 1 && (newPrompt || !isReply):
			droppable += message.GetTokens()
		}
		if isReply && replies == 0 && message.GetNumber() > transcript.RebasedAt(sent) {
			previous = message.GetUsage().GetInputTokens()
		}
		if isReply {
			replies++
		}
	}
	// Smaller steps are lost in the difference between tokenizers. Hosted providers refuse, and never cut.
	const minAdded = 200
	stalled := previous > 0 && added > minAdded && counted < previous-droppable+added*6/10 && sent.GetSettings().GetModel().GetBaseUrl() != ""
	return added, counted > 0 && (counted < plain*6/10 || stalled)
}
