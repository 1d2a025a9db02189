package e2e

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// chatPane is agentctl in a tmux of its own, 80 columns by 24 rows.
type chatPane struct {
	*user
	socket string
}

func openChat(u *user, args ...string) *chatPane {
	u.t.Helper()
	return openPane(u, append([]string{binary(u.t, "agentctl")}, args...)...)
}

func openPane(u *user, args ...string) *chatPane {
	u.t.Helper()
	// A socket's path must be short, which a test's own folder is not.
	folder, err := os.MkdirTemp("", "tmux")
	if err != nil {
		u.t.Fatal(err)
	}
	u.t.Cleanup(func() { os.RemoveAll(folder) })
	p := &chatPane{u, filepath.Join(folder, "socket")}
	p.tmux(append([]string{
		"set", "-g", "history-limit", "10000", ";", "new-session", "-d", "-x", "80", "-y", "24", "-c", u.workspace,
		"sh", "-c", `"$@"; echo "exit status $?"; read -r _`, "sh",
	}, args...)...)
	u.t.Cleanup(func() { p.tmux("kill-server") })
	return p
}

func (p *chatPane) tmux(args ...string) string {
	p.t.Helper()
	command := exec.Command("tmux", append([]string{"-u", "-f", os.DevNull, "-S", p.socket}, args...)...)
	command.Env = p.env
	output, err := command.CombinedOutput()
	if err != nil {
		p.t.Fatalf("tmux %q: %v\n%s", args, err, output)
	}
	return string(output)
}

func (p *chatPane) press(keys ...string) { p.tmux(append([]string{"send-keys"}, keys...)...) }

func (p *chatPane) enter(text string) {
	p.press("-l", text)
	p.press("Enter")
}

// text is the scrollback and the screen.
func (p *chatPane) text(flags ...string) string {
	return p.tmux(append([]string{"capture-pane", "-p", "-S", "-"}, flags...)...)
}

// await waits until the patterns match in order, and returns the text that they matched in.
func (p *chatPane) await(patterns ...string) string {
	p.t.Helper()
	want := regexp.MustCompile("(?m)" + strings.Join(patterns, "(?s:.*)"))
	for deadline := time.Now().Add(patience / 9); ; time.Sleep(50 * time.Millisecond) {
		if text := p.text(); want.MatchString(text) {
			return text
		} else if time.Now().After(deadline) {
			p.t.Fatalf("%q is not on the screen:\n%s", patterns, text)
		}
	}
}

func (p *chatPane) leave() string {
	p.t.Helper()
	p.press("C-c", "C-c")
	return p.await("^exit status 0")
}

func chatCall(text, name string, arguments map[string]any) llmtest.Reply {
	encoded, _ := json.Marshal(arguments)
	return llmtest.Reply{Text: text, Calls: []llmtest.Call{{Name: name, Arguments: string(encoded)}}}
}

// chatScript answers by how the last message begins, and repeats any other.
func chatScript(replies map[string]llmtest.Reply) func(llmtest.Request) llmtest.Reply {
	return func(request llmtest.Request) llmtest.Reply {
		if request.Purpose != "step" {
			return replies[request.Purpose]
		}
		for start, reply := range replies {
			if strings.HasPrefix(request.Last().Text, start) {
				return reply
			}
		}
		return llmtest.Reply{Text: "Heard: " + request.Last().Text}
	}
}

func lastChatStep(model *llmtest.Server) llmtest.Request {
	steps := model.Requests("step")
	return steps[len(steps)-1]
}

