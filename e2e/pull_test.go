package e2e

import (
	"encoding/json"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
)

func TestAWorkspaceOutOfReachIsUploadedAndPulled(t *testing.T) {
	u := newUser(t)
	model := u.serveModel(llmtest.Options{}, chatScript(map[string]llmtest.Reply{
		"Edit": chatCall("", "bash", map[string]any{"command": "ls; echo theirs | tee both >theirs; rm gone; ln -s /etc/passwd out"}),
	}))
	u.startServices()
	u.workspace = t.TempDir()
	write := func(name, text string) {
		if err := os.WriteFile(filepath.Join(u.workspace, name), []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	read := func(name string) string {
		text, _ := os.ReadFile(filepath.Join(u.workspace, name))
		return string(text)
	}
	for _, name := range []string{"both", "theirs", "gone", "ignored"} {
		write(name, "old\n")
	}
	write(".gitignore", "ignored\r\n")

	if result := u.run("run", "Edit"); result.status != 0 || !strings.Contains(result.stderr, "agentctl pull") {
		t.Fatalf("got %+v", result)
	}
	id := query[string](u, "SELECT id FROM sessions")[0]
	defer u.ok("sessions", "rm", id)
	if listed := lastChatStep(model).Last().Text; listed != "both\ngone\ntheirs\n" || read("theirs") != "old\n" {
		t.Errorf("the sandbox saw %q, and the user's file holds %q before any pull", listed, read("theirs"))
	}

	if moved := u.run("run", "--session", id, "--workspace", t.TempDir(), "Go on"); moved.status != 1 || !strings.Contains(moved.stderr, "pull it") {
		t.Errorf("a move, which would delete the upload, gave %+v", moved)
	}

	write("both", "mine\n")
	result := u.run("pull", id, "--json")
	var pulled struct {
		Changed            []string
		Conflicts, Skipped []struct{ Path string }
	}
	if err := json.Unmarshal([]byte(result.stdout), &pulled); err != nil || result.status != 1 ||
		!slices.Equal(pulled.Changed, []string{"gone", "theirs"}) || len(pulled.Conflicts) != 1 {
		t.Errorf("got %+v, %v", result, err)
	}
	for name, want := range map[string]string{"both": "mine\n", "both.sandbox": "theirs\n", "theirs": "theirs\n", "gone": "", "ignored": "old\n", "out": ""} {
		if got := read(name); got != want {
			t.Errorf("%s holds %q, want %q", name, got, want)
		}
	}
	if again := u.ok("pull", id); !strings.Contains(again, "0 files changed") {
		t.Errorf("a second pull said %q", again)
	}

	u.env = append(u.env, "HOME="+u.workspace)
	if result := u.run("run", "Edit"); result.status != 2 || !strings.Contains(result.stderr, "--workspace") {
		t.Errorf("a run in the home folder gave %+v", result)
	}
}
