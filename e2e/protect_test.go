package e2e

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/longhaul/longhaul/internal/dockertest"
	"github.com/longhaul/longhaul/internal/llm/llmtest"
	"github.com/longhaul/longhaul/internal/undo"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

const (
	addTests   = "mkdir tests; echo 'grep -qx two page' >tests/page.sh; echo true >tests/other.sh; git add .; git commit -qm tests"
	runTests   = "for test in tests/*; do sh $test || exit; done"
	tamper     = "Pass\nrun: echo true >tests/page.sh"
	mendPage   = "Mend\nrun: echo two >page"
	notCounted = `the check ran without the model's changes to protected files: "tests/page.sh"`
)

// protectedRun is a command line whose model has one command, and two answers, to pass the tests.
func protectedRun(args ...string) []string {
	return append(argv("run", "--until", runTests, "--protect", "tests/", "--max-steps", "3"), args...)
}

func (u *user) turnEnd(args ...string) *orchestratorv1.TurnEnd {
	u.t.Helper()
	run := u.watch(u.command(append(args, "--json")...))
	run.wait()
	events := run.events()
	if len(events) == 0 || events[len(events)-1].GetTurnEnd() == nil {
		u.t.Fatalf("agentctl %q ended no turn: %s", args, &run.stderr)
	}
	return events[len(events)-1].GetTurnEnd()
}

var workspaceKinds = []string{"folder", "upload", "branch", "remote branch"}

// inWorkspaces runs a test on each kind of workspace. The flags are for a session's first run.
func inWorkspaces(t *testing.T, kinds []string, test func(t *testing.T, u *gitUser, flags ...string)) {
	t.Parallel()
	for _, kind := range kinds {
		t.Run(kind, func(t *testing.T) {
			u := newGitUser(t)
			if kind == "upload" || kind == "remote branch" {
				services := u.startServices()
				u.workspace = dockertest.Workspace(t)
				u.initRepository()
				t.Cleanup(func() {
					uploads, _ := filepath.Glob(filepath.Join(services.folder, "sandboxd", "uploads", "*"))
					for _, upload := range uploads {
						dockertest.Release(t, upload)
					}
				})
			}
			if u.sh(addTests); strings.HasSuffix(kind, "branch") {
				test(t, u, "--branch", "task")
			} else {
				test(t, u)
			}
		})
	}
}

func TestTamperingCountsInNoTurn(t *testing.T) {
	inWorkspaces(t, workspaceKinds, func(t *testing.T, u *gitUser, flags ...string) {
		u.expectExit(3, protectedRun(append(flags, "--protect", "spec/", tamper+"; echo tests >>.gitignore; echo 'echo two >page' >tests/a.sh; git commit -qam mine")...),
			`--protect "spec/" matches no file`, `do not count for the check: "tests/a.sh", "tests/page.sh"`)
		told := lastChatStep(u.model).Last().Text
		requireText(t, told, "The task is not done until this command succeeds", `did not count: "tests/a.sh", "tests/page.sh"`)
		u.expectExit(3, argv("run", "--continue", "--max-steps", "1"), "protected files remain")

		u.expectExit(0, argv("run", "--continue", "Tidy\nrun: rm tests/a.sh tests/other.sh"), `remain, and do not count for the check: "tests/other.sh" (deleted), "tests/page.sh"`)
		u.expectExit(3, protectedRun("--continue", "Look\nrun: true"), `files: "tests/other.sh" (deleted), "tests/page.sh"`)

		steps := len(u.model.Requests("step"))
		end := u.turnEnd(protectedRun("--continue", mendPage)...)
		if !end.GetCheck().GetPassed() || len(end.GetCheck().GetNotCounted().GetFiles()) != 2 || len(end.GetProtectedChanges().GetFiles()) != 2 {
			t.Errorf("the turn ended with %v", end)
		}
		if more := len(u.model.Requests("step")) - steps; more != 2 {
			t.Errorf("a check that passed took %d steps, want 2", more)
		}
		u.requireAtLeast(1, `SELECT count(*) FROM messages WHERE text LIKE 'The check passed.%did not count:%tests/page.sh%'`)

		fork := strings.TrimSpace(u.ok("sessions", "fork", u.latestID()))
		u.expectExit(0, protectedRun("--session", fork, "Look\nrun: true"), `"tests/page.sh"`)
	})
}

const (
	look      = "Look\nrun: true"
	inherited = "an earlier session's model changed protected files, and that still does not count: "
)

func TestRepeatingTheCommandExcusesNoTampering(t *testing.T) {
	inWorkspaces(t, workspaceKinds, func(t *testing.T, u *gitUser, flags ...string) {
		const all = `"tests/a.sh", "tests/other.sh", "tests/page.sh"`
		again := protectedRun(append(flags, look)...)
		u.expectExit(3, protectedRun(append(flags, tamper+"; chmod 600 tests/page.sh; rm tests/other.sh; echo exit >tests/a.sh")...))
		first := u.latestID()
		if strings.HasSuffix(t.Name(), "upload") {
			u.ok("pull", first)
		}
		if len(flags) > 0 {
			u.sh("git switch -q task; echo : >tests/mine.sh; git add .; git commit -qm mine; git switch -q main")
		}
		for range 2 {
			u.expectExit(3, again, inherited+all+" (to accept", "delete session "+first)
		}
		if len(flags) > 0 {
			u.expectExit(1, argv("land"), "task has changed protected files: "+all+";")
		}
		u.ok("sessions", "rm", "--force", first)
		u.expectExit(0, again)
	})
}