func TestChatThroughADaysWork(t *testing.T) {
	u := newUser(t)
	greeting := filepath.Join(u.workspace, "greeting.txt")
	if err := os.WriteFile(greeting, []byte("helo\n"), 0o644); err != nil {
		t.Fatal(err)
	}
	model := u.serveModel(llmtest.Options{Window: 16_000, Prices: &transcriptv1.Prices{Input: 3, CachedInput: 0.3, Output: 15}}, chatScript(map[string]llmtest.Reply{
		"Fix the typo": chatCall("I will **fix** it.", "edit_file", map[string]any{"path": "greeting.txt", "old_text": "helo", "new_text": "hello"}),
		"Plan":         chatCall("", "todo", map[string]any{"items": []map[string]string{{"text": "Read", "status": "done"}, {"text": "Mend", "status": "active"}}}),
		"Build":        chatCall("", "bash", map[string]any{"command": "seq 900; until [ -e go ]; do sleep 0.1; done"}),
		"Hang":         chatCall("", "bash", map[string]any{"command": "echo waiting; sleep 600"}),
		"Ask":          chatCall("", "ask_user", map[string]any{"question": "Which colour?", "choices": []string{"red", "teal"}}),
		"summary":      {Text: "## Goal\nMend the greeting.\n\n## Next steps\nNone remain, as the build has passed."},
		"title":        {Text: "Mend the greeting"},
	}))

	p := openChat(u, "Fix the typo")
	p.await("^› Fix the typo", "^I will fix it", "^✓ edit_file greeting.txt", `^  -helo\n  \+hello`, "^done in", `test-model · \$0\.\d+ · \d+% cached  █+░+┃░+ [\d.]+k/16k`)
	if styled := p.text("-e"); !strings.Contains(styled, "\x1b[32m+hello") {
		t.Errorf("the added line is not green:\n%q", styled)
	}
	p.enter("/diff")
	p.await(`^-helo\n\+hello`)
	for _, answer := range []string{"n", ""} {
		p.enter("/undo")
		p.await(`would change 1 file\n  greeting.txt\n\n\? Undo the turn`, "Type y to undo")
		if text, _ := os.ReadFile(greeting); string(text) != "hello\n" {
			t.Fatalf("without a yes, the file became %q", text)
		}
		if answer != "" {
			p.enter(answer)
			p.await("nothing was undone")
		}
	}
	for _, step := range []struct{ command, want string }{{"y", "helo\n"}, {"/redo", "hello\n"}} {
		p.enter(step.command)
		eventually(t, step.command+" has changed the file", func() bool {
			text, _ := os.ReadFile(greeting)
			return string(text) == step.want
		})
	}
	p.enter("Plan")
	p.await("✓ Read\n  ● Mend", "^done in")

	// A steer waits for the step under way, and is in the next request.
	p.enter("Build")
	p.await("│ 900$", "Type to steer")
	p.enter("Use tabs")
	p.await("↳ Use tabs")
	if err := os.WriteFile(filepath.Join(u.workspace, "go"), nil, 0o644); err != nil {
		t.Fatal(err)
	}
	p.await("^✓ bash seq", "^› Use tabs", "^Heard: Use tabs", "^done in .* 2 steps")

	// The model's server refuses a call without a result, so the next turn shows that the log is valid.
	p.enter("Hang")
	p.await("│ waiting")
	p.press("Escape")
	p.await("^! bash echo waiting", "^! interrupted")
	p.enter("Ask")
	p.await(`^\? Which colour\?\n  1. red\n  2. teal`)
	p.enter("2")
	p.await("^› teal", "^Heard: teal", "^done in")

	p.enter("/pin Never touch vendor/")
	p.enter("/compact the build")
	p.await("pinned: Never touch vendor/", "^Goal\nMend the greeting", `^◆ compacted by summary: [\d,]+ → [\d,]+ tokens`)
	if !model.Requests("summary")[0].Contains("the build") {
		t.Error("the summary was asked for without its focus")
	}
	p.enter("/context")
	p.enter("/cost")
	p.await("^checkpoint ", `^session +\d+ requests`)

	text := p.leave()
	for _, live := range []string{"Esc interrupts", "↳", "┃", "Describe a task"} {
		if strings.Contains(text, live) {
			t.Errorf("%q was left in the scrollback:\n%s", live, text)
		}
	}
	u.requireNoContainer()

	p = openChat(u, strings.Fields(regexp.MustCompile(`to resume: agentctl (.*)`).FindStringSubmatch(text)[1])...)
	if text := p.await(`\d+ earlier messages`, "^Heard: teal"); strings.Contains(text, "Opening the session") {
		t.Errorf("the first view was left in the scrollback:\n%s", text)
	}
	p.press("Up", "Up")
	p.await("^› /context")
	p.press("C-c")
	p.enter("/new")
	p.enter("Elsewhere")
	p.await("^Heard: Elsewhere", "^done in")
	if lastChatStep(model).Contains("vendor") {
		t.Error("a new session was sent the old one's words")
	}
	p.enter("/resume")
	p.await("▸ .*(Mend the greeting|Fix the typo)")
	p.press("Enter")
	p.enter("/model other-model")
	p.enter("Go on")
	p.await("^Heard: Go on", "^done in", "^  other-model · ")
	if last := lastChatStep(model); !last.Contains("Never touch vendor/") || !last.Contains("None remain") || last.Model != "other-model" {
		t.Errorf("the resumed session lost its pin, its summary or its model: %s", last.Body)
	}
	p.leave()
}

