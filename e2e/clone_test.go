package e2e

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/longhaul/longhaul/internal/dockertest"
	"github.com/longhaul/longhaul/internal/llm/llmtest"
)

func TestTheModelRebasesInItsClone(t *testing.T) {
	u := newGitUser(t)
	u.sh("git switch -qc task; echo mine >page; git commit -qam mine; git switch -q main; echo two >page; git commit -qam second")
	before := u.sh("git rev-parse --short=12 task")
	u.expectExit(0, argv("run", "--branch", "task", "Rebase\nrun: git rebase main; echo both >page; git add page; git rebase --continue"),
		"the branch task exists", "Successfully rebased", "no longer has "+before)
	u.expectSh("git log --format=%s task; git show task:page; git rev-parse --short=12 task@{1}", "mine\nsecond\nfirst\nboth\n"+before)
}

func TestTheCloneCopiesNoHistoryAndOutlastsTheUsersGC(t *testing.T) {
	u := newGitUser(t)
	u.sh("git switch -qc side; echo side >page; git commit -qam side; git tag old; git switch -q main")
	u.ok("run", "--branch", "task", "Wait\nrun: sleep 1")
	u.expectSh("find "+u.dataDir+"/clones/*/files/.git/objects -type f ! -name alternates", "")
	u.sh("git branch -qD side; git tag -d old; git reflog expire --expire=now --all; git gc -q --prune=now")
	u.expectExit(0, argv("run", "--continue", "Look\nrun: git log --all --format=%s"), "Output: first\n")
}

func TestFilesThatTheCloneWasGivenAreNotCommitted(t *testing.T) {
	u := newGitUser(t)
	secret := filepath.Join(t.TempDir(), "secret")
	u.sh("echo secret >" + secret)
	const work = "Work\nrun: cat page web/*.key; date +%N >a; git add -A; git commit -qm mine; date +%N >b"
	u.expectExit(0, argv("run", "--branch", "task", "--mount", secret+":/workspace/page:ro", "--mount", secret+":/workspace/web/a [1].key:ro", work),
		"Output: secret\nsecret")
	u.ok("run", "--continue", "--mount", secret+":/workspace/web/later.key:ro", work)
	u.expectSh("git log --format= --name-only main..task | sort -u", "a\nb")
}

func TestATurnThatGitCannotSaveGoesOnWhenResumed(t *testing.T) {
	u := newGitUser(t)
	u.expectExit(3, argv("run", "--branch", "task", "Add\nrun: echo a >a; git add a; git commit -qm a; echo b >b; chmod 0 b"), "could not be committed", "Permission denied")
	u.expectSh("git diff --name-only main task", "a")
	u.expectExit(1, argv("sessions", "rm", u.latestID()), "uncommitted files")
	u.repair.Store(new("chmod 644 b"))
	u.ok("run", "--continue")
	u.expectSh("git diff --name-only main task", "a\nb")
}

func TestACommitThatGitWouldRefuseStaysInTheClone(t *testing.T) {
	u := newGitUser(t)
	// The tree with a .git lies under a good commit, so only a check of every object finds it.
	u.expectExit(1, argv("run", "--branch", "task", "Build\nrun: "+
		`tree=$(printf '040000 tree %s\t.git\n' $(git rev-parse HEAD:web) | git mktree); `+
		`git reset -q --soft $(git commit-tree -m good -p $(git commit-tree -m bad -p HEAD $tree) HEAD^{tree})`), "still in the task's clone", "hasDotgit")
	u.expectSh("git log --all --format=%s; git fsck --no-progress", "first")
	u.ok("run", "--continue", "Mend\nrun: git reset -q --soft main; echo a >a")
	u.expectSh("git show task:a", "a")
}

func TestCommandsDefaultToTheFoldersLatestSession(t *testing.T) {
	u := newGitUser(t)
	u.ok("run", "--branch", "older", "Add\nrun: echo older >older")
	u.ok("run", "--branch", "latest", "Add\nrun: echo a >a")
	id := u.latestID()
	u.ok("run", "--continue", "Add\nrun: echo b >b; echo second turn")
	t.Cleanup(func() { dockertest.Release(t, filepath.Join(u.workspace, "web")) })
	u.ok("run", "--workspace", "web", "--read-only", "Look")

	u.expectExit(0, argv("diff"), "+++ b/a", "+++ b/b")
	u.expectExit(0, argv("attach"), "Output: second turn")
	u.expectExit(0, argv("sessions", "show"), id)
	if latest, named := u.ok("context"), u.ok("context", id); latest != named {
		t.Errorf("context shows\n%s\nand not\n%s", latest, named)
	}
	u.ok("undo")
	u.ok("land")
	u.expectSh("ls", "a\npage\nweb")
}