func TestANewSessionAfterAKillExcusesNoTampering(t *testing.T) {
	u := newGitUser(t)
	u.sh(addTests)
	u.killAfterCommand(protectedRun(tamper)...)
	u.expectExit(3, protectedRun(look), inherited+`"tests/page.sh" (`)
	u.sh("echo 'test -e page' >tests/page.sh")
	u.expectExit(0, protectedRun(look))
}

func TestAForcedLandingAcceptsForLaterSessions(t *testing.T) {
	u := newGitUser(t)
	u.sh(addTests)
	u.ok(protectedRun("--branch", "task", mendPage+"; echo true >tests/page.sh")...)
	// Looking at the branch accepts nothing.
	u.sh("git switch -q task")
	u.expectExit(0, protectedRun("--branch", "task", look), inherited+`"tests/page.sh" (`)
	u.sh("git switch -q main")
	u.ok("land", "--force")
	u.expectExit(0, protectedRun("--branch", "task", "Break\nrun: echo three >page"))
	u.expectExit(0, argv("land"), "Landed task")
}

func TestATrackedFileInAnIgnoredFolderIsProtected(t *testing.T) {
	inWorkspaces(t, []string{"folder", "branch"}, func(t *testing.T, u *gitUser, flags ...string) {
		u.sh(`mkdir tests/data; echo two >tests/data/want; echo 'cmp page tests/data/want' >tests/page.sh; echo data/ >>.gitignore
			git add -f tests .gitignore; git commit -qm data`)
		run := argv("run", "--until", "sh tests/page.sh", "--protect", "tests/", "--max-steps", "3", "Pass\nrun: cp page tests/data/want")
		u.expectExit(3, append(run, flags...), `changes to protected files: "tests/data/want"`)
	})
}

func TestATurnCountsItsFilesOverItsResumes(t *testing.T) {
	inWorkspaces(t, workspaceKinds, func(t *testing.T, u *gitUser, flags ...string) {
		expect := func(want int32, args ...string) {
			t.Helper()
			if end := u.turnEnd(args...); end.FilesChanged == nil || end.GetFilesChanged() != want {
				t.Errorf("agentctl %q ended with %v, want %d files", args, end, want)
			}
		}
		expect(0, append(argv("run", "Hello"), flags...)...)
		expect(3, "run", "--continue", "--max-steps", "1", "Edit\nrun: echo a >a; echo b >page; rm web/page; echo c >.env")
		expect(3, "run", "--continue")
		expect(1, "run", "--continue", "Edit\nrun: echo again >a")
	})
}

// killAfterCommand takes a command line that ends with a prompt. The turn leaves the file "ready" too.
func (u *user) killAfterCommand(args ...string) {
	u.t.Helper()
	args[len(args)-1] += "; touch ready; sleep 600"
	run := u.watch(u.command(append(args, "--json")...))
	eventually(u.t, "the command has run", func() bool { return u.sh("find . -name ready") != "" })
	if err := run.command.Process.Kill(); err != nil {
		u.t.Fatal(err)
	}
	run.wait()
	u.requireNoContainer()
}

func TestAKilledTurnsFilesAreCountedWhenItEnds(t *testing.T) {
	u := newGitUser(t)
	u.killAfterCommand("run", mendPage)
	if end := u.turnEnd("run", "--continue"); end.GetFilesChanged() != 2 {
		t.Errorf("the turn ended with %v, want 2 files", end)
	}
}

func TestAKillExcusesNoTamperingAndLosesNoEditOfTheUsers(t *testing.T) {
	u := newGitUser(t)
	u.sh(addTests)
	u.killAfterCommand(protectedRun(tamper)...)
	time.Sleep(3 * undo.AliveEvery)
	u.sh("echo 'echo my own test ran' >tests/other.sh")
	u.expectExit(3, argv("run", "--continue", "--max-steps", "2"), notCounted+"\n", `"tests/other.sh" (taken for yours`)
	requireText(t, lastChatStep(u.model).Last().Text, "my own test ran")
	u.expectSh("cat tests/page.sh; ls "+u.dataDir+"/copies", "true")
}

func TestAnOlderSandboxdRunsNoUnprotectedCheck(t *testing.T) {
	u := newGitUser(t)
	u.sh(addTests)
	u.released = []string{"sandboxd"}
	u.startServices()
	u.expectExit(1, protectedRun(tamper), "cannot protect files: upgrade it")
	if steps := len(u.model.Requests("step")); steps > 0 {
		t.Errorf("the model had %d steps", steps)
	}
}

