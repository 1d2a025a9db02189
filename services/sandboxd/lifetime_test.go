//go:build unix

package sandboxd_test

import (
	"context"
	"io"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/longhaul/longhaul/internal/dockertest"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd"
	"github.com/longhaul/longhaul/services/sandboxd/internal/sandboxtest"
)

func containers(t *testing.T, spec *sandboxv1.Spec) []string {
	t.Helper()
	return dockertest.Containers(t, "longhaul.workspace="+spec.GetWorkspace())
}

func TestAKilledOwnerLeavesNoContainerAndALivePeerKeepsItsOwn(t *testing.T) {
	peer, spec := begin(t, sandboxd.Config{}, dockertest.Busybox)
	kept := peer.Start(t, spec)
	client, process := sandboxtest.Spawn(t, sandboxd.Config{AnyFolder: true}, nil)
	doomed := client.Start(t, spec)
	doomed.Output(t, "sleep 600 &")
	// What a kill between making and starting leaves, and what a live peer is about to start.
	unstarted := func(like *sandboxtest.Sandbox) string {
		owner := dockertest.Docker(t, "inspect", "--format", `{{index .Config.Labels "longhaul.owner"}}`, like.ID)
		return dockertest.Docker(t, "create", "--label", "longhaul.owner="+owner, "--label", "longhaul.workspace="+spec.GetWorkspace(), dockertest.Busybox)
	}
	unstarted(doomed)
	want := []string{kept.ID, unstarted(kept)}
	defer dockertest.Docker(t, "rm", want[1])

	must(t, process.Process.Kill())
	sandboxtest.Eventually(t, "the container has removed itself", func() bool { return !slices.Contains(containers(t, spec), doomed.ID) })
	_ = process.Wait()
	t.Run("restart", func(t *testing.T) { sandboxtest.Serve(t, sandboxd.Config{ReapAtOnce: true}) })
	if got := containers(t, spec); !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		t.Errorf("left %v, want %v", got, want)
	}
	kept.Expect(t, "echo alive", "alive")
}

func TestALostContainerAborts(t *testing.T) {
	client, spec := begin(t, sandboxd.Config{}, dockertest.Busybox)
	s := client.Start(t, spec)
	ended := make(chan error)
	go func() {
		_, err := s.Try(t.Context(), "touch began; sleep 600", time.Minute)
		ended <- err
	}()
	sandboxtest.Eventually(t, "the command has begun", func() bool {
		_, err := os.Stat(spec.GetWorkspace() + "/began")
		return err == nil
	})
	dockertest.Docker(t, "kill", s.ID)
	sandboxtest.WantError(t, <-ended, codes.Aborted, "start another")
	sandboxtest.WantError(t, s.Wait(), codes.Aborted)
	sandboxtest.WantError(t, s.Write(t, "file", ""), codes.Aborted)
}

func TestSandboxesAreLimitedAndIdleOnesEnd(t *testing.T) {
	client, spec := begin(t, sandboxd.Config{MaxSandboxes: 1, IdleTimeout: 2 * time.Second}, dockertest.Busybox)
	_, err := client.TryStart(t, &sandboxv1.Spec{})
	sandboxtest.WantError(t, err, codes.InvalidArgument)
	s := client.Start(t, spec)
	_, err = client.TryStart(t, spec)
	sandboxtest.WantError(t, err, codes.ResourceExhausted, "limit of 1", "--max-sandboxes")
	s.Expect(t, "sleep 2.2; echo not idle", "not idle")
	sandboxtest.WantError(t, s.Wait(), codes.Aborted, "after 2s without a call")
	stop(t, client.Start(t, spec))
	if left := containers(t, spec); len(left) > 0 {
		t.Errorf("left %v", left)
	}
}

func TestAnUploadTakesItsHomeWithIt(t *testing.T) {
	dockertest.Require(t)
	t.Parallel()
	data := dockertest.Workspace(t)
	upload := filepath.Join(data, "uploads", "first")
	put(t, upload+"/file", "uploaded")
	homes := func() string {
		return dockertest.Docker(t, "volume", "ls", "--quiet", "--filter", "label=longhaul.workspace="+upload)
	}
	config := sandboxd.Config{DataDir: data, ReapAtOnce: true}
	t.Run("in use", func(t *testing.T) {
		client := sandboxtest.Serve(t, config)
		spec := &sandboxv1.Spec{Workspace: t.TempDir(), Image: dockertest.Busybox}
		_, _, err := client.Prepare(t, spec)
		sandboxtest.WantError(t, err, codes.PermissionDenied, "upload")
		spec.Upload = "first"
		client.Start(t, spec).Expect(t, "cat file; grep eth /proc/net/dev; true", "uploaded")
	})
	if homes() == "" {
		t.Fatal("HOME did not last")
	}
	must(t, os.RemoveAll(upload))
	t.Run("deleted", func(t *testing.T) { sandboxtest.Serve(t, config) })
	if left := homes(); left != "" {
		t.Errorf("left %s", left)
	}
}

// relay passes connections on to the engine until cut is called, which is how a restart looks from outside.
func relay(t *testing.T, socket, engine string) (cut func()) {
	t.Helper()
	listener, err := net.Listen("unix", socket)
	must(t, err)
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			far, err := net.Dial("unix", engine)
			if err != nil {
				_ = near.Close()
				continue
			}
			closeBoth := func() { _, _ = near.Close(), far.Close() }
			context.AfterFunc(ctx, closeBoth)
			go func() { _, _ = io.Copy(far, near); closeBoth() }()
			go func() { _, _ = io.Copy(near, far); closeBoth() }()
		}
	}()
	cut = func() { _ = listener.Close(); cancel() }
	t.Cleanup(cut)
	return cut
}

func TestAnEngineMayComeAndGo(t *testing.T) {
	dockertest.Require(t)
	spec := &sandboxv1.Spec{Workspace: dockertest.Workspace(t), Image: dockertest.Busybox, Network: "none"}
	engine := sandboxtest.EngineSocket(t)
	folder, err := os.MkdirTemp("", "engine")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	socket := folder + "/socket"
	t.Setenv("DOCKER_HOST", "unix://"+socket)
	client := sandboxtest.Serve(t, sandboxd.Config{AnyFolder: true})
	for range 2 {
		_, _, err = client.Prepare(t, spec)
		sandboxtest.WantError(t, err, codes.FailedPrecondition, "no Docker engine answers at unix://"+socket, "start Docker")
		_, err = client.TryStart(t, spec)
		sandboxtest.WantError(t, err, codes.FailedPrecondition, "no Docker engine answers")
		cut := relay(t, socket, engine)
		s := client.Start(t, spec)
		s.Expect(t, "echo alive", "alive")
		cut()
		sandboxtest.WantError(t, s.Wait(), codes.Aborted)
	}
	relay(t, socket, engine)
	sandboxtest.Eventually(t, "the containers have removed themselves", func() bool { return len(containers(t, spec)) == 0 })
}
