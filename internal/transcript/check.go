package transcript

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// requestStart is how many bytes of a request show that it is in a checkpoint.
const requestStart = 32

// CheckPairs refuses messages in which a reply's calls are not followed directly by one result each.
func CheckPairs(messages []*transcriptv1.Message) error {
	open := map[string]bool{}
	for _, message := range messages {
		switch isResult := message.GetRole() == transcriptv1.Role_ROLE_TOOL; {
		case isResult && !open[message.GetToolCallId()]:
			return fmt.Errorf("message %d is a result for %q, which is no open call", message.GetNumber(), message.GetToolCallId())
		case !isResult && len(open) > 0:
			return fmt.Errorf("a call before message %d has no result", message.GetNumber())
		}
		delete(open, message.GetToolCallId())
		for _, call := range message.GetToolCalls() {
			open[call.GetId()] = true
		}
	}
	if len(open) > 0 {
		return fmt.Errorf("a call has no result after message %d", messages[len(messages)-1].GetNumber())
	}
	return nil
}

// CheckCompaction refuses a compaction that would leave a session unable to go on. The
// context is the one that it was made from, and limit is in the provider's tokens.
func CheckCompaction(context *transcriptv1.Context, compaction *transcriptv1.Compaction, limit int32) error {
	if err := checkNumbers(context, compaction); err != nil {
		return err
	}
	if rendered := compaction.GetRendered(); rendered != nil {
		if err := checkWritten(rendered, transcriptv1.Role_ROLE_USER); err != nil {
			return fmt.Errorf("the checkpoint %w", err)
		}
	}
	after := &transcriptv1.Context{Compaction: compaction, Messages: survivors(context.GetMessages(), compaction)}
	sent := Sent(after)
	if len(sent) == 0 {
		return errors.New("no message is left in view")
	}
	if err := CheckPairs(sent); err != nil {
		return err
	}
	for _, request := range openRequests(context) {
		if !shows(after, request) {
			return fmt.Errorf("the open request, message %d, is neither kept nor in the checkpoint", request.GetNumber())
		}
	}
	// The sizes are another program's, and their sum need not fit 32 bits.
	size := float64(context.GetSettings().GetPrefixTokens())
	for _, message := range sent {
		size += float64(message.GetTokens())
	}
	if size *= Scale(context); size > float64(limit) {
		return fmt.Errorf("%.0f tokens are left, and the limit is %d", size, limit)
	}
	return nil
}

// checkNumbers makes sure that the compaction gives the same context now as when it is loaded from the log.
func checkNumbers(context *transcriptv1.Context, compaction *transcriptv1.Compaction) error {
	previous, seen := context.GetCompaction(), compaction.GetSeenThrough()
	inView, newest := map[int32]*transcriptv1.Message{}, previous.GetSeenThrough()
	for _, message := range context.GetMessages() {
		inView[message.GetNumber()], newest = message, max(newest, message.GetNumber())
	}
	if seen < previous.GetSeenThrough() || seen > newest {
		return fmt.Errorf("seen_through is %d, and the newest message is %d", seen, newest)
	}
	if follows := compaction.GetFollows(); follows != 0 && follows != previous.GetNumber() {
		return fmt.Errorf("it follows compaction %d, and the latest is %d", follows, previous.GetNumber())
	}
	for _, number := range compaction.GetCovered() {
		if inView[number] == nil {
			return fmt.Errorf("message %d is covered, but is not in view", number)
		}
	}
	replacedBefore := map[int32]bool{}
	for _, entry := range previous.GetKept() {
		replacedBefore[entry.GetNumber()] = entry.GetReplacement() != nil
	}
	var last int32
	for _, entry := range compaction.GetKept() {
		number, replacement := entry.GetNumber(), entry.GetReplacement()
		switch {
		case inView[number] == nil || number > seen:
			return fmt.Errorf("message %d is kept, but is not in view up to seen_through", number)
		case number <= last:
			return fmt.Errorf("message %d is kept after message %d", number, last)
		case replacement == nil && replacedBefore[number]:
			return fmt.Errorf("message %d is kept without the replacement that it had", number)
		case replacement == nil:
		case replacement.GetNumber() != number:
			return fmt.Errorf("the replacement for message %d has the number %d", number, replacement.GetNumber())
		default:
			if err := checkWritten(replacement, inView[number].GetRole()); err != nil {
				return fmt.Errorf("the replacement for message %d %w", number, err)
			}
		}
		last = number
	}
	return nil
}

// checkWritten checks a message that the compactor wrote. Its error goes on from the message's name.
func checkWritten(message *transcriptv1.Message, role transcriptv1.Role) error {
	parts := len(message.GetText()) + len(message.GetToolCalls()) + len(message.GetImages()) + len(message.GetReasoning())
	switch {
	case message.GetRole() != role:
		return fmt.Errorf("has %v in place of %v", message.GetRole(), role)
	case message.GetTokens() <= 0:
		return errors.New("has no size")
	case parts == 0 && role != transcriptv1.Role_ROLE_TOOL:
		return errors.New("is empty")
	case slices.ContainsFunc(message.GetImages(), func(image *transcriptv1.Image) bool { return len(image.GetData()) == 0 }):
		return errors.New("has an image without data")
	}
	return nil
}

// openRequests are the prompt that began the turn at work, and the newest that steers it.
// There is none if the context ends with an answer.
func openRequests(context *transcriptv1.Context) []*transcriptv1.UserWords {
	var prompts []*transcriptv1.UserWords
	for _, entry := range context.GetCompaction().GetCheckpoint().GetUserWords() {
		if !entry.GetPinned() && entry.GetQuestion() == "" && !entry.GetAnswered() {
			prompts = append(prompts, entry)
		}
	}
	answered := false
	for _, message := range context.GetMessages() {
		if message.GetOrigin() == transcriptv1.Origin_ORIGIN_PIN || message.GetEnvironment() || message.GetCommand() != "" {
			continue
		}
		if answered = IsAnswer(message); IsPrompt(message) {
			prompts = append(prompts, &transcriptv1.UserWords{Number: message.GetNumber(), Text: message.GetText(), Steers: message.GetSteers()})
		}
	}
	if answered || len(prompts) == 0 {
		return nil
	}
	newest := prompts[len(prompts)-1]
	return slices.DeleteFunc(prompts, func(prompt *transcriptv1.UserWords) bool {
		return prompt != newest && prompt.GetNumber() != newest.GetSteers()
	})
}

// shows reports whether a request is kept, or quoted in the checkpoint.
func shows(context *transcriptv1.Context, request *transcriptv1.UserWords) bool {
	rendered := context.GetCompaction().GetRendered().GetText()
	return strings.Contains(rendered, Head(strings.TrimSpace(request.GetText()), requestStart)) ||
		slices.ContainsFunc(context.GetMessages(), func(message *transcriptv1.Message) bool { return message.GetNumber() == request.GetNumber() }) ||
		slices.ContainsFunc(context.GetCompaction().GetCheckpoint().GetUserWords(), func(entry *transcriptv1.UserWords) bool {
			return entry.GetNumber() == request.GetNumber() && entry.GetText() != "" && strings.Contains(rendered, entry.GetText())
		})
}
