// Package transcript holds the pure functions over a session's log that services share.
package transcript

import (
	"cmp"
	"strings"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// The tools whose calls mean something outside the orchestrator.
const (
	ToolBash          = "bash"
	ToolJob           = "job"
	ToolReadFile      = "read_file"
	ToolWriteFile     = "write_file"
	ToolEditFile      = "edit_file"
	ToolApplyPatch    = "apply_patch"
	ToolListDir       = "list_dir"
	ToolTodo          = "todo"
	ToolHistorySearch = "history_search"
	ToolHistoryRead   = "history_read"
	ToolSkill         = "skill"
	ToolAskUser       = "ask_user"
	ToolDelegate      = "delegate"
	ToolVerdict       = "verdict"
)

// Readable is a message as the history tools search and show it: its uncapped text, then its calls.
func Readable(message *transcriptv1.Message) string {
	text := cmp.Or(message.GetFullText(), message.GetText())
	if len(message.GetToolCalls()) == 0 {
		return text
	}
	var lines []string
	if text != "" {
		lines = append(lines, text)
	}
	for _, call := range message.GetToolCalls() {
		lines = append(lines, call.GetName()+" "+unescapeJSON.Replace(call.GetArguments()))
	}
	return strings.Join(lines, "\n")
}

// Prose is the start of a message's readable text that the user or the model said. A notice has
// none, and nor has a result, unless it is the user's answer to a question.
func Prose(message *transcriptv1.Message) string {
	if IsPrompt(message) || message.GetRole() == transcriptv1.Role_ROLE_ASSISTANT || message.GetToolName() == ToolAskUser {
		return cmp.Or(message.GetFullText(), message.GetText())
	}
	return ""
}

// unescapeJSON lets a word that follows an escaped line end be found as itself.
var unescapeJSON = strings.NewReplacer(`\\`, `\`, `\n`, "\n", `\t`, "\t", `\r`, "\r", `\"`, `"`)

// Clean makes bytes from outside fit for a proto string and for every provider.
func Clean(text string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(text, "\uFFFD"), "\x00", "\uFFFD")
}

// Title names a session by its first prompt, until it is given a better name.
func Title(prompt string) string {
	return Line(prompt, 80)
}

// IsPrompt reports whether the user wrote message, as a prompt or a pin.
func IsPrompt(message *transcriptv1.Message) bool {
	return message.GetRole() == transcriptv1.Role_ROLE_USER && message.GetOrigin() != transcriptv1.Origin_ORIGIN_NOTICE
}

// IsAnswer reports whether message is a reply that calls no tool.
func IsAnswer(message *transcriptv1.Message) bool {
	return message.GetRole() == transcriptv1.Role_ROLE_ASSISTANT && len(message.GetToolCalls()) == 0
}
