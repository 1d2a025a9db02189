package chat

import (
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/attachment"
)

func (s *screen) press(key tea.KeyPressMsg) tea.Cmd {
	name := key.String()
	if s.pressInSearch(name) {
		return nil
	} else if name == "ctrl+c" {
		s.controlC()
		return nil
	}
	s.mayLeaveUntil = time.Time{}
	if s.pressInMenu(name) {
		return nil
	}
	switch typed := s.editor.Value(); {
	case name == "enter" && strings.HasSuffix(typed, `\`):
		s.editor.SetValue(strings.TrimSuffix(typed, `\`) + "\n")
	case name == "enter":
		s.submit(s.editor.text())
	case name == "esc":
		s.interrupt()
	case name == "ctrl+d" && typed == "":
		s.leave()
	case name == "ctrl+z":
		return tea.Suspend
	case s.away && (name == "ctrl+g" || name == "ctrl+o"):
	case name == "ctrl+g":
		return s.editInput()
	case name == "ctrl+o":
		return s.openOutput()
	case (name == "up" || name == "ctrl+p") && s.editor.atTop():
		s.editor.browse(1)
	case (name == "down" || name == "ctrl+n") && s.editor.atBottom():
		s.editor.browse(-1)
	default:
		var next tea.Cmd
		s.editor.Model, next = s.editor.Update(key)
		if edited := s.editor.Value(); edited != typed {
			s.selected, s.editor.back, s.menuClosed = 0, 0, s.menuClosed && edited != "" && name != "@"
		}
		return next
	}
	return nil
}

// pressInMenu reports whether the list under the input took the key.
func (s *screen) pressInMenu(name string) bool {
	choices := s.choices()
	if len(choices) == 0 {
		return false
	}
	word, inMention := s.mention()
	switch picked := choices[min(s.selected, len(choices)-1)]; {
	case name == "up":
		s.selected = (s.selected + len(choices) - 1) % len(choices)
	case name == "down":
		s.selected = (s.selected + 1) % len(choices)
	case name == "esc":
		s.menuClosed = true
	case inMention && name == "enter" && s.selected == 0 && s.mentionIsWhole(word):
		return false
	case inMention && (name == "tab" || name == "enter"):
		s.editor.complete(word, picked)
		s.selected = 0
	case name == "tab", name == "enter" && picked.unfinished:
		s.editor.set(picked.text + " ")
		s.selected = 0
	case name == "enter":
		s.submit(picked.text)
	default:
		return false
	}
	return true
}

// mentionIsWhole keeps Enter from changing a name that is right as it stands, such as that of an ignored file.
func (s *screen) mentionIsWhole(word string) bool {
	_, after := s.editor.aroundCursor()
	rest, _, _ := strings.Cut(after, " ")
	return attachment.Named(word+rest, s.folder()) != ""
}

func (s *screen) submit(text string) {
	s.clearInput(text)
	s.enter(text)
}

// clearInput keeps the text in the history, so that no key loses it.
func (s *screen) clearInput(text string) {
	s.editor.set("")
	s.editor.back, s.offered, s.selected, s.menuClosed = 0, nil, 0, false
	if strings.TrimSpace(text) == "" {
		return
	}
	if err := s.editor.history.add(text); err != nil && !s.historyFailed {
		s.historyFailed = true
		s.warn("the input history cannot be saved: " + err.Error())
	}
}

func (s *screen) mayLeave() bool { return time.Now().Before(s.mayLeaveUntil) }

func (s *screen) controlC() {
	switch {
	case s.leaving:
		// The orchestrator is slow to let go, and the user will not wait.
		s.conn.Abandon()
		s.ended = true
	case s.mayLeave():
		s.leave()
	case s.editor.Value() != "":
		s.clearInput(s.editor.text())
	default:
		s.interrupt()
	}
	s.mayLeaveUntil = time.Now().Add(leaveWithin)
}
