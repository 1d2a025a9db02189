package chat

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/colorprofile"
	"github.com/charmbracelet/x/ansi"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/chat/markdown"
)

const (
	tickEvery = 100 * time.Millisecond
	// leaveWithin is how soon a second Ctrl-C must follow the first.
	leaveWithin = 2 * time.Second
)

// screen is the Bubble Tea model. It draws only the last few rows of the
// terminal: what is final is printed above them, and becomes scrollback.
type screen struct {
	*conversation
	height  int
	profile colorprofile.Profile
	editor  *editor

	offered    []choice
	selected   int
	menuClosed bool
	paths      pathIndex
	// search is nil unless the history is being searched.
	search *historySearch

	alerter alerter
	output  storedOutput
	// away is set from the key that starts an editor or a pager until that has ended.
	away bool

	// mayLeaveUntil is set by a first Ctrl-C.
	mayLeaveUntil time.Time
	historyFailed bool
	ticking       bool
	// printing is set while lines are on their way. Commands run in no set order, so there is one print at a time.
	printing bool
	// broken is what remains to be printed of a line that was taken from the page.
	broken []string
}

type (
	updated func()
	printed struct{}
	ticked  struct{}
)

// Screen chats on a terminal until the user leaves or ctx ends.
func Screen(ctx context.Context, config Config, in, out *os.File) (Result, error) {
	c, end := begin(ctx, config, page{width: 80})
	defer end()
	defer context.AfterFunc(ctx, func() { c.post(c.leave) })()
	s := newScreen(c, colorprofile.Detect(out, os.Environ()))
	// tmux copies to its scrollback whatever is erased from the top row down, so the view must not begin there.
	fmt.Fprintln(out)
	_, err := tea.NewProgram(s, tea.WithInput(in), tea.WithOutput(out), tea.WithoutSignalHandler(), tea.WithColorProfile(s.profile)).Run()
	if err != nil {
		// The terminal is gone, and no one is left to watch the turn.
		c.leave()
		for !c.ended {
			(<-c.updates)()
		}
	}
	return c.result(), cmp.Or(c.err, err)
}

func newScreen(c *conversation, profile colorprofile.Profile) *screen {
	history, err := loadHistory(c.config.HistoryFile)
	if err != nil {
		c.warn("the input history cannot be read: " + err.Error())
	}
	return &screen{conversation: c, profile: profile, editor: newEditor(history), alerter: newAlerter(c.config.NoAlerts, os.Getenv)}
}

func (s *screen) Init() tea.Cmd { return s.nextUpdate }

func (s *screen) nextUpdate() tea.Msg {
	select {
	case update := <-s.updates:
		return updated(update)
	case <-s.ctx.Done():
		return nil
	}
}

func (s *screen) Update(message tea.Msg) (tea.Model, tea.Cmd) {
	var next tea.Cmd
	switch message := message.(type) {
	case updated:
		message()
		// One frame serves all that has arrived.
		for range len(s.updates) {
			(<-s.updates)()
		}
		if s.latestOutput != nil {
			s.output, s.latestOutput = storedOutput{s.session.GetId(), s.latestOutput}, nil
		}
		next, s.alerts = tea.Batch(s.nextUpdate, s.alerter.alert(s.alerts)), nil
	case pathListing:
		s.paths.take(message)
	case fetched:
		next = s.pageOutput(message)
	case returned:
		s.away = false
		message()
	case tea.FocusMsg:
		s.alerter.focused = true
	case tea.BlurMsg:
		s.alerter.focused = false
	case tea.WindowSizeMsg:
		s.width, s.height = message.Width, message.Height
		s.editor.MaxHeight = max(s.liveRows()/2, 1)
		s.editor.SetWidth(s.width)
	case tea.KeyPressMsg:
		next = s.press(message)
	case tea.PasteMsg:
		s.material.add(s.editor.paste(message.Content))
		s.selected = 0
	case printed:
		s.printing = false
	case ticked:
		s.ticking = false
	}
	s.fillInput()
	if s.ended && !s.away && !s.printing && len(s.lines)+len(s.broken) == 0 {
		return s, tea.Quit
	}
	_, inMention := s.mention()
	return s, tea.Batch(next, s.print(), s.tick(), s.paths.refresh(s.ctx, s.folder(), inMention))
}

// fillInput puts what the conversation has for the input before what is typed there.
func (s *screen) fillInput() {
	if s.away || s.search != nil {
		return
	}
	if len(s.returned) > 0 {
		s.editor.set(strings.TrimRight(strings.Join(append(s.returned, s.editor.text()), "\n"), "\n"))
		s.returned = nil
	}
	if len(s.offers) > 0 {
		name, _, _ := splitCommand(s.offers[0].text)
		s.offered, s.offers, s.selected = s.offers, nil, 0
		s.editor.set("/" + name + " " + s.editor.text())
	}
}

// tick runs only while something moves, so that an idle chat uses no CPU.
func (s *screen) tick() tea.Cmd {
	if s.ticking || s.ready() && !s.working() && !s.mayLeave() {
		return nil
	}
	s.ticking = true
	return tea.Tick(tickEvery, func(time.Time) tea.Msg { return ticked{} })
}

// liveRows is the most that View may take. Bubble Tea garbles a print that does not fit in the rest.
func (s *screen) liveRows() int { return s.height * 2 / 3 }

func (s *screen) print() tea.Cmd {
	if s.printing || len(s.lines)+len(s.broken) == 0 || s.height == 0 {
		return nil
	}
	s.printing = true
	var text strings.Builder
	// Bubble Tea prints as it is given, whatever NO_COLOR says. Writing to a builder cannot fail.
	_, _ = (&colorprofile.Writer{Forward: &text, Profile: s.profile}).WriteString(strings.Join(s.takeLines(s.height-s.liveRows()), "\n"))
	// An empty print is dropped, but it stands for a blank line.
	return tea.Sequence(tea.Println(cmp.Or(text.String(), " ")), func() tea.Msg { return printed{} })
}

// takeLines takes the next lines, as many as fit in so many rows.
func (s *screen) takeLines(room int) (taken []string) {
	for left := room; len(s.lines)+len(s.broken) > 0; {
		if len(s.broken) == 0 {
			s.broken, s.lines = s.fit(s.lines[0], room), s.lines[1:]
		}
		if left -= s.rowsOf(s.broken[0]); left < 0 && len(taken) > 0 {
			break
		}
		taken, s.broken = append(taken, s.broken[0]), s.broken[1:]
	}
	return taken
}

// fit leaves a long line for the terminal to wrap, so that it can be copied whole.
// Wide characters make its rows hard to foretell, so only ASCII is left so.
func (s *screen) fit(line string, room int) []string {
	line = expandTabs(line)
	if rows := s.rowsOf(line); rows == 1 || rows <= room && ansi.StringWidth(line) == len(ansi.Strip(line)) {
		return []string{line}
	}
	return markdown.Break(line, s.width)
}

func (s *screen) rowsOf(line string) int { return max(ansi.StringWidth(line)-1, 0)/s.width + 1 }
