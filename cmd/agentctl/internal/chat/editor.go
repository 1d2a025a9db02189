package chat

import (
	"fmt"
	"math"
	"strings"
	"unicode"

	"charm.land/bubbles/v2/textarea"
	tea "charm.land/bubbletea/v2"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/display"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/mention"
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
// It returns the text as the input has it, unless that is one short line, which might as well have been typed.
func (e *editor) paste(text string) (material string) {
	text = plain.Text(strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(strings.TrimPrefix(text, "\ufeff")))
	lines := strings.Count(strings.TrimSuffix(text, "\n"), "\n") + 1
	if lines > 1 {
		material = text
	}
	if lines > foldLines || len(text) > foldBytes || strings.Contains(text, "\t") {
		label := fmt.Sprintf("[paste %d: %s]", len(e.folded)/2+1, display.Count(lines, "line"))
		e.folded, material, text = append(e.folded, label, text), text, label
	}
	e.InsertString(text)
	return material
}

// aroundCursor splits the cursor's line.
func (e *editor) aroundCursor() (before, after string) {
	line := []rune(strings.Split(e.Value(), "\n")[e.Line()])
	column := min(e.Column(), len(line))
	return string(line[:column]), string(line[column:])
}

// complete puts a choice in the place of the mention at the cursor. Inside a folder's, the typing goes on.
func (e *editor) complete(word string, picked choice) {
	_, after := e.aroundCursor()
	rest := after[:strings.IndexFunc(after+" ", func(r rune) bool { return unicode.IsSpace(r) || r == '"' })]
	if strings.HasPrefix(word, `"`) && strings.HasPrefix(after[len(rest):], `"`) {
		rest += `"`
	} else {
		rest = strings.TrimRight(rest, mention.Punctuation)
	}
	e.repeat(tea.KeyDelete, rest)
	e.repeat(tea.KeyBackspace, "@"+word)
	e.InsertString(picked.text)
	switch after = after[len(rest):]; {
	case picked.unfinished && strings.HasSuffix(picked.text, `"`):
		e.repeat(tea.KeyLeft, `"`)
	case picked.unfinished:
	case strings.HasPrefix(after, " "):
		e.repeat(tea.KeyRight, " ")
	case after == "":
		e.InsertString(" ")
	}
}

// repeat presses a key once for each character of a text. The text area has no other way to delete.
func (e *editor) repeat(code rune, text string) {
	for range text {
		e.Model, _ = e.Update(tea.KeyPressMsg{Code: code})
	}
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