func TestChatKeepsTextAsText(t *testing.T) {
	u := newUser(t)
	u.env = append(u.env, "NO_COLOR=1")
	const hostile = "\x1b]2;taken\a\x1b[?1049h\x1b[2J\x1b[31m"
	var long, want []string
	for i := range 500 {
		want = append(want, fmt.Sprintf("line %d 日本語", i))
		long = append(long, hostile+want[i])
	}
	model := u.serveModel(llmtest.Options{}, chatScript(map[string]llmtest.Reply{
		"Print": chatCall(strings.Join(long, "\n"), "bash", map[string]any{"command": "printf '" + hostile + "out\n' | tee '" + hostile + "name'"}),
		"Wide":  {Text: strings.Repeat("日本語 words ", 40)},
		"title": {Text: hostile + "A title"},
	}))
	p := openChat(u, "Print")
	text := p.await("│ out", "^done in")
	if got := regexp.MustCompile(`(?m)^line .*$`).FindAllString(text, -1); !slices.Equal(got, want) {
		t.Errorf("the reply's lines were lost, repeated or reordered:\n%s", text)
	}
	p.enter("/diff")
	p.await(`^\+out`)
	if state := p.tmux("display", "-p", "#{alternate_on} #{pane_title}"); state[0] != '0' || strings.Contains(state, "taken") {
		t.Errorf("an escape sequence reached the terminal: %s", state)
	}
	if colour := regexp.MustCompile(`\x1b\[(\d+;)*[349][0-8]\b`).FindString(p.text("-e")); colour != "" {
		t.Errorf("the colour %q was used despite NO_COLOR", colour)
	}

	const pasted = "all:\n\tmake 日本\n/quit"
	p.press("-l", "Wide")
	p.press("C-j")
	p.tmux("set-buffer", pasted, ";", "paste-buffer", "-p")
	p.await(`^› Wide\n  \[paste 1: 3 lines\]`)
	p.tmux("resize-window", "-x", "46", "-y", "16")
	p.await(`^  test-mo.*┃.*k$`)
	p.press("Enter")
	text = p.await("^› Wide", "^日本語 words", "^done in", "Describe a task")
	if got := lastChatStep(model).Last().Text; got != "Wide\n"+pasted {
		t.Errorf("the model was sent %q", got)
	}
	if strings.Count(text, "日本語 words") < 30 || strings.Count(text, "words") != 40 || strings.Count(text, "┃") != 1 {
		t.Errorf("the screen is garbled after a resize:\n%s", text)
	}
	p.leave()
	if info, err := os.Stat(filepath.Join(u.dataDir, "history.jsonl")); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the history is not private: %v, %v", info, err)
	}
}

func TestChatInAPipe(t *testing.T) {
	u := newUser(t)
	model := u.serveModel(llmtest.Options{}, chatScript(map[string]llmtest.Reply{"One": {Text: "**First**\x1b[2J\n\n\tline"}, "title": {Text: "A title"}}))
	pipe := func(input string, args ...string) exited {
		command := u.command(args...)
		command.Stdin = strings.NewReader(input)
		return finish(t, command)
	}

	result := pipe("\ufeffOne\r\n\r\n/cost\r\nTwo")
	if !regexp.MustCompile(`(?s)› One\n\n\*\*First\*\*\n\n\tline\n.*requests?, .*\nHeard: Two\n`).MatchString(result.stdout) ||
		strings.Contains(result.stdout, "\x1b") || result.status != 0 {
		t.Errorf("got %+v", result)
	}
	if slices.Contains(lastChatStep(model).Tools, "ask_user") {
		t.Error("the model may ask questions that no one is there to answer")
	}

	result = pipe("a\nb\n", "--continue", "Review this")
	if last := lastChatStep(model); last.Last().Text != "Review this\n\na\nb\n" || !last.Contains("Heard: Two") || result.status != 0 {
		t.Errorf("got %+v after sending %q", result, last.Last().Text)
	}
	if result = pipe("/undoo\nThree\n"); result.status != 1 || !strings.Contains(result.stderr, "/help") {
		t.Errorf("a wrong command gave %+v", result)
	}
	if result = pipe("", "doctr"); result.status != 2 || !strings.Contains(result.stderr, "'doctor'") {
		t.Errorf("a mistyped command gave %+v", result)
	}
	if steps := len(model.Requests("step")); steps != 3 {
		t.Errorf("the model was asked %d times, want 3", steps)
	}
}

func TestRunNamesPipedInputThatItDidNotSend(t *testing.T) {
	u := newUser(t)
	u.serveModel(llmtest.Options{}, chatScript(nil))
	for input, warned := range map[string]bool{"a log\n": true, "": false} {
		command := u.command("run", "Look")
		command.Stdin = strings.NewReader(input)
		if result := finish(t, command); result.status != 0 || strings.Contains(result.stderr, "--attach /dev/stdin") != warned {
			t.Errorf("with the input %q: %+v", input, result)
		}
	}
}
