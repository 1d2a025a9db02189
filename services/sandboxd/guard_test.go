//go:build unix

package sandboxd_test

import (
	"path/filepath"
	"testing"

	"github.com/longhaul/longhaul/internal/dockertest"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd"
	"github.com/longhaul/longhaul/services/sandboxd/internal/sandboxtest"
)

const repository = "git init -q; echo old >file; git add .; " + commit + "; "

func wantRefused(t *testing.T, s *sandboxtest.Sandbox, commands ...string) {
	t.Helper()
	for _, command := range commands {
		if s.Run(t, command).Code == 0 {
			t.Errorf("%q succeeded", command)
		}
	}
}

// subfolder moves a spec into a folder of its workspace.
func subfolder(t *testing.T, spec *sandboxv1.Spec, name string) {
	spec.Workspace = filepath.Join(spec.GetWorkspace(), name)
	t.Cleanup(func() { dockertest.Release(t, spec.GetWorkspace()) })
}

func TestNestedRepositoriesAndMissingHooksAreGuarded(t *testing.T) {
	client, spec := begin(t, sandboxd.Config{}, dockertest.Debian)
	onHost(t, spec.GetWorkspace(), "mkdir -p deep/back; cd deep/back; "+repository+`
		git config core.hooksPath tools/hooks; git config include.path ../../../team.cfg; git config includeIf.onbranch:later.path ../later.cfg
		printf '[core]\nhooksPath = ../shared-hooks\n' >../../team.cfg`)
	s := client.Start(t, spec)
	wantRefused(t, s,
		"echo x >>deep/back/.git/config", "echo x >>team.cfg", "echo x >>deep/back/later.cfg", "rm deep/back/later.cfg",
		"mkdir -p deep/back/tools/hooks && touch deep/back/tools/hooks/pre-commit", "mkdir -p deep/shared-hooks && touch deep/shared-hooks/pre-commit",
		"mv deep/back/tools deep/back/moved", "mv deep moved")
	s.Expect(t, "cd deep/back; echo new | tee file >tools/other; git status --short file", "M file")
}

func TestGitWorksFromASubfolder(t *testing.T) {
	client, spec := begin(t, sandboxd.Config{}, dockertest.Debian)
	onHost(t, spec.GetWorkspace(), "mkdir -p apps/web/src; echo old >apps/web/src/page; "+repository+"git config core.hooksPath apps/web/hooks")
	subfolder(t, spec, "apps/web")
	s := client.Start(t, spec)
	s.Expect(t, "echo new | tee src/page >added; git status --short", "M src/page\n?? added")
	s.Expect(t, "git -C src diff --relative --name-only; git log --format=%s -- /workspace/src", "page\nchange")
	s.Expect(t, "mkdir /tmp/own; cd /tmp/own; "+repository+"git rev-list --count HEAD", "1")
	wantRefused(t, s, "cat /repository/file", "echo x >>/repository/.git/config", "mkdir -p hooks && touch hooks/pre-commit", commit)
}

func TestARepositoryThatDoesNotTrackTheWorkspaceStaysOut(t *testing.T) {
	client, spec := begin(t, sandboxd.Config{}, dockertest.Debian)
	onHost(t, spec.GetWorkspace(), repository+"mkdir project")
	subfolder(t, spec, "project")
	wantRefused(t, client.Start(t, spec), "git log", "ls /repository")
}

func TestGitWorksInAWorktreeWithARelativePointerAndASubmodule(t *testing.T) {
	client, spec := begin(t, sandboxd.Config{}, dockertest.Debian)
	onHost(t, spec.GetWorkspace(), "mkdir part trunk; cd part; "+repository+"cd ../trunk; "+repository+`
		git -c protocol.file.allow=always submodule -q add ../part; `+commit+`
		git worktree add -q ../side; cd ../side; git -c protocol.file.allow=always submodule -q update --init
		echo 'gitdir: ../trunk/.git/worktrees/side' >.git`)
	subfolder(t, spec, "side")
	client.Start(t, spec).Expect(t, "echo new | tee file >part/file; git diff --name-only; git -C part status --short", "file\npart\n M file")
}

func TestPruningInTheSandboxSparesTheHostsWorktrees(t *testing.T) {
	client, spec := begin(t, sandboxd.Config{}, dockertest.Debian)
	top := spec.GetWorkspace()
	onHost(t, top, "mkdir trunk; cd trunk; "+repository+"git worktree add -q ../east; git worktree add -q ../west")
	subfolder(t, spec, "east")
	spec.GitWrite, spec.GitUser = new(true), &sandboxv1.GitUser{Name: `A "quoted" \ name`, Email: "a@example.com"}
	client.Start(t, spec).Expect(t, "git worktree prune 2>/dev/null; echo new >file; git commit -qam new; git log -1 --format=%an", `A "quoted" \ name`)
	onHost(t, top, "git -C east log; git -C west log")
}
