package chat

import (
	"fmt"
	"math"
	"strings"

	"charm.land/bubbles/v2/textarea"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/display"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/plain"
)

// A paste beyond either of these is folded into a label.
const (
	foldLines = 10
	foldBytes = 2000
)

// editor is the input, with its history.
type editor struct {
	textarea.Model
	history *history
	// back is how far the user has gone into the history, and draft what they had typed before.
	back  int
	draft string
	// folded holds each paste's label and then its text.
	folded []string
}

func newEditor(history *history) *editor {
	area := textarea.New()
	area.ShowLineNumbers, area.DynamicHeight = false, true
	area.MaxWidth, area.MaxContentHeight = 0, math.MaxInt32
	area.SetVirtualCursor(false)
	style := textarea.StyleState{Prompt: accent.Bold(true), Placeholder: faint, Selection: normal.Reverse(true)}
	area.SetStyles(textarea.Styles{Focused: style, Blurred: style, Cursor: textarea.CursorStyle{Blink: true}})
	area.SetPromptFunc(2, func(line textarea.PromptInfo) string {
		if line.LineNumber == 0 {
			return "› "
		}
		return "  "
	})
	area.KeyMap.InsertNewline.SetKeys("ctrl+j", "shift+enter", "alt+enter")
	// The terminal does the pasting. This key would run a clipboard program.
	area.KeyMap.Paste.Unbind()
	area.Focus()
	return &editor{Model: area, history: history}
}

// paste also folds a text with tabs, which the text area would turn into spaces.
func (e *editor) paste(text string) {
	text = plain.Text(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimPrefix(text, "\ufeff")))
	if lines := strings.Count(strings.TrimSuffix(text, "\n"), "\n") + 1; lines > foldLines || len(text) > foldBytes || strings.Contains(text, "\t") {
		label := fmt.Sprintf("[paste %d: %s]", len(e.folded)/2+1, display.Count(lines, "line"))
		e.folded, text = append(e.folded, label, text), label
	}
	e.InsertString(text)
}

// text is the input with its pastes unfolded.
func (e *editor) text() string {
	return strings.NewReplacer(e.folded...).Replace(e.Value())
}

func (e *editor) set(text string) {
	e.Reset()
	e.folded = nil
	e.paste(text)
}

func (e *editor) atTop() bool { return e.Line() == 0 && e.LineInfo().RowOffset == 0 }

func (e *editor) atBottom() bool {
	return e.Line() == e.LineCount()-1 && e.LineInfo().RowOffset >= e.LineInfo().Height-1
}

// browse goes some entries further back in the history.
func (e *editor) browse(steps int) {
	entries := e.history.entries
	if e.back+steps < 0 || e.back+steps > len(entries) {
		return
	}
	if e.back == 0 {
		e.draft = e.text()
	}
	if e.back += steps; e.back == 0 {
		e.set(e.draft)
	} else {
		e.set(entries[len(entries)-e.back])
	}
}
