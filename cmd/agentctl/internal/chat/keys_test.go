package chat

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"
)

func screenWithFiles(t *testing.T, names ...string) *screen {
	s := testScreen(t)
	s.session.Workspace = t.TempDir()
	for _, name := range names {
		path := filepath.Join(s.folder(), name)
		if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(".env\n"), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	s.Update(s.paths.refresh(t.Context(), s.folder(), true)())
	return s
}

func (s *screen) control(code rune) { s.press(tea.KeyPressMsg{Code: code, Mod: tea.ModCtrl}) }

func TestAMentionIsCompletedAtTheCursor(t *testing.T) {
	// ← moves the cursor, and | shows where it ends.
	for keys, want := range map[string]string{
		"see @mai\t":            "see @main.go |",
		"see @MAIN\r":           "see @main.go |",
		"@sprs\t":               "@src/parser.go |",
		"@sr\t":                 "@src/|",
		"@sr\tp\t":              "@src/parser.go |",
		"(@maix), ok←←←←←←\t":   "(@main.go|), ok",
		"日本 @pars then←←←←←\t":  "日本 @src/parser.go |then",
		"@my\t":                 `@"my notes/|"`,
		"@my\tto\t":             `@"my notes/to do.txt" |`,
		"@\"to d\t":             `@"my notes/to do.txt" |`,
		"@.env\t":               "@.env.example |",
		"@HEAD\t":               "@HEAD|",
		"me@mai\t":              "me@mai|",
		"!npm i @mai\t":         "!npm i @mai|",
		"@mai\x1b\t":            "@mai|",
		"@mai\x1b and @parse\t": "@mai and @src/parser.go |",
	} {
		s := screenWithFiles(t, "main.go", "domain.go", "src/parser.go", "my notes/to do.txt", ".gitignore", ".env", ".env.example", ".git/HEAD")
		for _, key := range keys {
			if key == '←' {
				key = tea.KeyLeft
			}
			s.hit(key)
		}
		if before, after := s.editor.aroundCursor(); before+"|"+after != want {
			t.Errorf("%q gave %q, want %q", keys, before+"|"+after, want)
		}
	}
}

func TestEnterSendsAMentionThatIsRightAlready(t *testing.T) {
	s := screenWithFiles(t, ".gitignore", ".env", ".env.example")
	s.callsInFlight++
	if s.write("see @.env\r"); !slices.Equal(s.queued, []string{"see @.env"}) {
		t.Errorf("%q was entered, and the input has %q", s.queued, s.editor.text())
	}
}

func TestAPastedLogIsNotTheUsersWords(t *testing.T) {
	s := testScreen(t)
	for _, text := range []string{"@short ", "at @a\r\nat @b\r\n", "\t@c"} {
		s.Update(tea.PasteMsg{Content: text})
	}
	s.write(" @typed")
	if got := strings.Fields(s.material.without(s.editor.text())); !slices.Equal(got, []string{"@short", "@typed"}) {
		t.Errorf("the user's words are %q", got)
	}
}

func TestSearchingTheHistory(t *testing.T) {
	s := testScreen(t)
	s.editor.history.entries = []string{"Fix the\nparser", "/cost", "parser: fix it", "parser: fix it"}
	s.write("draft")
	s.control('r')
	s.write("nothing\r\x1b")
	if got := s.editor.text(); got != "draft" {
		t.Errorf("the draft became %q", got)
	}
	s.control('r')
	s.write("PARSER fix")
	s.control('r')
	s.write("\r")
	if got := s.editor.text(); got != "Fix the\nparser" || len(s.sent()) > 0 || !slices.Contains(s.editor.history.entries, "draft") {
		t.Errorf("the input is %q, %v was sent, and the history is %q", got, s.sent(), s.editor.history.entries)
	}
}

func TestAFailureShowsItsFirstError(t *testing.T) {
	const end = "\nw\nw\nx\ny\nz\n"
	// The lines to show are marked with ».
	for program, output := range map[string]string{
		"go test":    "»--- FAIL: TestSum (0.00s)\n»    x_test.go:4: got 3, want 4\n--- FAIL: TestOther (0.00s)",
		"go test -v": "=== RUN   TestErrors\n    x_test.go:3: error: as expected\n--- PASS: TestErrors (0.00s)\n»--- FAIL: TestSum (0.00s)\n=== RUN   TestOther",
		"go build":   "# x\n»./m.go:3:2: declared and not used: a\n./m.go:4:2: undefined: b",
		"pytest":     "test_a.py .FF\n=== FAILURES ===\n    except ValueError:\n>       assert 1 + 2 == 4\n»E       assert (1 + 2) == 4\n\ntest_a.py:4: AssertionError",
		"gcc":        "a.c: In function ‘main’:\na.c:1:22: warning: no cast\n»a.c:2:9: \x1b[31merror: \x1b[m‘x’ undeclared\n»    2 |  return x; }",
		"npm test":   "> node --test\nok 1 - handles errors\n»not ok 2 - sums\n  ---\n  error: '3 == 4'",
		"rustc":      "   Compiling thiserror v1.0.0\n»error[E0308]: mismatched types\n» --> r.rs:1:25",
		"python":     "Traceback (most recent call last):\n    raise JSONDecodeError(msg)\n»json.decoder.JSONDecodeError: Expecting value",
		"sh":         "building\r\n»sh: 1: cmake: not found\r",
		"no error":   "0 errors\nsrc/error.c\ncc -Werror a.c",
	} {
		var want []string
		for line := range strings.SplitSeq(output+end, "\n") {
			if line, marked := strings.CutPrefix(line, "»"); marked || len(line) == 1 && line != "w" {
				want = append(want, "  │ "+strings.TrimSpace(ansi.Strip("." + line))[1:])
			}
		}
		s := testScreen(t)
		s.play(fmt.Sprintf(`tool_result {role: ROLE_TOOL tool_name: "bash" tool_status: TOOL_STATUS_ERROR text: %q}`, strings.ReplaceAll(output, "»", "")+end))
		got := slices.DeleteFunc(strings.Split(s.scrollback(), "\n")[1:], func(line string) bool { return strings.HasSuffix(line, "more lines") })
		if !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", program, got, want)
		}
	}
}

