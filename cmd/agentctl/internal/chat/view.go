package chat

import (
	"fmt"
	"slices"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"
	"github.com/dustin/go-humanize"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/display"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	liveTailLines = 4
	shownWaiting  = 3
	gaugeCells    = 20
	spinner       = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
)

// View draws, from the top: what goes on, the input, and the status line or a list.
func (s *screen) View() tea.View {
	if s.ended || s.height == 0 {
		return tea.NewView("")
	}
	s.editor.Placeholder = s.placeholder()
	input := strings.Split(s.editor.View(), "\n")
	below := s.menu(min(menuRows, max(s.liveRows()-len(input)-1, 1)))
	if len(below) == 0 {
		below = []string{s.status()}
	}
	above := s.live()
	above = above[min(max(len(above)+len(input)+len(below)-s.liveRows(), 0), len(above)):]

	lines := slices.Concat(above, input, below)
	for i, line := range lines {
		lines[i] = ansi.Truncate(expandTabs(line), s.width, "…")
	}
	view := tea.NewView(strings.Join(lines, "\n"))
	view.ReportFocus = !s.alerter.off
	view.Cursor = s.editor.Cursor()
	view.Cursor.Y += len(above)
	return view
}

func (s *screen) placeholder() string {
	switch {
	case s.search != nil:
		return "Search the history"
	case len(s.question.GetChoices()) > 0:
		return "Answer with a number, or in your own words"
	case s.question != nil:
		return "Type your answer"
	case s.confirmingUndo:
		return "Type y to undo, or n"
	case s.awaitsApproval():
		return "Type y to approve the plan, or say what to change"
	case s.working():
		return "Type to steer"
	case s.planning.on:
		return "Describe what to plan"
	default:
		return "Describe a task, or type / for commands and @ for files"
	}
}

func (s *screen) live() (lines []string) {
	if preview := s.markdown.Preview(s.width); len(preview) > 0 {
		if !s.inText {
			lines = append(lines, "")
		}
		lines = append(lines, preview...)
	}
	lines = append(lines, "")
	if doing := s.doing(); doing != "" {
		frames := []rune(spinner)
		lines = append(lines, accent.Render(string(frames[time.Now().UnixMilli()/tickEvery.Milliseconds()%int64(len(frames))]))+" "+doing)
		for _, child := range s.children.Running {
			lines = append(lines, childLine(display.ChildAtWork(child, 2*s.width), s.width))
		}
		lines = append(lines, tailLines(s.activity.tail, liveTailLines, s.width)...)
		lines = append(append(lines, s.waiting()...), "")
	} else {
		// What is sent while a question is open waits for its answer.
		lines = append(lines, s.waiting()...)
	}
	return lines
}

// doing is empty when it is the user's turn.
func (s *screen) doing() string {
	hint := ""
	if !s.began.IsZero() {
		hint = time.Since(s.began).Round(time.Second).String() + " · "
	}
	hint = "  " + faint.Render(hint+"Esc interrupts")
	room := s.width - 2 - ansi.StringWidth(hint)
	switch progress := s.activity.progress; {
	case s.conn.closed:
		return "Closing the session"
	case s.activity.interrupted:
		return "Interrupting"
	case progress.GetTotalBytes() > 0:
		return clip(progress.GetActivity(), s.width-24) + "  " +
			faint.Render(humanize.Bytes(uint64(max(progress.GetDoneBytes(), 0)))+" of "+humanize.Bytes(uint64(progress.GetTotalBytes())))
	case progress != nil:
		return clip(progress.GetActivity(), s.width-2)
	case !s.conn.opened:
		return "Opening the session"
	case s.question != nil:
		return ""
	case s.activity.call != nil:
		return callLine(s.activity.call, room) + hint
	case s.activity.compaction != nil:
		return "Compacting " + display.Number(s.activity.compaction.GetContextTokens()) + " tokens" + hint
	case s.working():
		return clip(s.task(), room) + hint
	case s.callsInFlight > 0:
		return "Waiting for the orchestrator"
	default:
		return ""
	}
}

// task is the model's own word for what it is doing, if its todo list has one.
func (s *screen) task() string {
	for i, todo := range s.todos {
		if todo.GetStatus() == transcriptv1.TodoStatus_TODO_STATUS_ACTIVE {
			return fmt.Sprintf("%s (%d of %d)", todo.GetText(), i+1, len(s.todos))
		}
	}
	return "Working"
}

// waiting lists what the user has sent that has not taken effect.
func (s *screen) waiting() (lines []string) {
	var texts []string
	for i, request := range s.pending {
		if i > 0 || !request.isCompact || s.activity.compaction == nil {
			texts = append(texts, request.label)
		}
	}
	for _, text := range append(texts, s.queued...) {
		lines = append(lines, faint.Render(clip("  ↳ "+text, s.width)))
	}
	return shorten(lines, shownWaiting)
}

func (s *screen) status() string {
	switch {
	case s.search != nil:
		return faint.Render("  nothing in the history matches · Esc goes back")
	case s.mayLeave() && !s.leaving:
		return caution.Render("  Ctrl-C again to leave")
	case s.session == nil:
		return " "
	}
	cost := display.Cost(s.totals)
	if s.totals.GetRequests() > 0 && s.totals.GetUnpricedRequests() == s.totals.GetRequests() {
		cost = "no price"
	}
	facts := " · " + cost + " · " + display.Percent(s.totals.GetCachedTokens(), s.totals.GetInputTokens()) + " cached  "
	mode := ""
	if s.planning.on {
		mode = "plan · "
	}
	size := " " + thousands(s.tokens) + "/" + thousands(s.budget.GetWindow())
	const leastName, leastCells = 8, 5
	if s.width-3-ansi.StringWidth(mode+facts+size) < leastName+leastCells {
		facts = " · " + cost + "  "
	}
	// The gauge and the model's name share what is left.
	room := s.width - 3 - ansi.StringWidth(mode+facts+size)
	name := clip(s.model.GetName(), max(room-gaugeCells/2, leastName))
	cells := min(max(room-ansi.StringWidth(name), leastCells), gaugeCells)
	return "  " + caution.Render(mode) + faint.Render(name+facts) + gauge(s.tokens, s.budget, cells) + faint.Render(size)
}

// gauge shows how full the window is, with a bar where it is compacted.
func gauge(tokens int32, budget *transcriptv1.Budget, cells int) string {
	window := int64(max(budget.GetWindow(), 1))
	cell := func(tokens int32) int {
		return int(min((int64(tokens)*int64(cells-1)+window/2)/window, int64(cells-1)))
	}
	filled, threshold := cell(tokens), cell(budget.GetThreshold())
	style := good
	if tokens >= budget.GetStart() {
		style = caution
	}
	part := func(from, to int) string {
		full := min(max(filled, from), to) - from
		return style.Render(strings.Repeat("█", full)) + faint.Render(strings.Repeat("░", to-from-full))
	}
	return part(0, threshold) + marked.Render("┃") + part(threshold, cells-1)
}

func thousands(n int32) string {
	switch {
	case n >= 999_500:
		return fmt.Sprintf("%.1fM", float64(n)/1e6)
	case n >= 9_950:
		return fmt.Sprintf("%.0fk", float64(n)/1e3)
	default:
		return fmt.Sprintf("%.1fk", float64(n)/1e3)
	}
}
