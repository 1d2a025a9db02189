package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
	"github.com/longhaul/longhaul/internal/shellquote"
)

func putFiles(t *testing.T, folder string, files map[string]string) {
	t.Helper()
	for name, content := range files {
		path := filepath.Join(folder, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(content), 0o755); err != nil {
			t.Fatal(err)
		}
	}
}

func answerSeen(llmtest.Request) llmtest.Reply { return llmtest.Reply{Text: "Seen."} }

func TestChatAttachesMentions(t *testing.T) {
	u := newUser(t)
	putFiles(t, u.workspace, map[string]string{"docs/to do.txt": "buy milk\n", "a.txt": "apples\n", "b.txt": "bananas\n", "big.txt": strings.Repeat("big\n", 9000)})
	model := u.serveModel(llmtest.Options{}, answerSeen)

	p := openChat(u, "First @a.txt.")
	p.await(`^› First @a.txt.\n  \+ a.txt\n\nSeen`, "^done in")
	p.press("-l", "Read @big.txt, @todo")
	p.await("^▸ docs/to do.txt")
	p.press("Tab")
	p.tmux("set-buffer", "log\nat @b.txt\n", ";", "paste-buffer", "-p")
	p.press("Enter")
	text := p.await("big.txt is not attached", `^› Read @big.txt, @"docs/to do.txt" log`, `^  \+ docs/to do.txt`, "^done in")
	if last := lastChatStep(model).Last().Text; !strings.HasSuffix(last, "at @b.txt\n\n\n<file name=\"docs/to do.txt\">\nbuy milk\n</file>") || strings.Contains(text, "milk") {
		t.Errorf("the model was sent %q, and the page is:\n%s", last, text)
	}

	p.press("C-r")
	p.await("Search the history")
	p.press("-l", "log read")
	p.await("^▸ Read @big.txt")
	p.press("Enter")
	p.await("^done in", "^done in", "^› Read @big.txt", "test-model")
	p.leave()

	piped := u.command("Compare with @a.txt")
	piped.Stdin = strings.NewReader("see @b.txt")
	if result := finish(t, piped); result.status != 0 || strings.ContainsAny(result.stdout+result.stderr, "\a\x1b") {
		t.Errorf("in a pipe: %+v", result)
	}
	if last := lastChatStep(model); !last.Contains("apples") || last.Contains("bananas") {
		t.Errorf("in a pipe, the model was sent %q", last.Last().Text)
	}
}

func TestChatOnABranchAttachesNoFileOfTheHost(t *testing.T) {
	u := newUser(t)

	putFiles(t, u.workspace, map[string]string{"a.txt": "apples\n"})
	u.initRepository()
	model := u.serveModel(llmtest.Options{}, answerSeen)
	for _, args := range [][]string{{"--branch", "task", "First @a.txt"}, {"--continue", "Resumed @a.txt"}} {
		if output := u.ok(args...); !strings.Contains(output, "its own copy") {
			t.Errorf("%q printed:\n%s", args, output)
		}
	}
	lines := u.command("--branch", "other")
	lines.Stdin = strings.NewReader("Typed @a.txt\n")
	finish(t, lines)
	steps := model.Requests("step")
	for _, step := range steps {
		if len(steps) != 3 || step.Contains("apples") {
			t.Errorf("one of %d steps was sent %q", len(steps), step.Last().Text)
		}
	}
}

