package chat

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	tea "charm.land/bubbletea/v2"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/config"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/interrupt"
)

// returned says that the chat has the terminal again. It runs as an update.
type returned func()

// userProgram is the user's own command line, or else the first of the fallbacks that is installed.
func userProgram(line string, fallbacks ...string) string {
	for _, fallback := range fallbacks {
		if _, err := exec.LookPath(fallback); err == nil && strings.TrimSpace(line) == "" {
			return fallback
		}
	}
	return strings.TrimSpace(line)
}

// throughShell lets a line have arguments and quotes. The trap keeps the shell from ending at a Ctrl-C that the program survives.
func throughShell(line string, args ...string) *exec.Cmd {
	return exec.Command("sh", append([]string{"-c", "trap : INT QUIT; " + line, "sh"}, args...)...)
}

// handOver gives a program the terminal. Events wait until it ends.
func (s *screen) handOver(program *exec.Cmd, then func(error)) tea.Cmd {
	s.away = true
	restore := interrupt.Ignore()
	return tea.ExecProcess(program, func(err error) tea.Msg {
		restore()
		return returned(func() { then(err) })
	})
}

// editInput opens the user's editor on the input.
func (s *screen) editInput() tea.Cmd {
	editor := userProgram(cmp.Or(os.Getenv("VISUAL"), os.Getenv("EDITOR")), "editor", "nano", "vi")
	if editor == "" {
		s.warn("no editor was found; name one in $VISUAL or $EDITOR")
		return nil
	}
	before := s.editor.text()
	file, err := writeDraft(before)
	if err != nil {
		s.warn("the input cannot be edited: " + err.Error())
		return nil
	}
	return s.handOver(throughShell(editor+` "$@"`, file), func(failed error) {
		after, err := readDraft(file)
		if failure := cmp.Or(failed, err); failure != nil {
			s.warn(fmt.Sprintf("%s: %v; the input is as it was", editor, failure))
			if !errors.Is(err, os.ErrNotExist) && (err != nil || after != strings.TrimRight(before, "\n")) {
				s.attach(s.paragraph("  ", faint, "what you saved is in "+file)...)
				return
			}
		} else {
			s.editor.set(after)
			s.editor.back, s.menuClosed = 0, after != ""
		}
		_ = os.Remove(file)
	})
}

func writeDraft(text string) (name string, err error) {
	file, err := os.CreateTemp("", "prompt-*.md")
	if err != nil {
		return "", err
	}
	_, err = file.WriteString(text)
	if err = errors.Join(err, file.Close()); err != nil {
		_ = os.Remove(file.Name())
	}
	return file.Name(), err
}

func readDraft(name string) (string, error) {
	file, err := os.Open(name)
	if err != nil {
		return "", err
	}
	defer file.Close()
	text, err := config.ReadText(file, maxInputBytes)
	return strings.TrimRight(text, "\n"), err
}
