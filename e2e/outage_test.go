package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/longhaul/longhaul/internal/dockertest"
	"github.com/longhaul/longhaul/internal/pgtest"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func isGoodResult(e *sessionEvent) bool {
	return e.GetToolResult().GetToolStatus() == transcriptv1.ToolStatus_TOOL_STATUS_OK
}

// await fails if the run ends without such an event.
func (w *watchedRun) await(t *testing.T, what string, match func(*sessionEvent) bool) {
	t.Helper()
	eventually(t, what, func() bool { return w.hasEnded() || w.saw(match) })
	if !w.saw(match) {
		t.Fatalf("the run ended before %s: %s", what, &w.stderr)
	}
}

func TestCompactorDown(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	var task ledgerTask
	model := task.serve(u)
	services := u.startServices()
	run := u.watchRun("Keep the ledger.")
	run.await(t, "the work has begun", isGoodResult)
	services.kill("compactor")

	run.await(t, "the run says that it waits", func(e *sessionEvent) bool {
		return strings.Contains(e.GetNotice(), "the compactor does not answer; waiting")
	})
	steps := model.Requests("step")
	if size := steps[len(steps)-1].Tokens; size < 4000 {
		t.Errorf("the steps stopped at %d tokens, in a window of 8,000", size)
	}

	task.ending.Store(true)
	services.start("compactor")
	if status := run.wait(); status != 0 {
		t.Fatalf("exit status %d: %s", status, &run.stderr)
	}
	task.check(u)
	u.requireAtLeast(1, "SELECT count(*) FROM compactions")
	for _, request := range model.Requests() {
		if request.Overflowed {
			t.Errorf("a request of %d tokens overflowed", request.Tokens)
		}
	}
}

func TestPostgresRestartsInMidTurn(t *testing.T) {
	t.Parallel()
	u, postgres := newUser(t), pgtest.Start(t)
	u.postgres = postgres.URL
	var task ledgerTask
	task.serve(u)
	u.startServices()
	run := u.watchRun("Keep the ledger.")
	run.await(t, "the work has begun", isGoodResult)
	postgres.Stop()
	run.await(t, "the run says that it waits", func(e *sessionEvent) bool { return strings.Contains(e.GetNotice(), "the store does not answer") })
	postgres.Restart(t)
	task.ending.Store(true)
	if status := run.wait(); status != 0 {
		t.Fatalf("exit status %d: %s", status, &run.stderr)
	}
	task.check(u)
	if lost := query[string](u, "SELECT text FROM messages WHERE role = 'tool' AND tool_status != 'ok'"); len(lost) > 0 {
		t.Errorf("calls were cut short: %q", lost)
	}
}

// asRoot skips a test that changes the machine, unless it may.
func asRoot(t *testing.T) {
	if _, err := os.Stat("/etc/debian_version"); err != nil || os.Getuid() != 0 {
		t.Skip("this test needs root on Debian")
	}
}

func mustRun(t *testing.T, env []string, args ...string) {
	t.Helper()
	command := exec.Command(args[0], args[1:]...)
	command.Env = env
	if result := finish(t, command); result.status != 0 {
		t.Fatalf("%q: %s", args, result.stderr)
	}
}

func TestFullDisk(t *testing.T) {
	t.Parallel()
	asRoot(t)
	u := newUser(t)
	mustRun(t, u.env, "mount", "-t", "tmpfs", "-o", "size=16m", "tmpfs", u.dataDir)
	t.Cleanup(func() { mustRun(t, u.env, "umount", u.dataDir) })
	var task ledgerTask
	task.serve(u)
	run := u.watchRun("Keep the ledger.")
	run.await(t, "the work has begun", isGoodResult)

	ballast := filepath.Join(u.dataDir, "ballast")
	if err := os.WriteFile(ballast, make([]byte, 16<<20), 0o600); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("the disk did not fill: %v", err)
	}
	if status := run.wait(); status != 1 {
		t.Errorf("exit status %d, want 1", status)
	}
	requireText(t, run.stderr.String(), "disk", "full")

	if err := os.Remove(ballast); err != nil {
		t.Fatal(err)
	}
	task.ending.Store(true)
	u.ok("run", "--continue")
	task.check(u)
}

// TestEngineRestart has an engine of its own, so that no other test notices.
func TestEngineRestart(t *testing.T) {
	t.Parallel()
	asRoot(t)
	u := newUser(t)
	name := fmt.Sprint("longhaul-restart-", os.Getpid())
	image := filepath.Join(t.TempDir(), "image.tar")
	dockertest.Docker(t, "save", "--output", image, dockertest.Busybox)
	u.env = append(u.env, "LONGHAUL_ENGINE="+name, "DOCKER_CONTEXT=", "DOCKER_HOST=unix:///run/"+name+"/docker.sock", "AGENTCTL_IMAGE="+dockertest.Busybox)
	t.Cleanup(func() {
		mustRun(t, u.env, "../scripts/engine", "down")
		mustRun(t, u.env, "rm", "-rf", "--one-file-system", "/var/lib/"+name, "/run/"+name, "/run/"+name+".lock")
	})
	mustRun(t, u.env, "../scripts/engine", "up", "none")
	mustRun(t, u.env, "docker", "load", "--input", image)

	var task ledgerTask
	task.serve(u)
	run := u.watchRun("--max-steps", "0", "Keep the ledger.")
	run.await(t, "the work has begun", isGoodResult)
	mustRun(t, u.env, "../scripts/engine", "down")
	refused := u.run("run", "Begin another.")
	if refused.status != 1 {
		t.Errorf("with no engine: exit status %d, want 1", refused.status)
	}
	requireText(t, refused.stderr, "Docker")

	task.ending.Store(true)
	mustRun(t, u.env, "../scripts/engine", "up", "none")
	// The run waits a while for its engine. On a slow machine it may have given up.
	if run.wait() != 0 {
		requireText(t, run.stderr.String(), "Docker")
		u.ok("run", "--continue")
	}
	task.check(u)
	u.requireAtLeast(1, "SELECT count(*) FROM messages WHERE role = 'tool' AND text LIKE '%sandbox%'")
	eventually(t, "that engine has no container left", func() bool {
		return dockertest.Docker(t, "--host", "unix:///run/"+name+"/docker.sock", "ps", "--all", "--quiet") == ""
	})
}