func TestAnAlertSuitsTheTerminalAndStaysText(t *testing.T) {
	for environment, want := range map[string]string{
		"TERM=xterm":                      "\a",
		"TERM=xterm-kitty":                "\x1b]99;;Longhaul: a,b c\x1b\\\a",
		"LC_TERMINAL=iTerm2":              "\x1b]9;Longhaul: a,b c\x1b\\\a",
		"TERM=foot KITTY_WINDOW_ID=1":     "\x1b]777;notify;Longhaul;a,b c\x1b\\\a",
		"TERM=tmux TMUX=1 WEZTERM_PANE=0": "\x1bPtmux;\x1b\x1b]777;notify;Longhaul;a,b c\x1b\x1b\\\x1b\\\a",
	} {
		variables := map[string]string{}
		for pair := range strings.FieldsSeq(environment) {
			name, value, _ := strings.Cut(pair, "=")
			variables[name] = value
		}
		alert := newAlerter(false, func(name string) string { return variables[name] }).alert([]string{"a;\a\x1b\\\u009cb\n\x1b]2;title\ac"})
		if got := alert().(tea.RawMsg).Msg; got != want {
			t.Errorf("%s: got %q, want %q", environment, got, want)
		}
	}
}

func BenchmarkMatchingPaths(b *testing.B) {
	paths := make([]string, 100_000)
	for i := range paths {
		paths[i] = fmt.Sprintf("services/part%d/internal/handler%d/request_%d.go", i/1000, i/20, i)
	}
	var index pathIndex
	listing := newPathListing("", paths, false)
	for b.Loop() {
		index.take(listing)
		index.choices("handreq9")
	}
}
