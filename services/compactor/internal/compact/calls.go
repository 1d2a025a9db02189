package compact

import (
	"iter"
	"slices"

	"github.com/longhaul/longhaul/internal/toolargs"
	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// calls ranges over each call and its result.
func calls(messages []*transcriptv1.Message) iter.Seq2[*transcriptv1.ToolCall, *transcriptv1.Message] {
	return func(yield func(*transcriptv1.ToolCall, *transcriptv1.Message) bool) {
		open := map[string]*transcriptv1.ToolCall{}
		for _, message := range messages {
			for _, call := range message.GetToolCalls() {
				open[call.GetId()] = call
			}
			if call := open[message.GetToolCallId()]; call != nil && !yield(call, message) {
				return
			}
		}
	}
}

func argument(call *transcriptv1.ToolCall, name string) string {
	return transcript.Clean(toolargs.Lookup(call.GetArguments(), name))
}

func isResult(message *transcriptv1.Message) bool {
	return message.GetRole() == transcriptv1.Role_ROLE_TOOL
}

func succeeded(result *transcriptv1.Message) bool {
	return result.GetToolStatus() == transcriptv1.ToolStatus_TOOL_STATUS_OK
}

// IsSkill reports whether message holds a skill that the model loaded.
func IsSkill(message *transcriptv1.Message) bool {
	return message.GetToolName() == transcript.ToolSkill && succeeded(message)
}

// IsUsersReply reports whether message holds what the user replied to a question.
func IsUsersReply(message *transcriptv1.Message) bool {
	return message.GetToolName() == transcript.ToolAskUser && succeeded(message)
}

func asksUser(message *transcriptv1.Message) bool {
	return slices.ContainsFunc(message.GetToolCalls(), func(call *transcriptv1.ToolCall) bool { return call.GetName() == transcript.ToolAskUser })
}
