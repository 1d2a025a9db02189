package e2e

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"
	"unicode/utf8"

	"google.golang.org/protobuf/encoding/protojson"

	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

// tasks is what `status --json` says.
func (u *user) tasks(args ...string) (tasks []*orchestratorv1.Task) {
	u.t.Helper()
	var items []json.RawMessage
	if err := json.Unmarshal([]byte(u.ok(append([]string{"status", "--json"}, args...)...)), &items); err != nil {
		u.t.Fatal(err)
	}
	for _, item := range items {
		task := &orchestratorv1.Task{}
		if err := protojson.Unmarshal(item, task); err != nil {
			u.t.Fatal(err)
		}
		tasks = append(tasks, task)
	}
	return tasks
}

func (u *user) requireStates(want string, args ...string) {
	u.t.Helper()
	var states []string
	for _, task := range u.tasks(args...) {
		states = append(states, strings.TrimPrefix(task.GetState().String(), "TASK_STATE_"))
	}
	if got := strings.Join(states, " "); got != want {
		u.t.Fatalf("the states are %q, want %q\n%s", got, want, u.ok("status"))
	}
}

func TestStatusInTheMorning(t *testing.T) {
	u := newGitUser(t)
	u.stopServersAtTheEnd()
	u.requireStates("")
	running := u.detach("--branch", "slow", "run: echo two >page; echo new >new; sleep 600")
	eventually(t, "the running task's files are counted", func() bool { return u.tasks()[0].GetFilesChanged() == 2 })
	u.ok("run", "--branch", "quick", "--until", "test -e made", "run: touch made")
	u.expectExit(3, argv("run", "--max-steps", "1", "--until", "true", "run: true"))

	// A running task is listed first, however many have been updated since.
	u.requireStates("RUNNING INCOMPLETE DONE")
	u.requireStates("RUNNING INCOMPLETE", "--limit", "1")
	requireText(t, u.ok("status", "--limit", "1"), "1 older task")
	u.ok("stop", running)

	withoutEngine := *u.user
	withoutEngine.env, withoutEngine.workspace = append(u.env[:len(u.env):len(u.env)], "DOCKER_HOST=unix://"+u.dataDir+"/none.sock"), t.TempDir()
	text := withoutEngine.ok("status")
	requireText(t, text, running+" interrupted", "branch slow", "branch quick", "passed: test -e made", "not run: true", "was reached (--max-steps)")
	for line := range strings.Lines(text) {
		if utf8.RuneCountInString(line) > 81 && !strings.Contains(line, "agentctl") {
			t.Errorf("this line is too wide: %s", line)
		}
	}
	// The diff of a branch needs the engine, and the report does not.
	requireText(t, withoutEngine.ok("sessions", "export", running, "--html"), "The diff could not be had", "interrupted")

	offered := regexp.MustCompile(`to resume +agentctl (.* --max-steps 1)\n`).FindStringSubmatch(text)
	if offered == nil {
		t.Fatalf("no way to resume is offered:\n%s", text)
	}
	u.ok(strings.Fields(offered[1])...)
	u.requireStates("DONE INTERRUPTED DONE")
}

func TestStatusOfAKilledRunAndAnIdleChat(t *testing.T) {
	u, _ := newSteeredUser(t)
	u.ok("run", "Hello")
	p := openChat(u, "--continue")
	p.await("^Heard: Hello")
	u.requireStates("DONE")
	u.requireOutput("Heard: Hello", "attach")
	p.leave()
	u.sh("touch before-the-turn")
	run := u.watchRun("--continue", "Build")
	u.awaitFile("began")
	u.requireStates("RUNNING")
	if files := u.tasks()[0].GetFilesChanged(); files != 1 {
		t.Errorf("%d files have changed, want 1", files)
	}
	_ = run.command.Process.Kill()
	run.wait()
	u.requireStates("KILLED")
	id := u.latestID()
	u.ok("sessions", "fork", id)
	u.requireStates("OPEN KILLED")

	p = openChat(u, "--session", id)
	p.await("/continue goes on")
	p.enter("/pin Be brief")
	p.await("pinned")
	u.requireStates("KILLED OPEN")
	p.enter("Hang")
	u.awaitFile("hanging")
	u.requireStates("RUNNING OPEN")
	u.ok("send", id, "From afar")
	p.press("Escape")
	p.await("^› From afar", "^! interrupted")
	u.requireStates("INTERRUPTED OPEN")
	p.leave()
}

func TestDiffStatAndTheReportsOpening(t *testing.T) {
	for name, where := range map[string][]string{"folder": nil, "branch": {"--branch", "work"}} {
		t.Run(name, func(t *testing.T) {
			u := newGitUser(t)
			const edits = `printf 'uno\n-- dos\n' >page; rm web/page; seq 3 >'a b'; printf '\0' >blob; touch 'em pty'; echo '<b>'`
			u.ok(append([]string{"run", "--until", "echo all well", "run: " + edits}, where...)...)
			const want = ` a b      | 3 +++
 blob     | binary
 em pty   | 0
 page     | 3 ++-
 web/page | 1 -
 5 files changed, 5 insertions(+), 2 deletions(-)`
			u.requireOutput(want, "diff", "--stat")
			requireText(t, u.ok("diff", "--stat", "--json"), `{"path":"page","added":2,"removed":1,"binary":false}`)

			page := u.ok("sessions", "export", u.latestID(), "--html")
			if !regexp.MustCompile(`(?s)<b>done</b>.*Output: &lt;b&gt;.*passed: echo all well.*5 files changed, 5.*"added">&#43;uno.*Context by step`).MatchString(page) {
				t.Errorf("the report does not open with the outcome, the answer, the check and the diff:\n%s", page[strings.Index(page, "<body>"):])
			}
		})
	}
}
