package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/longhaul/longhaul/internal/dockertest"
	"github.com/longhaul/longhaul/internal/llm/llmtest"
)

// gitUser has a repository, and a model that runs what follows "run: " in a prompt and answers with the output.
type gitUser struct {
	*user
	model *llmtest.Server
	// repair is what the model runs when a landing asks for help.
	repair atomic.Pointer[string]
}

func newGitUser(t *testing.T) *gitUser {
	t.Parallel()
	u := &gitUser{user: newUser(t)}
	u.repair.Store(new("true"))
	u.model = u.serveModel(llmtest.Options{}, u.reply)
	u.initRepository()
	return u
}

func (u *user) initRepository() {
	u.env = append(u.env, "GIT_CONFIG_NOSYSTEM=1", "GIT_CONFIG_GLOBAL="+filepath.Join(u.configDir, "gitconfig"), "AGENTCTL_NETWORK=none")
	u.sh(`git config --global user.name 'Test Person'; git config --global user.email person@example.invalid
		git config --global protocol.file.allow always; git config --global init.defaultBranch main
		git init -q; mkdir web; echo one >page; echo one >web/page; echo .env >.gitignore; git add .; git commit -qm first`)
}

func (u *gitUser) reply(r llmtest.Request) llmtest.Reply {
	if r.Purpose != "step" {
		return llmtest.Reply{Text: "A chore"}
	}
	for _, message := range slices.Backward(r.Messages) {
		_, command, isOrder := strings.Cut(message.Text, "run: ")
		switch {
		case message.Role == "tool":
			return llmtest.Reply{Text: "Output: " + message.Text}
		case strings.Contains(message.Text, "is to land on"), strings.Contains(message.Text, "cannot be committed"):
			return chatCall("", "bash", map[string]any{"command": *u.repair.Load()})
		case isOrder:
			return chatCall("", "bash", map[string]any{"command": command})
		}
	}
	return llmtest.Reply{Text: "Nothing to do."}
}

// sh runs a script on the host, in the workspace, and returns its trimmed output.
func (u *user) sh(script string) string {
	u.t.Helper()
	command := exec.Command("sh", "-ec", script)
	command.Dir, command.Env = u.workspace, u.env
	result := finish(u.t, command)
	if result.status != 0 {
		u.t.Fatalf("%s: exit status %d\n%s%s", script, result.status, result.stdout, result.stderr)
	}
	return strings.TrimSpace(result.stdout)
}

func (u *user) expectSh(script, want string) {
	u.t.Helper()
	if got := u.sh(script); got != want {
		u.t.Errorf("%s printed %q, want %q", script, got, want)
	}
}

// expectExit runs agentctl, and looks for texts in both of its outputs.
func (u *user) expectExit(status int, args []string, texts ...string) {
	u.t.Helper()
	result := u.run(args...)
	if result.status != status {
		u.t.Fatalf("agentctl %q: exit status %d, want %d\n%s%s", args, result.status, status, result.stdout, result.stderr)
	}
	requireText(u.t, result.stdout+result.stderr, texts...)
}

func (u *user) latestID() string {
	return query[string](u, "SELECT id FROM sessions ORDER BY rowid DESC LIMIT 1")[0]
}

func argv(args ...string) []string { return args }

// untouched fingerprints what --branch must leave alone.
const untouched = "cat .git/index .git/config .git/HEAD | cksum; find . -name .git -prune -o -type f -print | sort | xargs cksum"

