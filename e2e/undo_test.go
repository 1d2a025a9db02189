package e2e

import (
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
	"github.com/longhaul/longhaul/internal/undo"
)

func TestUndoKeepsTheUsersWorkAndPrintsTheWayBack(t *testing.T) {
	u := newGitUser(t)
	u.sh("rm -r page web; echo secret > .env; echo old | tee both theirs")
	u.ok("run", "run: echo turn | tee both theirs new; mv .env .env.local")
	u.sh("echo user | tee both mine")

	u.expectExit(0, argv("undo", "--dry-run"), "would change 2 files\n  new (removed)\n  theirs\n")
	u.expectSh("cat new theirs", "turn\nturn")
	undone := u.run("undo")
	requireText(t, undone.stderr, `"both" (changed since then too)`, `".env" (ignored)`, `".env.local" (may be the only copy`)
	u.expectSh("cat .env.local *", "secret\nuser\nuser\nold")

	u.ok("run", "--continue", "run: echo later > theirs")
	printed := regexp.MustCompile(`To bring it back: agentctl (.*)`).FindStringSubmatch(undone.stdout)
	if printed == nil {
		t.Fatalf("undo printed no command:\n%s", undone.stdout)
	}
	u.ok(strings.Fields(printed[1])...)
	u.expectSh("cat new theirs theirs.recovered", "turn\nlater\nturn")
	u.expectExit(2, argv("undo", "--recover", "0"), "from 1")
}

func TestWhatTheHostWouldRunIsReportedAndUndone(t *testing.T) {
	u := newGitUser(t)
	u.sh("rm -r page web; mkdir sub; echo 1 > sub/a")
	reports := []string{`"sub/.git" (a new repository`, `"tool" (setuid`, `"AGENTS.md" (instructions`, `"sub/conftest.py" (hidden from git`}
	u.expectExit(0, argv("run", "run: git init -q sub; touch tool AGENTS.md sub/conftest.py; chmod 4755 tool; echo '*.py' > sub/.gitignore"), reports...)
	u.expectExit(0, argv("diff"), reports...)
	u.ok("undo")
	u.expectSh("find * | sort", "sub\nsub/a")
}

func TestUndoAfterAKillKeepsWhatTheUserDidLater(t *testing.T) {
	u := newGitUser(t)
	u.sh("rm -r page web")
	run := u.watchRun("run: touch work; sleep 600")
	eventually(t, "the command runs", func() bool { return u.sh("ls") == "work" })
	_ = run.command.Process.Kill()
	run.wait()
	u.requireNoContainer()
	time.Sleep(2*undo.AliveEvery + 100*time.Millisecond)
	u.sh("touch mine")
	id := u.latestID()
	u.ok("sessions", "fork", id)
	u.expectExit(0, argv("undo", "--dry-run", u.latestID()), `"mine" (changed since then too)`)
	// A sandbox may start before the next turn does, as it does for an MCP server.
	undo.Histories{DataDir: u.dataDir}.Heartbeat(id)()
	u.expectExit(0, argv("undo", id), `"mine" (changed since then too)`)
	u.expectSh("ls", "mine")
}

func TestAnEditDuringATurnWithoutToolsIsTheUsers(t *testing.T) {
	u := newGitUser(t)
	u.ok("run", "run: touch work")
	u.serveModel(llmtest.Options{}, func(llmtest.Request) llmtest.Reply {
		running := filepath.Join(u.dataDir, "running", u.latestID())
		eventually(t, "the snapshot is taken", func() bool { return u.sh("ls "+running+" || :") != "" })
		u.sh("touch mine")
		return llmtest.Reply{Text: "It is there."}
	})
	u.ok("run", "--continue", "Is it there?")
	u.ok("undo")
	u.expectSh("git status -s", "?? mine")
}

func TestAnAppliedDiffCanBeUndone(t *testing.T) {
	for name, apart := range map[string]bool{"embedded": false, "apart": true} {
		t.Run(name, func(t *testing.T) {
			a := newAnalyst(t, "")
			a.write("a.txt", "one\n")
			a.serveModel(llmtest.Options{}, pythonCells(nil, `answer["diff"] = "--- a/a.txt\n+++ b/a.txt\n@@ -1 +1 @@\n-one\n+two\n"`+"\n"+pythonAnswer(`"Mended."`)))
			if apart {
				a.startServices()
			}
			a.ok("analyze", "--apply", "Mend it.")
			a.expectSh("cat a.txt", "two")
			a.ok("undo")
			a.expectSh("cat a.txt", "one")
			a.ok("undo", "--redo")
			a.expectSh("cat a.txt", "two")
			a.ok("sessions", "rm", a.latestID())
			a.expectSh("find "+a.dataDir+" -path '*/objects/*'", "")
		})
	}
}

func TestASnapshotThatDoesNotFitCleansUpAndTheTurnRuns(t *testing.T) {
	u := newGitUser(t)
	const smallDisk = `mount -t tmpfs -o size=16m tmpfs "$AGENTCTL_DATA_DIR"`
	if exec.Command("unshare", "--mount", "true").Run() != nil {
		t.Skip("only root can have a private mount")
	}
	u.sh("for i in $(seq 20); do head -c 1M /dev/urandom > $i; done")
	command := u.command("run", "run: touch made")
	command.Path = "/bin/sh"
	command.Args = append([]string{"sh", "-c", `unshare --mount sh -ec '` + smallDisk + `; "$@"; find "$AGENTCTL_DATA_DIR" -path "*/objects/*"' sh "$@"`, "sh"}, command.Args...)
	result := finish(t, command)
	requireText(t, result.stderr, "this turn cannot be undone", "nearly full")
	if result.status != 0 || strings.Contains(result.stdout, "objects") {
		t.Errorf("got %+v", result)
	}
	u.expectSh("ls made", "made")
}

func TestUndoOnABranchNeverTakesBackTheUsersCommits(t *testing.T) {
	const commit = "git add -A; git commit -qm mine;"
	t.Run("that the turn rebased on", func(t *testing.T) {
		u := newGitUser(t)
		u.sh("git branch task; touch precious;" + commit)
		u.ok("run", "--branch", "task", "run: git rebase origin/main; touch work")
		u.ok("undo")
		u.ok("undo", "--redo")
		u.sh("touch later;" + commit)
		u.ok("land")
		u.expectExit(1, argv("undo"), "merged commits of yours")
		u.expectExit(0, argv("land", "--json"), `"tip":""`, "nothing to land")
		u.expectSh("ls precious work", "precious\nwork")
	})
	t.Run("whose conflict the turn resolved", func(t *testing.T) {
		u := newGitUser(t)
		u.ok("run", "--branch", "task", "run: echo task > page")
		u.sh("echo mine > page;" + commit)
		u.repair.Store(new("echo both > page; git commit -qam resolved"))
		u.ok("land")
		u.expectExit(1, argv("undo"), "merged commits of yours")
	})
	t.Run("that the task has not seen", func(t *testing.T) {
		u := newGitUser(t)
		u.ok("run", "--branch", "task", "run: touch bad")
		u.sh("git switch -q task; touch precious;" + commit + "git switch -q main")
		u.expectExit(1, argv("undo"), "has not seen")
		u.ok("run", "--continue", "run: true")
		u.ok("undo")
		u.ok("land")
		u.expectSh("ls", "page\nprecious\nweb")
	})
}