func TestAForkOfAnEarlierTurnGetsThatTurnsCommit(t *testing.T) {
	u := newGitUser(t)
	u.ok("run", "--branch", "task", "Add\nrun: echo a >a")
	id, at := u.latestID(), query[string](u.user, "SELECT max(number) FROM messages")[0]
	u.ok("run", "--continue", "Add\nrun: echo b >b")
	fork := strings.TrimSpace(u.ok("sessions", "fork", id, "--at", at))
	u.ok("run", "--session", fork, "Add\nrun: echo c >c")
	u.expectSh("git diff --name-only main task; git diff --name-only main task-"+fork, "a\nb\na\nc")
}

func TestUndoOnABranchKeepsTheUsersLaterCommit(t *testing.T) {
	u := newGitUser(t)
	u.ok("run", "--branch", "task", "Add\nrun: echo a >a")
	u.sh("git switch -q task; echo mine >mine; git add mine; git commit -qm mine; git switch -q main")
	u.expectExit(0, argv("run", "--continue", "Look\nrun: cat mine"), "goes on from there", "Output: mine")
	u.ok("undo")
	u.expectSh("git diff --name-only main task", "mine")
	u.ok("undo", "--redo")
	u.expectSh("git diff --name-only main task", "a\nmine")
}

func TestDiffShowsTheFilesOfATurnThatIsRunning(t *testing.T) {
	u := newGitUser(t)
	meeting := t.TempDir()
	run := u.watchRun("--branch", "task", "--mount", meeting+":/meeting",
		"Add\nrun: echo a >a; echo written; until [ -e /meeting/go ]; do sleep 0.1; done; git status --short")
	run.await(t, "the file is written", func(e *sessionEvent) bool { return strings.Contains(e.GetToolOutput().GetText(), "written") })
	u.expectExit(0, argv("diff"), "+++ b/a")
	u.expectExit(1, argv("land"), "is in use")
	u.sh("touch " + meeting + "/go")
	if run.wait() != 0 || !run.saw(func(e *sessionEvent) bool { return strings.Contains(e.GetToolResult().GetText(), "?? a") }) {
		t.Errorf("the turn failed, or the diff changed its index: %v", run.events())
	}
}

func TestTheCheckpointAndTheAnalyzeToolSeeTheClone(t *testing.T) {
	a := newAnalyst(t, "tool = true")
	a.initRepository()
	a.sh("echo uncommitted >web/page")
	a.workspace = filepath.Join(a.workspace, "web")
	t.Cleanup(func() { dockertest.Release(t, a.workspace) })
	agent := llmtest.InOrder(
		chatCall("", "bash", map[string]any{"command": "echo new >added; echo secret >.env; echo two >../page; seq 3000"}),
		chatCall("", "analyze", map[string]any{"question": "What is there?"}),
		llmtest.Reply{Text: "Done."},
	)
	model := a.serveModel(llmtest.Options{Window: 32_000}, func(r llmtest.Request) llmtest.Reply {
		switch {
		case slices.Contains(r.Tools, "python"):
			return pythonCell(pythonAnswer(`repr(sorted((f["path"], f["content"]) for f in context))`))
		case r.Purpose == "step":
			return agent(r)
		}
		return llmtest.Reply{Text: "## Goal\nAdd a file."}
	})
	a.ok("run", "--branch", "task", "Add a file.")
	requireText(t, lastChatStep(model).Last().Text, `[('added', 'new\n'), ('page', 'one\n')]`)

	id := query[string](a.user, "SELECT id FROM sessions ORDER BY rowid LIMIT 1")[0]
	compacted := a.ok("compact", id, "--json", "--keep-messages", "1", "--keep-tokens", "1")
	requireText(t, strings.ReplaceAll(compacted, " ", ""), `"path":"added"`, `"path":"../page"`)
}

func TestWhatCannotWorkInTheCloneIsNamedBeforeThePrompt(t *testing.T) {
	u := newGitUser(t)
	u.sh(`printf '*.bin filter=lfs\n*.key filter=crypt\n' >.gitattributes; git add .; mkdir absent
		git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),absent; git commit -qm second
		git config commit.gpgSign true; git config remote.origin.partialCloneFilter blob:none`)
	run := u.watchRun("--branch", "task", "Add\nrun: echo a >a")
	if run.wait() != 0 {
		t.Fatal(&run.stderr)
	}
	var early string
	for _, event := range run.events() {
		if event.GetPrompt() != nil {
			break
		}
		early += event.GetNotice() + "\n"
	}
	requireText(t, early, "Git LFS", `filter "crypt"`, `submodule "absent"`, "not be signed", "partial clone")
	u.expectSh("git diff --name-only main task", "a")
}