func TestBranchWorkComesBackAsABranch(t *testing.T) {
	u := newGitUser(t)
	u.sh("git tag v1; echo mine >page; echo secret >.env; echo '*.log' >>.git/info/exclude")
	before := u.sh(untouched)
	u.expectExit(0, argv("run", "--branch", "fix/a", "--mount", u.workspace+"/.env:/workspace/given.env:ro", "Add two files\nrun: "+
		"cat page given.env; git describe --tags; git log --format=%s main; git count-objects; echo a >a; git add a; git commit -qm mine; echo b | tee b >b.log"),
		"uncommitted changes to \"page\"", "Output: one\nsecret\nv1\nfirst\n0 objects", "the branch fix/a is at")
	if after := u.sh(untouched); after != before {
		t.Errorf("the user's files, index or config changed:\n%s\n%s", before, after)
	}
	u.expectSh("git log --format='%s, %an' fix/a; git diff --name-only main fix/a; git fsck --no-progress", "Add two files, Test Person\nmine, Test Person\nfirst, Test Person\na\nb")
	if step := lastChatStep(u.model); !step.Contains("your own clone") || step.Contains("user does the committing") {
		t.Errorf("the model was told %q", step.System)
	}

	id := u.latestID()
	u.expectExit(0, argv("run", "--continue", "Squash\nrun: git reset -q --soft main; echo c >c; git add c; git commit -qm all"))
	u.expectSh("git log --format=%s fix/a", "all\nfirst")
	requireText(t, u.ok("diff", id), "+a\n", "+b\n", "+c\n")
	if last := u.ok("diff", id, "--last-turn"); strings.Contains(last, "+a\n") || !strings.Contains(last, "+c\n") {
		t.Errorf("the last turn's diff is %s", last)
	}
	u.ok("undo", id)
	u.expectSh("git log --format=%s fix/a", "Add two files\nmine\nfirst")

	fork := strings.TrimSpace(u.ok("sessions", "fork", id))
	u.expectExit(0, argv("run", "--session", fork, "Go on\nrun: ls; echo d >d"), "Output: a\nb\n")
	u.expectSh("git diff --name-only fix/a fix/a-"+fork, "d")
	u.ok("undo", id, "--redo")
	u.expectSh("git log --format=%s fix/a", "all\nfirst")

	u.ok("sessions", "rm", id, fork)
	u.expectSh("ls "+filepath.Join(u.dataDir, "clones"), "")
	u.requireNoContainer()
}

func TestBranchIsRefusedBeforeAnyTokenIsSpent(t *testing.T) {
	u := newGitUser(t)
	u.sh("mkdir untracked empty; git -C empty init -q")
	for text, args := range map[string][]string{
		"is empty":                  {"--branch", ""},
		"cannot be the name":        {"--branch", "a..b"},
		`beside "main"`:             {"--branch", "main/a"},
		"leave out --read-only":     {"--branch", "a", "--read-only"},
		"and a repository":          {"--branch", "a", "--workspace", t.TempDir()},
		`has no folder "untracked"`: {"--branch", "a", "--workspace", "untracked"},
		"needs a commit":            {"--branch", "a", "--workspace", "empty"},
	} {
		u.expectExit(2, append(argv("run", "Go"), args...), text)
	}
	u.expectExit(1, argv("run", "Go", "--branch", "a", "--image", dockertest.Busybox), "the image has no git")
	if n := len(u.model.Requests("step")); n > 0 || len(query[string](u.user, "SELECT id FROM sessions")) > 0 {
		t.Errorf("%d steps were taken, or a session is left", n)
	}
	u.expectSh("git branch --format='%(refname:short)'; ls "+filepath.Join(u.dataDir, "clones"), "main")

	u.ok("run", "Go")
	u.expectExit(2, argv("run", "--continue", "--branch", "a", "Go"), "cannot move to a branch")
	u.expectExit(1, argv("land"), "does not work on a branch")
}

