package chat

import (
	"slices"
	"strings"

	"github.com/charmbracelet/x/ansi"
)

const menuRows = 6

// choice is an entry of the list under the input. Choosing it enters its text.
type choice struct {
	text, label, detail string
	// unfinished is set if the text needs more before it can be entered.
	unfinished bool
}

// choices are the commands, models or sessions that match what has been typed.
func (s *screen) choices() (found []choice) {
	typed := s.editor.Value()
	name, filter, isCommand := splitCommand(typed)
	switch {
	case !isCommand || s.editor.back > 0 || s.menuClosed:
		return nil
	case typed == "/"+name:
		for _, known := range s.commands() {
			if strings.HasPrefix(known.name, name) {
				found = append(found, choice{"/" + known.name, known.usage(), known.summary, known.needsArgument()})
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
	column := 0
	for _, choice := range choices {
		column = max(column, ansi.StringWidth(clip(choice.label, s.width*3/5)))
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
