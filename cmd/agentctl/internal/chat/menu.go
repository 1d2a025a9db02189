package chat

import (
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/mention"
)

const (
	menuRows = 6
	// maxChoices is how many paths or entries of the history are offered for each kind of match.
	maxChoices = 50
)

// choice is an entry of the list under the input. Choosing it enters its text.
type choice struct {
	text, label, detail string
	// unfinished is set if the text needs more before it can be entered.
	unfinished bool
}

// mention gives what stands between an @ and the cursor. A shell command has no mentions.
func (s *screen) mention() (word string, ok bool) {
	typed := s.editor.Value()
	if _, isShell := shellCommand(typed); isShell || s.search != nil || !strings.Contains(typed, "@") {
		return "", false
	}
	before, _ := s.editor.aroundCursor()
	return mention.Unfinished(before)
}

// choices are the entries of the history, paths, commands, models or sessions that match what has been typed.
func (s *screen) choices() (found []choice) {
	typed := s.editor.Value()
	word, inMention := s.mention()
	name, filter, isCommand := splitCommand(typed)
	switch {
	case s.search != nil:
		return s.search.choices(typed)
	case s.editor.back > 0 || s.menuClosed:
		return nil
	case inMention:
		return s.paths.choices(word)
	case !isCommand:
		return nil
	case typed == "/"+name:
		for _, known := range s.commands() {
			if offer := (choice{"/" + known.name, known.usage(), known.summary, known.needsArgument()}); known.name == name {
				found = slices.Insert(found, 0, offer)
			} else if strings.HasPrefix(known.name, name) {
				found = append(found, offer)
			}
		}
		return found
	}
	for _, offer := range s.offered {
		if offer.text == typed {
			found = slices.Insert(found, 0, offer)
		} else if argument, ok := strings.CutPrefix(offer.text, "/"+name+" "); ok &&
			strings.Contains(strings.ToLower(argument+" "+offer.label), strings.ToLower(filter)) {
			found = append(found, offer)
		}
	}
	return found
}

func (s *screen) menu(rows int) (lines []string) {
	choices := s.choices()
	column, widest := 0, s.width-4
	if slices.ContainsFunc(choices, func(choice choice) bool { return choice.detail != "" }) {
		widest = s.width * 3 / 5
	}
	for _, choice := range choices {
		column = max(column, ansi.StringWidth(clip(choice.label, widest)))
	}
	first := max(s.selected-rows+1, 0)
	for i := first; i < min(len(choices), first+rows); i++ {
		mark, style := "  ", normal
		if i == s.selected {
			mark, style = "▸ ", accent
		}
		label := clip(choices[i].label, column)
		gap := strings.Repeat(" ", column-ansi.StringWidth(label)+2)
		lines = append(lines, style.Render(mark+label)+gap+faint.Render(clip(choices[i].detail, s.width-column-4)))
	}
	return lines
}