func TestChatHandsTheTerminalToAnEditorAndAPager(t *testing.T) {
	u := newUser(t)
	own := filepath.Join(t.TempDir(), "my programs")
	putFiles(t, own, map[string]string{
		// Both take what to do from the keyboard, and outlive a Ctrl-C, as less does.
		"editor": "#!/bin/sh\ntrap '' INT\necho \"editing $1 $(cat \"$2\")\"; read -r words status\nprintf '\\357\\273\\277%s\\r\\nmore\\r\\n' \"$words\" >\"$2\"; exit \"$status\"\n",
		"pager":  "#!/bin/sh\ncat >\"$0.out\"; echo paging; read -r _ </dev/tty\n",
	})
	u.env = append(u.env, "TMPDIR="+t.TempDir(), "EDITOR=false", "VISUAL="+shellquote.Quote(own+"/editor")+" --wait", "PAGER="+shellquote.Quote(own+"/pager"))
	model := u.serveModel(llmtest.Options{}, chatScript(map[string]llmtest.Reply{
		"Build": chatCall("", "bash", map[string]any{"command": `echo waiting; until [ -e go ]; do sleep 0.1; done; echo 'a.c:1: error: first'; printf '\033]2;taken\a'; seq 20000; exit 1`}),
	}))
	// With job control, as in a user's shell, Ctrl-C does not reach the shell around the chat.
	p := openPane(u, "sh", "-mc", `"$0" Build; exit $?`, binary(t, "agentctl"))
	p.await("│ waiting")
	p.press("-l", "draft")
	p.press("C-g")
	p.await("^editing --wait draft")
	p.press("C-c")
	putFiles(t, u.workspace, map[string]string{"go": ""})
	eventually(t, "the turn has gone on", func() bool { return len(model.Requests("step")) == 2 })
	if text := p.text(); strings.Contains(text, "✗") {
		t.Errorf("the chat wrote over the editor:\n%s", text)
	}
	p.enter("edited 0")
	p.await(`^✗ bash .*\n  │ a.c:1: error: first\n  … [\d,]+ more lines\n  │ 19999`, "^done in", `^› edited\n  more\n  test-model`)

	p.press("C-g")
	p.await("^editing --wait edited")
	p.enter("abandoned 3")
	p.await(`exit\s+status\s+3`, "what you saved is in", `^› edited\n  more\n  test-model`)

	p.press("C-o")
	p.await("^paging")
	paged, _ := os.ReadFile(own + "/pager.out")
	if !strings.Contains(string(paged), "first\n1\n2\n") || strings.Count(string(paged), "\n") != 20003 || lastChatStep(model).Contains("\n10000\n") {
		t.Errorf("the pager got %d lines: %.100q", strings.Count(string(paged), "\n"), paged)
	}
	p.press("Enter")
	p.await("^paging", "test-model")
	p.press("Enter")
	p.await("^Heard: edited", "^done in")
	p.leave()
}

func TestChatAlertsAUserWhoLooksElsewhere(t *testing.T) {
	u := newUser(t)
	u.env = append(u.env, "LC_TERMINAL=iTerm2")
	u.serveModel(llmtest.Options{}, chatScript(map[string]llmtest.Reply{"Ask": chatCall("", "ask_user", map[string]any{"question": "Which?"})}))
	for _, alerts := range []string{"true", "false"} {
		p, record := openChat(u, "--alerts="+alerts), filepath.Join(t.TempDir(), "output")
		p.await("test-model")
		p.tmux("pipe-pane", "cat >"+shellquote.Quote(record))
		p.press("-l", "\x1b[I")
		p.enter("watched")
		p.await("^done in")
		p.press("-l", "\x1b[O")
		p.enter("Ask")
		p.await(`^\? Which`)
		p.enter("this")
		p.await("^Heard: this", "^done in")
		p.enter("/cost")
		p.await("^last turn")
		p.leave()
		var output []byte
		eventually(t, "tmux has passed all on", func() bool {
			output, _ = os.ReadFile(record)
			return strings.Contains(string(output), "exit status")
		})
		for text, want := range map[string]bool{"Heard: watched": false, "Which?": alerts == "true", "Heard: this": alerts == "true"} {
			if got := strings.Contains(string(output), "\x1bPtmux;\x1b\x1b]9;Longhaul: "+text); got != want {
				t.Errorf("with --alerts=%s, an alert of %q: %v", alerts, text, got)
			}
		}
		if rang := p.tmux("display", "-p", "#{window_bell_flag}") == "1\n"; rang != (alerts == "true") {
			t.Errorf("with --alerts=%s, the bell rang: %v", alerts, rang)
		}
	}
}
