package chatlog

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// Agents put text of their own into the user's messages. The checkpoint keeps the user's
// words verbatim, so the two are told apart, by how such text begins.
var (
	// setupTags enclose what describes the other agent or its machine. It is left out.
	setupTags = []string{
		"system-reminder", "local-command-caveat", "environment_context", "user_instructions", "turn_aborted", "recommended_plugins", "ide_opened_file",
	}
	// contextTags enclose what the work may rest on. It is kept as a notice.
	contextTags = []string{
		"local-command-stdout", "local-command-stderr", "bash-input", "bash-stdout", "bash-stderr", "task-notification", "teammate-message", "ide_selection",
		"user-prompt-submit-hook", "user_shell_command", "user_action", "subagent_notification", "hook_prompt", "skill", "file name", "image name",
	}
	// summaryStarts and noticeStarts begin a text that is the agent's to its end.
	summaryStarts = []string{
		"This session is being continued from a previous conversation", "Another language model started to solve this problem",
		"The conversation history before this point was compacted", "The following is a summary of a branch",
	}
	noticeStarts = []string{
		"[Request interrupted by user", "Base directory for this skill:", "Stop hook feedback:", "<command-name>",
	}

	openingTag   = regexp.MustCompile(`^<([\w-]+)( \w+)?[^<>\n]*>`)
	slashCommand = regexp.MustCompile(`(?s)^<command-message>.*?<command-name>(.*?)</command-name>(?:\s*<command-args>(.*)</command-args>)?`)
	namedFolder  = regexp.MustCompile(`(?:<cwd>\s*|[wW]orking directory: )((?:/|[A-Z]:\\)[^<\r\n]*)`)
	// steer is how Claude Code passes on what the user typed while it worked.
	steer = regexp.MustCompile(`(?s)^(?:<system-reminder>\s*)?The user sent a new message while you were working:\n(.*)\n\n(?:IMPORTANT: After|This is how)`)
)

func startsWith(text string, starts []string) bool {
	return slices.ContainsFunc(starts, func(start string) bool { return strings.HasPrefix(text, start) })
}

// user adds a message with the user's role. If the file says that the user did not type it, all of it is a notice.
func (im *importer) user(all blocks, typed bool) {
	// Chat Completions has no images in results, so pi sends them as the user's.
	if len(all) > 0 && all[0].Text == "Attached image(s) from tool result:" {
		typed = false
	}
	var words content
	flush := func() {
		if message := im.message(words, true); !isEmpty(message) {
			if !typed {
				message.Origin = transcriptv1.Origin_ORIGIN_NOTICE
			}
			im.add(message)
		}
		words = nil
	}
	for _, block := range all {
		switch part := block.part(); {
		case block.Type == "tool_result":
			var output blocks
			if json.Unmarshal(block.Content, &output) != nil && len(block.Content) > 0 {
				output = textBlocks(string(block.Content))
			}
			im.toolResult(block.ToolUseID, statusOf(block.IsError), output)
		case part.Type != "text":
			words = append(words, part)
		default:
			if part.Text = im.usersWords(part.Text); part.Text != "" {
				words = append(words, part)
			}
		}
		if im.afterCommand {
			flush() // The command goes before the text that it stands for.
		}
	}
	flush()
}

// usersWords gives what is left of a text without the agent's additions, of which it adds some as notices.
func (im *importer) usersWords(text string) string {
	for {
		rest := strings.TrimLeft(text, " \t\r\n")
		name, length := leadingElement(rest)
		switch command := slashCommand.FindStringSubmatch(rest); {
		case rest == "" || rest == "</image>":
			return ""
		case slices.Contains(setupTags, name):
			im.system(textBlocks(rest[:length]))
		case slices.Contains(contextTags, name):
			im.notice(rest[:length])
		case steer.MatchString(rest):
			return steer.FindStringSubmatch(rest)[1]
		case command != nil:
			im.afterCommand = true
			return strings.TrimSpace(command[1] + " " + command[2])
		case startsWith(rest, summaryStarts):
			im.summary(rest)
			return ""
		case startsWith(rest, noticeStarts) || im.afterCommand:
			im.afterCommand = false
			im.notice(rest)
			return ""
		default:
			return im.withoutReminders(text)
		}
		text = strings.TrimLeft(rest[length:], "\r\n")
	}
}

// leadingElement gives the name and the length of the element with which a text begins, if it is closed.
func leadingElement(text string) (name string, length int) {
	const agentsEnd = "</INSTRUCTIONS>"
	if strings.HasPrefix(text, "# AGENTS.md instructions") {
		if at := strings.Index(text, agentsEnd); at >= 0 {
			return "user_instructions", at + len(agentsEnd)
		}
	}
	tag := openingTag.FindStringSubmatch(text)
	if tag == nil {
		return "", 0
	}
	// Users write <file> and <image> too, so these count only with their attribute.
	if name = tag[1]; slices.Contains(contextTags, name+tag[2]) {
		name += tag[2]
	}
	closing := "</" + tag[1] + ">"
	if at := strings.Index(text, closing); at >= 0 {
		return name, at + len(closing)
	}
	if name == "image name" && text == tag[0] { // Codex closes it in a later part, after the image.
		return name, len(text)
	}
	return "", 0
}

// withoutReminders takes off those that Claude Code appends to a prompt or a result.
func (im *importer) withoutReminders(text string) string {
	for strings.HasSuffix(strings.TrimSpace(text), "</system-reminder>") {
		at := strings.LastIndex(text, "\n<system-reminder>")
		if at < 0 {
			break
		}
		im.mended[setupLeftOut]++
		text = strings.TrimSuffix(text[:at], "\n")
	}
	return text
}

const setupLeftOut = "system prompts, reminders and instruction files, left out"

// system leaves out what the other agent told its model, but for the folder and the user's steers in it.
func (im *importer) system(all blocks) {
	for _, block := range all {
		if typed := steer.FindStringSubmatch(block.Text); typed != nil {
			im.prompt(typed[1])
			continue
		}
		if folder := namedFolder.FindStringSubmatch(block.Text); folder != nil && im.started == "" {
			im.workIn(strings.TrimSpace(folder[1]))
		}
		im.mended[setupLeftOut]++
	}
}

func (im *importer) prompt(text string) {
	im.add(im.message(textBlocks(text).parts(), false))
}

func (im *importer) notice(text string) {
	im.add(transcript.Notice(transcript.Clean(text)))
}

func (im *importer) summary(text string) {
	if text != "" {
		im.mended["summaries, kept as notices"]++
		im.notice("A summary that was written at this point:\n\n" + text)
	}
}

func (im *importer) toolResult(id string, status transcriptv1.ToolStatus, output blocks) {
	body := im.message(output.parts(), true)
	body.Text = im.withoutReminders(body.GetText())
	im.result(id, status, body)
	// In Claude Code, a user who refuses a call may say what to do instead.
	if status == failed && strings.HasPrefix(body.GetText(), "The user doesn't want to") {
		if _, words, ok := strings.Cut(body.GetText(), "the user said:\n"); ok {
			im.prompt(words)
		}
	}
}