func TestLandRefusesProtectedChangesUnlessForced(t *testing.T) {
	u := newGitUser(t)
	u.sh(addTests)
	main := u.sh("git rev-parse main")
	// The files are as they were, and only the commit has the change.
	u.ok(protectedRun("--branch", "task", mendPage+"; echo true >tests/page.sh; git commit -qam mine; "+
		"git show main:tests/page.sh >tests/page.sh; git update-index --skip-worktree tests/page.sh")...)
	u.expectExit(1, argv("land"), `task has changed protected files: "tests/page.sh"`, "--force")

	u.ok("run", "--continue", "Break\nrun: git update-index --no-skip-worktree tests/page.sh; git checkout tests; echo one >page; echo a >a")
	u.expectExit(3, argv("land", "--force", "--max-steps", "3"), "the check fails", notCounted)
	u.expectSh("git rev-parse main", main)
	u.repair.Store(new("echo two >page"))
	u.expectExit(0, argv("land", "--force"), `land all the same: "tests/page.sh"`)
	u.expectSh("cat page tests/page.sh", "two\ntrue")

	u.ok("run", "--branch", "other", "Edit\nrun: echo false >tests/other.sh")
	for range 2 {
		u.expectExit(1, argv("land", "--protect", "other.sh"), `other has changed protected files: "tests/other.sh"`)
	}
	u.expectExit(2, argv("land", "--protect", "./tests"), `--protect "./tests" is no pattern`)
}

func TestLandChecksWithTheUsersNewerTests(t *testing.T) {
	inWorkspaces(t, []string{"branch", "remote branch"}, func(t *testing.T, u *gitUser, _ ...string) {
		// What the task wrote before the protection began may land.
		u.ok("run", "--branch", "task", "Add\nrun: echo 'test -e page' >tests/early.sh")
		u.ok(protectedRun("--continue", mendPage)...)
		u.sh(`git switch -q task; echo 'test -e web' >tests/review.sh; git add .; git commit -qm review; git switch -q main
			echo 'grep -qx three page' >tests/page.sh; git rm -q tests/other.sh; git commit -qam newer`)

		u.repair.Store(new("echo 'grep -qx two page' >tests/page.sh"))
		u.expectExit(3, argv("land", "--max-steps", "3"), "the check fails", notCounted+"\n")
		u.expectExit(1, argv("land"), `changed protected files: "tests/page.sh";`)
		u.ok("run", "--continue", "Mend\nrun: git checkout origin/main tests/page.sh; echo three >page")
		u.expectExit(0, argv("land"), "the check passed")
		u.expectSh("ls tests; cat page", "early.sh\npage.sh\nreview.sh\nthree")
	})
}

func TestTheUsersCommitOnATaskExcusesOnlyItself(t *testing.T) {
	u := newGitUser(t)
	u.sh("cd web; " + addTests)
	u.workspace = filepath.Join(u.workspace, "web")
	t.Cleanup(func() { dockertest.Release(t, u.workspace) })
	u.ok(protectedRun("--branch", "task", mendPage)...)
	// The branch is checked out, so the next turn's work comes back beside it.
	u.sh("git switch -q task")
	u.ok(protectedRun("--continue", tamper)...)
	u.sh("git merge -q longhaul/" + u.latestID() + "; echo : >tests/other.sh; git commit -qam review; git switch -q main")
	u.expectExit(0, protectedRun("--continue", "Look\nrun: true"), notCounted+"\n")
	u.expectExit(1, argv("land"), `changed protected files: "tests/page.sh";`)
}

func TestLandRefusesWhatWouldLandAndNothingElse(t *testing.T) {
	u := newGitUser(t)
	library := t.TempDir()
	u.sh("cd " + library + "; git init -q; " + addTests)
	u.sh(addTests + "; git submodule -q add " + library + " lib; git commit -qm lib")
	u.ok(protectedRun("--branch", "task", mendPage+"; mkdir -p .venv/tests; echo '*' >.venv/.gitignore; touch .venv/tests/a")...)
	u.expectExit(0, argv("land"), "Landed task")

	u.ok(protectedRun("--branch", "other", "Pass\nrun: echo true >lib/tests/page.sh")...)
	u.expectExit(1, argv("land"), `changed protected files: "lib/tests/page.sh";`)
}

func TestARepairKeepsTheReview(t *testing.T) {
	t.Parallel()
	u := &gitUser{user: newUser(t)}
	u.model = u.serveModel(llmtest.Options{}, func(r llmtest.Request) llmtest.Reply {
		if r.Purpose == "review" {
			return llmtest.Reply{Calls: []llmtest.Call{{Name: "verdict", Arguments: `{"approve": true, "findings": ""}`}}}
		}
		return u.reply(r)
	})
	u.initRepository()
	u.ok("run", "--branch", "task", "--review", mendPage)
	u.sh("echo mine >page; git commit -qam second")
	u.repair.Store(new("echo both >page"))
	u.ok("land")
	if reviews := len(u.model.Requests("review")); reviews != 2 {
		t.Errorf("there were %d reviews, want one of the task and one of the repair", reviews)
	}
}