func TestBranchFromASubfolderOfAWorktreeWithASubmodule(t *testing.T) {
	u := newGitUser(t)
	library, side := t.TempDir(), dockertest.Workspace(t)
	u.sh(fmt.Sprintf(`(cd %s; git init -q; echo one >code; git add .; git commit -qm library)
		git submodule -q add %[1]s lib; echo '*.bin filter=lfs' >web/.gitattributes; git add .; git commit -qm second
		git worktree add -q %s; git -C %[2]s submodule -q update --init`, library, side))
	u.workspace = filepath.Join(side, "web")
	t.Cleanup(func() { dockertest.Release(t, u.workspace) })
	u.expectExit(0, argv("run", "--branch", "task", "Edit both\nrun: pwd; echo two | tee page >../lib/code; git status --short; git -C ../lib log --format=%s"),
		"Git LFS does not work", "Output: /workspace/web\n m ../lib\n M page\nlibrary")
	u.expectSh("git show task:web/page; git -C ../lib show $(git rev-parse task:lib):code; cat page ../lib/code", "two\ntwo\none\none")
	id := u.latestID()
	fork := strings.TrimSpace(u.ok("sessions", "fork", id))
	u.expectExit(0, argv("run", "--session", fork, "Look\nrun: cat page ../lib/code; git status --short; echo clean"), "Output: two\ntwo\nclean")
	requireText(t, u.ok("diff", id), "+++ b/lib/code", "+++ b/web/page")
	u.expectExit(0, argv("land", id), "git submodule update")
	u.expectSh("git submodule -q update ../lib; cat page ../lib/code; git status --short; git show main:web/page", "two\ntwo\none")
}

func TestEightBranchesAtOnce(t *testing.T) {
	u := newGitUser(t)
	meeting := t.TempDir()
	var tasks sync.WaitGroup
	results := make([]exited, 8)
	for i := range results {
		command := u.command("run", "--branch", fmt.Sprint("task", i), "--mount", meeting+":/meeting",
			fmt.Sprintf("Work\nrun: echo %d >page; touch /meeting/%[1]d; until [ -e /meeting/go ]; do sleep 0.2; done", i))
		tasks.Go(func() { results[i] = finish(t, command) })
	}
	eventually(t, "all eight are at work", func() bool {
		arrived, _ := os.ReadDir(meeting)
		return len(arrived) == len(results)
	})
	u.sh("echo second >page; git commit -qam second; git gc -q --prune=now; echo mine >page; touch " + meeting + "/go")
	tasks.Wait()
	for i, result := range results {
		if result.status != 0 || strings.Contains(result.stderr, "in this folder too") {
			t.Errorf("task %d: %+v", i, result)
		}
		u.expectSh(fmt.Sprintf("git show task%d:page; git log --format=%%s task%[1]d", i), fmt.Sprint(i, "\nWork\nfirst"))
	}
	u.expectSh("cat page; git fsck --no-progress", "mine")
}

func TestASecondWriterInOneFolderIsToldOfBranch(t *testing.T) {
	u := newGitUser(t)
	first := u.watchRun("Wait\nrun: until [ -e go ]; do sleep 0.1; done")
	first.await(t, "the first is at work", func(e *sessionEvent) bool { return e.GetToolCall() != nil })
	if reader := u.run("run", "--read-only", "Look"); strings.Contains(reader.stderr, "--branch") {
		t.Errorf("a reader was warned: %s", reader.stderr)
	}
	if task := u.run("run", "--branch", "task", "Work"); task.status != 0 || strings.Contains(task.stderr, "--branch") {
		t.Errorf("a task on its own branch gave %+v", task)
	}
	t.Cleanup(func() { dockertest.Release(t, filepath.Join(u.workspace, "web")) })
	u.expectExit(0, argv("run", "--workspace", "web", "Work"), "in this folder too")
	u.expectExit(0, argv("run", "Go\nrun: touch go"), "in this folder too", "--branch")
	first.wait()
	if alone := u.run("run", "Go"); strings.Contains(alone.stderr, "--branch") {
		t.Errorf("a lone writer was warned: %s", alone.stderr)
	}
}

