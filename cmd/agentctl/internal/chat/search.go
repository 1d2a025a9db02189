package chat

import (
	"slices"
	"strings"
)

// historySearch is a search of the history that is under way. The input holds its words.
type historySearch struct {
	// draft is what the input held before.
	draft string
	// entries are the newest first, and each is there once.
	entries, lower []string
}

func newHistorySearch(history []string, draft string) *historySearch {
	search, seen := &historySearch{draft: draft}, map[string]bool{}
	for _, entry := range slices.Backward(history) {
		if !seen[entry] {
			seen[entry] = true
			search.entries, search.lower = append(search.entries, entry), append(search.lower, strings.ToLower(entry))
		}
	}
	return search
}

// choices are the entries that have every word of the query.
func (h *historySearch) choices(query string) (found []choice) {
	words := strings.Fields(strings.ToLower(query))
	for i, entry := range h.lower {
		if len(found) < maxChoices && !slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(entry, word) }) {
			found = append(found, choice{text: h.entries[i], label: h.entries[i]})
		}
	}
	return found
}

// pressInSearch reports whether the search of the history took the key.
func (s *screen) pressInSearch(name string) bool {
	switch {
	case s.search == nil && name == "ctrl+r":
		s.search = newHistorySearch(s.editor.history.entries, s.editor.text())
		s.editor.set("")
	case s.search == nil:
		return false
	case name == "esc", name == "ctrl+c", name == "ctrl+g", name == "ctrl+d" && s.editor.Value() == "":
		s.editor.set(s.search.draft)
		s.search = nil
	case name == "enter", name == "tab":
		if choices := s.choices(); len(choices) > 0 {
			picked := choices[min(s.selected, len(choices)-1)]
			s.clearInput(s.search.draft)
			s.editor.set(picked.text)
			s.search = nil
		}
	case name == "ctrl+r", name == "down", name == "ctrl+n":
		s.pressInMenu("down")
		return true
	case name == "up", name == "ctrl+p":
		s.pressInMenu("up")
		return true
	default:
		return false
	}
	// An entry is sent as it is, without completion.
	s.selected, s.menuClosed = 0, s.search == nil && s.editor.Value() != ""
	return true
}
