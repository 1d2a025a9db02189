package chat

import (
	"strings"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/plain"
	"github.com/longhaul/longhaul/internal/transcript"
)

const maxAlertBytes = 200

// notifications has, for each sequence that makes a desktop notification, the signs of the terminals that take it.
// Inside tmux or over SSH, only some of the signs are left.
var notifications = []struct {
	start            string
	names, variables []string
}{
	{"\x1b]99;;Longhaul: ", []string{"kitty"}, []string{"KITTY_WINDOW_ID"}},
	{"\x1b]9;Longhaul: ", []string{"iterm"}, []string{"ITERM_SESSION_ID"}},
	{"\x1b]777;notify;Longhaul;", []string{"ghostty", "wezterm", "foot", "rxvt"}, []string{"GHOSTTY_RESOURCES_DIR", "WEZTERM_PANE"}},
}

// alerter calls a user who is not looking at the chat.
type alerter struct {
	off bool
	// focused stays false in a terminal that does not report its focus.
	focused bool
	// start begins a desktop notification. It is empty if the terminal is not known to take one.
	start  string
	inTmux bool
}

func newAlerter(off bool, getenv func(string) string) alerter {
	a := alerter{off: off, inTmux: getenv("TMUX") != ""}
	terminal := strings.ToLower(getenv("TERM") + " " + getenv("TERM_PROGRAM") + " " + getenv("LC_TERMINAL"))
	for _, kind := range notifications {
		for _, name := range kind.names {
			if strings.Contains(terminal, name) {
				a.start = kind.start
				return a
			}
		}
		// A variable may be inherited from another terminal, so a name beats it.
		for _, variable := range kind.variables {
			if getenv(variable) != "" {
				a.start = kind.start
			}
		}
	}
	return a
}

// alert tells of the latest reason only.
func (a alerter) alert(reasons []string) tea.Cmd {
	if len(reasons) == 0 || a.off || a.focused {
		return nil
	}
	notification := ""
	if a.start != "" {
		// A semicolon would begin another field.
		notification = a.start + strings.ReplaceAll(transcript.Head(plain.Line(reasons[len(reasons)-1]), maxAlertBytes), ";", ",") + "\x1b\\"
		if a.inTmux {
			notification = ansi.TmuxPassthrough(notification)
		}
	}
	return tea.Raw(notification + "\a")
}
