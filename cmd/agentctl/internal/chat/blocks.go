package chat

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"charm.land/lipgloss/v2"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/attachment"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/display"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/plain"
	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// How many lines are shown of each. The log has the rest.
const (
	promptLines  = 20
	outputLines  = 3
	editLines    = 40
	commandLines = 40
)

func (p *page) showPrompt(message *transcriptv1.Message) {
	if message.GetEnvironment() {
		return
	}
	text, files := attachment.Split(message.GetText())
	switch origin := message.GetOrigin(); {
	case message.GetCommand() != "":
		p.showCommand(message)
		return
	case message.GetPlan():
		p.add(textBlock, p.paragraph("◆ ", marked, "plan approved; it stays in view through every compaction")...)
	case origin == transcriptv1.Origin_ORIGIN_NOTICE:
		p.note(clip("to the model: "+text, p.width))
	case origin == transcriptv1.Origin_ORIGIN_PIN:
		p.add(textBlock, shorten(p.paragraph("◆ ", marked, "pinned: "+text), promptLines)...)
	default:
		p.add(textBlock, shorten(p.paragraph("› ", accent.Bold(true), text), promptLines)...)
	}
	for _, image := range message.GetImages() {
		files = append(files, image.GetName())
	}
	for _, name := range files {
		p.attach(faint.Render(clip("  + "+name, p.width)))
	}
}

func shorten(lines []string, most int) []string {
	if len(lines) <= most+1 {
		return lines
	}
	return append(lines[:most], faint.Render("  … "+display.Count(len(lines)-most, "more line")))
}

// showCommand shows more of the user's own command than of the model's, as they ran it to see that.
func (p *page) showCommand(notice *transcriptv1.Message) {
	output := transcript.CommandOutput(notice.GetCommand(), notice.GetText())
	p.latestOutput = notice
	mark, ok := markOf(notice)
	p.add(textBlock, mark+" "+strong.Render(clip("!"+notice.GetCommand(), p.width-2)))
	if strings.Count(output, "\n") > commandLines && !p.raw {
		p.attach(faint.Render("  … Ctrl-O opens it whole"))
	}
	if ok {
		p.attach(tailLines(output, commandLines, p.width)...)
	} else {
		p.attach(failureLines(output, commandLines, p.width)...)
	}
}

func markOf(result *transcriptv1.Message) (mark string, ok bool) {
	switch result.GetToolStatus() {
	case transcriptv1.ToolStatus_TOOL_STATUS_ERROR:
		return bad.Render("✗"), false
	case transcriptv1.ToolStatus_TOOL_STATUS_INTERRUPTED:
		return caution.Render("!"), false
	}
	return good.Render("✓"), true
}

func (p *page) showResult(call *transcriptv1.ToolCall, result *transcriptv1.Message) {
	mark, ok := markOf(result)
	if ok && call.GetName() == transcript.ToolAskUser {
		p.showPrompt(result)
		return
	}
	p.add(callBlock, mark+" "+callLine(call, p.width-2))
	if call.GetName() != transcript.ToolTodo {
		p.latestOutput = result
	}
	switch {
	case result.GetChild() != nil:
		if p.attach(childLine(display.Child(result.GetChild()), p.width)); !ok {
			p.attach(tailLines(result.GetChild().GetOutcomeReason(), outputLines, p.width)...)
		}
	case result.GetDiff() != "":
		diff := result.GetDiff()
		// The call has named the file.
		diff = diff[strings.Index(diff, "\n@@")+1:]
		p.attach(shorten(diffLines("  ", diff), editLines)...)
	case result.GetToolStatus() == transcriptv1.ToolStatus_TOOL_STATUS_ERROR:
		p.attach(failureLines(result.GetText(), outputLines, p.width)...)
	case !ok || call.GetName() == transcript.ToolBash || call.GetName() == transcript.ToolJob:
		p.attach(tailLines(result.GetText(), outputLines, p.width)...)
	case call.GetName() == transcript.ToolTodo:
		// The orchestrator has accepted these arguments.
		todos, _ := transcript.ParseTodos(call.GetArguments())
		p.attach(todoLines(todos, p.width)...)
	}
}

func callLine(call *transcriptv1.ToolCall, width int) string {
	name, subject, _ := strings.Cut(clip(display.Call(call, 4*max(width, 1)), width), " ")
	return strong.Render(name) + " " + subject
}

func childLine(text string, width int) string { return faint.Render(clip("  └ "+text, width)) }

// tailLines are the last lines of some output that are not blank.
func tailLines(output string, most, width int) (lines []string) {
	output = strings.ReplaceAll(transcript.Tail(output, 4*tailBytes), "\r", "\n")
	for _, line := range slices.Backward(strings.Split(plain.Text(output), "\n")) {
		if len(lines) < most && strings.TrimSpace(line) != "" {
			lines = slices.Insert(lines, 0, faint.Render(clip("  │ "+line, width)))
		}
	}
	return lines
}

var diffStyles = map[display.DiffKind]lipgloss.Style{
	display.DiffHeader: strong, display.DiffHunk: faint, display.DiffContext: normal, display.DiffAdded: good, display.DiffRemoved: bad,
}

func diffLines(margin, diff string) (lines []string) {
	for _, line := range display.DiffLines(plain.Text(diff)) {
		lines = append(lines, margin+diffStyles[line.Kind].Render(line.Text))
	}
	return lines
}

func todoLines(todos []*transcriptv1.Todo, width int) (lines []string) {
	for _, todo := range todos {
		mark, style := "○", normal
		switch todo.GetStatus() {
		case transcriptv1.TodoStatus_TODO_STATUS_DONE:
			mark, style = "✓", faint
		case transcriptv1.TodoStatus_TODO_STATUS_ACTIVE:
			mark, style = "●", accent
		}
		lines = append(lines, style.Render(clip("  "+mark+" "+todo.GetText(), width)))
	}
	return lines
}

func (p *page) showQuestion(question *orchestratorv1.Question) {
	p.add(textBlock, p.paragraph("? ", caution.Bold(true), question.GetText())...)
	for i, choice := range question.GetChoices() {
		p.attach(p.paragraph(fmt.Sprintf("  %d. ", i+1), normal, choice)...)
	}
}

// chosen is the choice that an answer names by its number, or else the answer.
func chosen(choices []string, answer string) string {
	answer = strings.TrimSpace(answer)
	if n, err := strconv.Atoi(answer); err == nil && 1 <= n && n <= len(choices) && !slices.Contains(choices, answer) {
		return choices[n-1]
	}
	return answer
}
