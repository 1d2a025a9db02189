//go:build unix

package sandboxd_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/longhaul/longhaul/internal/dockertest"
	"github.com/longhaul/longhaul/services/sandboxd"
	"github.com/longhaul/longhaul/services/sandboxd/internal/sandboxtest"
)

const commit = "git -c user.name=test -c user.email=test@example.com commit -qam change"

func onHost(t *testing.T, folder, script string) {
	t.Helper()
	command := exec.Command("sh", "-ec", script)
	command.Dir = folder
	command.Env = append(os.Environ(), "GIT_CONFIG_GLOBAL=/dev/null", "GIT_CONFIG_NOSYSTEM=1")
	if output, err := command.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v: %s", script, err, output)
	}
}

func TestGitIsReadOnlyUnlessAsked(t *testing.T) {
	client, spec := begin(t, sandboxd.Config{}, dockertest.Debian)
	onHost(t, spec.GetWorkspace(), "git init -q; mkdir -p tools/hooks; git config core.hooksPath tools/hooks; echo old >file; git add .; "+commit)
	s := client.Start(t, spec)
	s.Expect(t, "echo new >file; git status --short; git diff | tail -n 1", "M file\n+new")
	for _, path := range []string{".git/config", ".git/hooks/pre-commit", "tools/hooks/pre-commit"} {
		sandboxtest.WantError(t, s.Write(t, path, "changed"), codes.PermissionDenied, "read-only")
	}
	for _, command := range []string{commit, "mv .git moved", "mv tools moved"} {
		if s.Run(t, command).Code == 0 {
			t.Errorf("%q succeeded", command)
		}
	}
	must(t, s.Write(t, "tools/other", "free"))

	spec.GitWrite = new(true)
	client.Start(t, spec).Expect(t, commit+" && git rev-list --count HEAD", "2")
}

func TestGitWorksInALinkedWorktree(t *testing.T) {
	client, spec := begin(t, sandboxd.Config{}, dockertest.Debian)
	main, err := filepath.EvalSymlinks(t.TempDir())
	must(t, err)
	onHost(t, main, "git init -q; echo old >file; git add .; "+commit+"; git worktree add -q --detach '"+spec.GetWorkspace()+"'")
	s := client.Start(t, spec)
	s.Expect(t, "echo new >file; git status --short; git diff | tail -n 1", "M file\n+new")
	s.Expect(t, "ls -A '"+main+"'", ".git")
	for _, path := range []string{".git", main + "/.git/config"} {
		sandboxtest.WantError(t, s.Write(t, path, "changed"), codes.PermissionDenied, "read-only")
	}
}
