package compact

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	introduction = "This checkpoint stands for earlier messages, which were set aside to make room. " +
		"history_search finds anything in them, and history_read opens one by its number. " +
		"Carry on from the messages that follow, and do not redo finished work."
	aboutMessages = "Rules and preferences hold until the user withdraws them, and a later message overrules an earlier one. " +
		"An approval covers only what it answered."
	aboutSummary = "Steps that follow it are newer. Where they differ from it, they are right."
)

// What the fixed text takes: that of a checkpoint, that around its summary, and one more heading.
const frameTokens, summaryFrameTokens, headingTokens = 160, 36, 8

// render writes the checkpoint as the model reads it.
func (l *layout) render(stored *transcriptv1.Checkpoint, summary string, unlistedChanges int) string {
	var text strings.Builder
	text.WriteString(introduction)
	section := func(heading string, lines ...string) {
		if body := strings.Join(lines, "\n"); body != "" {
			text.WriteString("\n\n# " + heading + "\n" + body)
		}
	}
	section("The user's messages, word for word\n"+aboutMessages, l.messageLines(stored)...)
	heading := "Summary of the work"
	if through := stored.GetSummaryThrough(); through > 0 {
		heading += fmt.Sprintf(" up to message %d", through)
	}
	section(heading+"\n"+aboutSummary, notTheUsers(summary))
	section("Latest steps, by message number", shownLines(l.digest)...)
	section("Files changed", listed(l.changedFiles, unlistedChanges)...)
	section("Files read", shownLines(newestFirst(l.readFiles))...)
	section("The user's check", shownLines([]*item{l.check})...)
	section("Jobs that were running", listed(newestFirst(l.jobs), 0)...)
	section("Sub-agents", listed(newestFirst(l.children), 0)...)
	section("Todo list", listed(newestFirst(l.todos), 0)...)
	var skills []string
	for i, skill := range l.skills {
		if skill.shown {
			skills = append(skills, skillBlock(stored.GetSkills()[i].GetName(), notTheUsers(skill.shownText())))
		}
	}
	section("Loaded skills", skills...)
	section("Environment", shownLines([]*item{l.environment})...)
	return text.String()
}

// messageLines puts each quote before the message that answered it.
func (l *layout) messageLines(stored *transcriptv1.Checkpoint) (lines []string) {
	quotes := stored.GetQuotes()
	quoteUpTo := func(number int32) {
		for ; len(quotes) > 0 && quotes[0].GetAnsweredBy() <= number; quotes = quotes[1:] {
			lines = append(lines, quoteBlock(quotes[0].GetNumber(), quotes[0].GetAnsweredBy(), notTheUsers(quotes[0].GetText())))
		}
	}
	for _, entry := range stored.GetUserWords() {
		quoteUpTo(entry.GetNumber())
		lines = append(lines, messageBlock(entry.GetNumber(), l.label(userMessage{UserWords: entry}), entry.GetText()))
	}
	quoteUpTo(whole)

	if omitted := int(stored.GetOmittedUserMessages()); omitted > 0 {
		line := fmt.Sprintf("(%d more are in the history", omitted)
		switch numbers := shownLines(l.numbers); len(numbers) {
		case 0:
		case omitted:
			line += ":" + strings.Join(numbers, ",")
		default:
			line += ", among them" + strings.Join(numbers, ",")
		}
		lines = append(lines, line+".)")
	}
	return lines
}

// label says where a message stands. It must stay true while later turns come and go, and
// it cannot know whether a message was a task or a rule, so it calls none finished.
func (l *layout) label(message userMessage) string {
	switch {
	case message.GetPlan():
		return "the approved plan, which holds until it is carried out or changed"
	case message.GetPinned():
		return "pinned, always applies"
	case message.GetQuestion() != "":
		return "reply to your question: " + message.GetQuestion()
	case message.GetSteers() > 0:
		return fmt.Sprintf("sent while you worked on message %d", message.GetSteers())
	case message.GetAnswered():
		return "earlier turn"
	case message.GetNumber() == l.key.turn:
		return "in progress at this checkpoint"
	}
	return "no final answer at this checkpoint"
}

const messageTag = "<message number="

func messageBlock(number int32, label, text string) string {
	return fmt.Sprintf("%s\"%d\" state=%q>\n%s\n</message>", messageTag, number, label, text)
}

// notTheUsers keeps a model's or a tool's text from passing for a message of the user's.
func notTheUsers(text string) string {
	return strings.ReplaceAll(text, messageTag, "&lt;"+messageTag[1:])
}

func quoteBlock(number, answeredBy int32, text string) string {
	return fmt.Sprintf("<you_wrote number=\"%d\" answered_by=\"%d\">\n%s\n</you_wrote>", number, answeredBy, text)
}

// endOf is the end of a reply, where its question is.
func endOf(text string) string {
	if len(text) <= quoteEnd {
		return text
	}
	const mark = "…"
	return mark + transcript.Tail(text, quoteEnd-len(mark))
}

func skillBlock(name, text string) string {
	return fmt.Sprintf("<skill name=%q>\n%s\n</skill>", name, text)
}

func shownLines(items []*item) (lines []string) {
	for _, it := range items {
		if it.shown {
			lines = append(lines, notTheUsers(it.shownText()))
		}
	}
	return lines
}

// listed shows items that are given newest first, and counts those that are not shown.
func listed(items []*item, unlisted int) []string {
	lines := shownLines(newestFirst(items))
	if more := unlisted + len(items) - len(lines); more > 0 {
		lines = append(lines, fmt.Sprintf("(%d more are not shown.)", more))
	}
	return lines
}

// fileLine quotes a path that would not stay on its line.
func fileLine(file *transcriptv1.FileUse) string {
	line := file.GetPath()
	if !strconv.CanBackquote(line) {
		line = strconv.Quote(line)
	}
	if file.GetAccess() == fileDeleted {
		line += " (deleted)"
	}
	return line
}

func todoLine(todo *transcriptv1.Todo) string {
	status := strings.ToLower(strings.TrimPrefix(todo.GetStatus().String(), "TODO_STATUS_"))
	return "- [" + status + "] " + strings.Join(strings.Fields(todo.GetText()), " ")
}

func jobLine(job *transcriptv1.Job) string {
	return fmt.Sprintf("- job %d: %s", job.GetId(), transcript.Line(job.GetCommand(), 200))
}

func childLine(child *transcriptv1.Child) string {
	state := "did not finish"
	if child.GetOutcome() == transcriptv1.Outcome_OUTCOME_DONE {
		state = "done"
	}
	return fmt.Sprintf("- session %s, %s, reported in message %d: %s", child.GetSessionId(), state, child.GetResult(), child.GetTask())
}

// checkText starts with the verdict and ends with the output's end, which both outlast a cut.
func checkText(check *transcriptv1.Check) string {
	if check == nil {
		return ""
	}
	verdict := fmt.Sprintf("when it last ran, after message %d: %s", check.GetAfterRecord(), transcript.Line(check.GetCommand(), 300))
	if check.GetPassed() {
		return "It passed " + verdict
	}
	return strings.TrimSpace("It failed " + verdict + "\n" + check.GetOutput())
}
