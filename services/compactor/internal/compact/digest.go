package compact

import (
	"cmp"
	"fmt"

	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const maxDigestLines = 60

// digest tells of the latest messages in a line each.
func digest(messages []*transcriptv1.Message) []string {
	messages = last(messages, 4*maxDigestLines)
	callOf := map[*transcriptv1.Message]*transcriptv1.ToolCall{}
	for call, result := range calls(messages) {
		callOf[result] = call
	}
	var lines []string
	for _, message := range messages {
		switch call := callOf[message]; {
		case call != nil:
			subject := cmp.Or(argument(call, "command"), argument(call, "path"), call.GetArguments())
			lines = append(lines, fmt.Sprintf("%d. %s %s → %s", message.GetNumber(), transcript.Line(call.GetName(), 64),
				transcript.Line(subject, 120), outcome(message)))
		case message.GetRole() == transcriptv1.Role_ROLE_ASSISTANT && message.GetText() != "":
			lines = append(lines, fmt.Sprintf("%d. You wrote: %s", message.GetNumber(), transcript.Line(message.GetText(), 240)))
		case message.GetOrigin() == transcriptv1.Origin_ORIGIN_NOTICE && !message.GetEnvironment():
			lines = append(lines, fmt.Sprintf("%d. Notice: %s", message.GetNumber(), transcript.Line(message.GetText(), 240)))
		}
	}
	return lines
}

// outcome is the end of a result, where commands say how they went.
func outcome(result *transcriptv1.Message) string {
	end := transcript.Line(transcript.Tail(result.GetText(), 80), 80)
	if !succeeded(result) {
		return "failed: " + end
	}
	return end
}

func last[T comparable](items []T, n int) []T {
	return items[max(len(items)-n, 0):]
}