func TestABranchThatMovedOrIsCheckedOutStays(t *testing.T) {
	u := newGitUser(t)
	meeting := t.TempDir()
	run := u.watchRun("--branch", "task", "--mount", meeting+":/meeting", "Add\nrun: echo a >a; until [ -e /meeting/go ]; do sleep 0.1; done")
	run.await(t, "it is at work", func(e *sessionEvent) bool { return e.GetToolCall() != nil })
	u.sh("git switch -q task; echo mine >mine; git add .; git commit -qm mine; git switch -q main; touch " + meeting + "/go")
	id := u.latestID()
	if run.wait() != 0 || !run.saw(func(e *sessionEvent) bool { return strings.Contains(e.GetNotice(), "it has moved") }) {
		t.Errorf("got %v", run.events())
	}
	u.expectSh("git log --format=%s task; git show longhaul/"+id+":a", "mine\nfirst\na")

	u.expectExit(0, argv("run", "--continue", "Look\nrun: cat a mine"), "merged into the task's work", "Output: a\nmine")
	u.expectSh("git show task:a task:mine; git for-each-ref refs/longhaul", "a\nmine")

	u.sh("git switch -q task")
	u.expectExit(0, argv("run", "--continue", "Add\nrun: echo b >b"), "it is checked out")
	u.expectSh("git status --short; ls b* 2>/dev/null || :", "")
	u.ok("land")
	u.expectSh("cat b; git status --short; git for-each-ref refs/longhaul", "b")
}

func TestWorkThatHasNotComeBackIsKept(t *testing.T) {
	u := newGitUser(t)
	u.expectExit(3, argv("run", "--branch", "rebasing", "Edit\nrun: echo a >page; git commit -qam a; git rebase -q --exec false main"), "a rebase")
	rebasing := u.latestID()
	u.expectExit(0, argv("run", "--branch", "stashed", "Edit\nrun: echo a >page; git stash -q"), "also holds a stash")
	stashed := u.latestID()
	run := u.watchRun("--branch", "killed", "Edit\nrun: echo a >a; echo written; sleep 600")
	run.await(t, "the file is written", func(e *sessionEvent) bool { return strings.Contains(e.GetToolOutput().GetText(), "written") })
	_ = run.command.Process.Kill()
	run.wait()
	killed := u.latestID()

	u.expectExit(1, argv("sessions", "rm", killed), "agentctl pull", "--force")
	u.expectExit(0, argv("sessions", "prune", "--older-than", "0s"), rebasing, stashed, killed)
	elsewhere := u.startServices()
	u.expectExit(1, argv("sessions", "rm", killed), "another sandbox service")
	elsewhere.kill("sandboxd")
	u.expectExit(1, argv("sessions", "rm", killed), "cannot be looked at")
	u.expectExit(1, argv("sessions", "fork", killed))
	u.env = append(u.env, "AGENTCTL_ADDR=")
	u.ok("pull", killed)
	u.expectSh("git show killed:a", "a")
	u.repair.Store(new("git rebase --continue"))
	u.ok("run", "--session", rebasing)
	u.expectSh("git show rebasing:page", "a")

	u.ok("sessions", "prune", "--older-than", "0s")
	if left := query[string](u.user, "SELECT id FROM sessions"); !slices.Equal(left, []string{stashed}) {
		t.Errorf("the prune left %q", left)
	}
	u.ok("sessions", "rm", "--force", stashed)
	u.expectSh("ls "+filepath.Join(u.dataDir, "clones"), "")
}

func TestADetachedRunBringsItsBranchBack(t *testing.T) {
	u := newGitUser(t)
	u.env = append(u.env, "AGENTCTL_DATA_DIR="+socketFolder(t))
	id := strings.TrimSpace(u.ok("run", "--detach", "--branch", "night", "Add\nrun: echo a >a"))
	eventually(t, "the branch has the work", func() bool { return u.sh("git diff --name-only main night") == "a" })
	u.ok("attach", id)
	u.requireNoContainer()
}

