package chatlog

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"

	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// author is who the file says wrote a message with the user's role. The checkpoint keeps the
// user's words verbatim, so text that may be either's becomes a notice: neither obeyed nor lost.
type author int

const (
	byEither author = iota
	byUser
	byAgent
)

func authorOf(markedAsAdded, markedAsTyped bool) author {
	switch {
	case markedAsAdded:
		return byAgent
	case markedAsTyped:
		return byUser
	}
	return byEither
}

// steerStart is how Claude Code passes on what the user typed while it worked.
const steerStart = "The user sent a new message while you were working:\n"

const reminderStart, reminderEnd = "\n<system-reminder>", "</system-reminder>"

var (
	steer        = regexp.MustCompile(`(?s)^(?:<system-reminder>\s*)?` + steerStart + `(.*)\n\n(?:IMPORTANT: After|This is how)`)
	slashCommand = regexp.MustCompile(`(?s)^<command-message>.*?<command-name>(.*?)</command-name>(?:\s*<command-args>(.*)</command-args>)?`)
	namedFolder  = regexp.MustCompile(`(?:<cwd>\s*|[wW]orking directory: )((?:/|[A-Z]:\\)[^<\r\n]*)`)
	// imageLabel is the part that Codex puts before an image.
	imageLabel = regexp.MustCompile(`^<image name=[^<>\n]*>$`)
)

func startsWith(text string, starts []string) bool {
	return slices.ContainsFunc(starts, func(start string) bool { return strings.HasPrefix(text, start) })
}

// user adds a message with the user's role.
func (im *importer) user(all blocks, by author) {
	var words content
	flush := func() {
		if message := im.message(words, true); !isEmpty(message) {
			if by == byAgent {
				message.Origin = transcriptv1.Origin_ORIGIN_NOTICE
			}
			im.add(message)
		}
		words = nil
	}
	for i, block := range all {
		switch part := block.part(); {
		case block.Type == "tool_result":
			im.toolResult(block.ToolUseID, statusOf(block.IsError), block.output())
		case part.Type != "text":
			words = append(words, part)
		case i+1 < len(all) && all[i+1].Type == "input_image" && imageLabel.MatchString(part.Text):
			im.notice(part.Text)
		case i > 0 && all[i-1].Type == "input_image" && part.Text == "</image>":
		case by != byUser:
			if part.Text = im.usersWords(part.Text); part.Text != "" {
				words = append(words, part)
			}
		default:
			// Beside what was typed, an editor adds the open file or the selection as a part of its own.
			if added, rest := im.dialect.cutElements(part.Text); len(all) > 1 && added != "" && rest == "" {
				im.notice(added)
			} else {
				words = append(words, part)
			}
		}
		if im.afterCommand {
			flush() // The command goes before the text that it stands for.
		}
	}
	flush()
}

// output is what a result holds.
func (b block) output() (output blocks) {
	if json.Unmarshal(b.Content, &output) != nil && len(b.Content) > 0 {
		return textBlocks(string(b.Content))
	}
	return output
}

// usersWords guesses what is left of a text without the agent's additions. It leaves out only a text that is all setup.
func (im *importer) usersWords(text string) string {
	d, rest := im.dialect, strings.TrimLeft(text, " \t\r\n")
	if typed := steer.FindStringSubmatch(rest); typed != nil && d.claudeMarkup {
		return typed[1]
	}
	if _, ok := leading(rest, d.setup); ok {
		im.findFolder(rest)
		if d.onlySetup(rest) && !strings.Contains(rest, steerStart) {
			im.mended[setupLeftOut]++
			return ""
		}
	}
	if added, after := d.cutElements(rest); added != "" {
		im.notice(added)
		text, rest = after, strings.TrimLeft(after, " \t")
	}
	switch command := slashCommand.FindStringSubmatch(rest); {
	case rest == "":
		return ""
	case command != nil && d.claudeMarkup:
		im.afterCommand = true
		return strings.TrimSpace(command[1] + " " + command[2])
	case startsWith(rest, d.summaryStarts):
		im.summary(rest)
		return ""
	case startsWith(rest, d.noticeStarts) || im.afterCommand:
		im.afterCommand = false
		im.notice(rest)
		return ""
	}
	if at := strings.Index(text, reminderStart); at >= 0 && im.endsInReminder(text) {
		im.notice(text[at+1:])
		return strings.TrimSuffix(text[:at], "\n")
	}
	return text
}

func (im *importer) endsInReminder(text string) bool {
	return im.dialect.claudeMarkup && strings.HasSuffix(strings.TrimSpace(text), reminderEnd)
}

const setupLeftOut = "system prompts, reminders and instruction files, left out"

// system leaves out what the other agent told its model, but for the folder and the user's steers in it.
func (im *importer) system(all blocks) {
	for _, block := range all {
		if typed := steer.FindStringSubmatch(block.Text); typed != nil && im.dialect.claudeMarkup {
			im.prompt(typed[1])
			continue
		}
		im.findFolder(block.Text)
		im.mended[setupLeftOut]++
	}
}

func (im *importer) findFolder(setup string) {
	if im.started != "" {
		return
	}
	if folder := namedFolder.FindStringSubmatch(setup); folder != nil {
		im.workIn(strings.TrimSpace(folder[1]))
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

// toolResult takes off the reminders that Claude Code appends. A steer among them is only a notice, since the tool could have printed it.
func (im *importer) toolResult(id string, status transcriptv1.ToolStatus, output blocks) {
	body := im.message(output.parts(), true)
	var steers []string
	for im.endsInReminder(body.GetText()) {
		at := strings.LastIndex(body.GetText(), reminderStart)
		if at < 0 {
			break
		}
		if reminder := body.GetText()[at+1:]; strings.Contains(reminder, steerStart) {
			steers = append(steers, reminder)
		} else {
			im.mended[setupLeftOut]++
		}
		body.Text = strings.TrimSuffix(body.GetText()[:at], "\n")
	}
	im.result(id, status, body)
	for _, reminder := range slices.Backward(steers) {
		im.mended["messages inside a tool's result, kept as notices"]++
		im.notice("A tool's result ended with this, which the user or the tool may have written:\n\n" + reminder)
	}
}
