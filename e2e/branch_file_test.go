package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/longhaul/longhaul/internal/dockertest"
)

// committed lists every path that the branch task's own commits have touched.
const committed = "git log --format= --name-only main..task | sort -u"

func TestBranchFilesAreThereAndNeverCommitted(t *testing.T) {
	u := newGitUser(t)
	u.sh(`echo secret-one >.env; mkdir -p keys/deep; echo key >'keys/deep/a [1].pem'; echo 'echo tool' >keys/tool; chmod +x keys/tool
		echo local >web/a.local; ln -s ../.env web/linked`)
	u.expectExit(0, argv("run", "--branch", "task", "--branch-file", ".env", "--branch-file", "keys", "--branch-file", "**/*.local",
		"--branch-file", filepath.Join(u.workspace, "web"), "--branch-file", "absent",
		"Work\nrun: wc -c <.env; cat keys/deep/* web/a.local; keys/tool; cmp .env web/linked; git status --short; touch a; git add -A; git commit -qm mine"),
		"Output: 11\nkey\nlocal\ntool\n", `"absent" matches no untracked file`)
	u.ok("run", "--continue", "Unhide\nrun: printf '!.env\\n!tool\\n' >.gitignore; : >.git/info/exclude; git add -f web/a.local; touch b")
	u.expectSh(committed, ".gitignore\na\nb")

	const look = "Look\nrun: wc -c <.env; keys/tool; cat web/a.local"
	fork := strings.TrimSpace(u.ok("sessions", "fork", u.latestID()))
	u.expectExit(0, argv("run", "--session", fork, look), "Output: 11\ntool\nlocal")
	u.ok("sessions", "rm", fork)
	u.ok("undo")
	u.expectExit(0, argv("land", "--until", "keys/tool && test -s .env"), "the check passed")
	u.expectSh("git ls-files; grep -rls secret-one "+u.dataDir+" --exclude-dir=clones || :", ".gitignore\na\npage\nweb/page")
}

func TestBranchFilesFollowTheUsersChanges(t *testing.T) {
	u := newGitUser(t)
	u.env = append(u.env, "AGENTCTL_BRANCH_FILE=.env")
	u.sh("echo one >.env")
	u.ok("run", "--branch", "task", "Edit\nrun: echo mine >>.env; touch a")
	u.expectExit(0, argv("run", "--continue", "Look\nrun: cat .env"), "Output: one\nmine")
	u.sh("echo two >.env")
	u.ok("run", "--continue", "--protect", ".env", "--until", "grep -x two .env", "Look")
	u.sh("echo three >.env")
	u.expectExit(0, argv("land", "--until", "grep -x three .env"), "the check passed")
	u.expectExit(0, argv("run", "--branch-file", "page", "Without a branch the setting is ignored"))
}

func TestABranchFileThatTheModelCommitsStaysInTheClone(t *testing.T) {
	u := newGitUser(t)
	u.sh("echo secret >.env")
	u.expectExit(3, argv("run", "--branch", "task", "--branch-file", ".env",
		"Slip\nrun: git add -f .env; git commit -qm in; git rm -q --cached .env; git commit -qm out; touch a"), "new commits hold .env")
	u.expectSh(committed+"; git cat-file -e $(git hash-object .env) 2>/dev/null || echo absent", "absent")
	u.expectExit(1, argv("sessions", "rm", u.latestID()), "--force")
	u.repair.Store(new("git reset -q --soft main"))
	u.ok("run", "--continue")
	u.expectSh(committed, "a")
}

func TestABranchFileThatTheUserComesToTrackLands(t *testing.T) {
	u := newGitUser(t)
	u.sh("echo public >.env")
	u.ok("run", "--branch", "task", "--branch-file", ".env", "Edit\nrun: echo theirs >page")
	u.sh("echo mine >page; git add -f .env page; git commit -qm tracked")
	u.repair.Store(new("echo both >page"))
	u.ok("land")
	u.expectSh("git show main:.env main:page", "public\nboth")
}

func TestBranchFilesFromASubfolderReachARemoteSandbox(t *testing.T) {
	u := newGitUser(t)
	u.startServices()
	u.workspace = t.TempDir()
	u.initRepository()
	u.sh("echo top >.env; echo web >web/.env")
	u.expectExit(0, argv("run", "--workspace", "web", "--branch", "task", "--branch-file", ".env", "--branch-file", "../.env", "Look\nrun: cat .env ../.env"),
		"gets a copy", "Output: web\ntop")
}

func TestBadBranchFilesAreRefused(t *testing.T) {
	u := newGitUser(t)
	outside := dockertest.Workspace(t)
	u.sh("echo secret >" + outside + "/key; mkdir planted many; ln -s " + outside + "/key planted/link; ln -s " + outside + ` away; ln -s .git/config config
		head -c 17000000 /dev/zero >large; (cd many; touch $(seq 201))
		git switch -qc old; touch was; git add was; git commit -qm old; git switch -q main; touch was`)
	for name, text := range map[string]string{
		"page":           "git tracks it",
		"../key":         "outside the repository",
		outside + "/key": "outside the repository",
		"planted":        `"planted/link" leads to a place outside the repository`,
		"away/key":       "outside the repository",
		".git/config":    "in .git",
		"config":         "leads to a place in .git",
		"large":          "16 MiB in all; name fewer with --branch-file, or use --mount",
		"many":           "at most 200 files",
		"was":            `the task's branch tracks "was"`,
	} {
		u.expectExit(2, argv("run", "--branch", "old", "--branch-file", name, "Go"), text)
	}
	u.sh("echo secret >.env; ln -s ../.env web/.env")
	u.expectExit(2, argv("run", "--branch", "new", "--workspace", "web", "--branch-file", ".env", "Go"), "outside the workspace")
	if n := len(u.model.Requests("step")); n > 0 {
		t.Errorf("%d steps were taken", n)
	}
}