func TestBranchThroughASandboxThatCannotReachTheRepository(t *testing.T) {
	u := newGitUser(t)
	services := u.startServices()
	u.workspace = t.TempDir()
	u.initRepository()
	id := strings.TrimSpace(u.ok("run", "--detach", "--branch", "far", "--until", "test -e a", "Add\nrun: git log --format=%s; echo a >a"))
	u.expectExit(0, argv("attach", id), "Output: first", "the branch far is at")
	u.expectSh("git show far:a", "a")

	fork := strings.TrimSpace(u.ok("sessions", "fork", id))
	u.sh("echo two >page; git commit -qam second")
	u.expectExit(0, argv("land", id), "the check passed")
	u.expectSh("cat a page; git status --short; git fsck --no-progress", "a\ntwo")

	elsewhere := u.command("pull", id)
	elsewhere.Dir = t.TempDir()
	if result := finish(t, elsewhere); result.status != 1 || !strings.Contains(result.stderr, "go there") {
		t.Errorf("a server chose the repository to write to: %+v", result)
	}

	u.ok("sessions", "rm", id)
	u.ok("run", "--session", fork, "Add\nrun: echo b >b")
	u.expectSh("git diff --name-only main...far-"+fork, "b")
	u.ok("sessions", "rm", fork)
	u.expectSh("cd "+services.folder+"/sandboxd; find clones packs -mindepth 1", "")
}

func TestGitWriteCommitsInTheUsersName(t *testing.T) {
	u := newGitUser(t)
	u.ok("run", "--git-write", "Commit\nrun: echo two >page; git commit -qam second")
	u.expectSh("git log -1 --format='%s, %an, %ce'", "second, Test Person, person@example.invalid")
}

func TestTheConfigIsHiddenWhereItLiesInTheWorkspace(t *testing.T) {
	u := newGitUser(t)
	u.sh("mkdir settings; echo 'max_steps = 7' >linked.toml; ln -s ../linked.toml settings/config.toml; ln -s $PWD/settings $XDG_CONFIG_HOME/agentctl")
	answer := u.ok("run", "Change\nrun: cat linked.toml; ls settings; echo x >>linked.toml; echo x >settings/AGENTS.md; echo end")
	if strings.Contains(answer, "max_steps") || strings.Contains(answer, "config.toml") || !strings.Contains(answer, "end") {
		t.Errorf("the model saw %q", answer)
	}
	u.expectSh("cat linked.toml; ls settings", "max_steps = 7\nconfig.toml")
}

func TestARebaseKeepsTheUsersMoveOfASubmodule(t *testing.T) {
	u := newGitUser(t)
	u.sh(`git clone -q . "$XDG_CONFIG_HOME/lib"; git submodule -q add "$XDG_CONFIG_HOME/lib" lib; git commit -qm lib; git branch task; git branch other
		echo two >lib/page; git -C lib commit -qam two; git commit -qam moved`)
	u.ok("run", "--branch", "task", "run: git rebase origin/main; touch work")
	u.expectSh("git diff --name-only main task", "work")
	u.expectExit(3, argv("run", "--branch", "other", "run: git -C lib commit -qm own --allow-empty; git rebase origin/main"), "the submodule lib lacks")
}

func TestACommitThatOnlyATagNamesIsKept(t *testing.T) {
	u := newGitUser(t)
	const tagAside = "git checkout -q --detach; git commit -qm $tag --allow-empty; git tag -am $tag $tag; git checkout -q -"
	u.sh("tag=mine;" + tagAside)
	u.ok("run", "--branch", "plain", "run: touch work; git tag here")
	u.ok("sessions", "rm", u.latestID())
	u.expectExit(0, argv("run", "--branch", "tagged", "run: tag=theirs;"+tagAside), "only a tag names")
	u.expectExit(1, argv("sessions", "rm", u.latestID()), "--force")
}

func TestTheUsersAmendAndGCLeaveTheCloneWhole(t *testing.T) {
	u := newGitUser(t)
	u.sh("git branch task; git commit -qm second --allow-empty")
	u.ok("run", "--branch", "task", "run: touch work")
	u.sh("git commit -q --amend -m amended --allow-empty; git reflog expire --expire=now --all; git gc -q --prune=now")
	u.expectExit(0, argv("run", "--continue", "run: git log --all >/dev/null && echo $((6 * 7)) commits"), "42 commits")
}
