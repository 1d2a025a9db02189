//go:build unix

package contract

import (
	"cmp"
	"crypto/rand"
	"os"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/dockertest"
	"github.com/longhaul/longhaul/internal/rpc"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd"
	"github.com/longhaul/longhaul/services/sandboxd/internal/pods/podstest"
	"github.com/longhaul/longhaul/services/sandboxd/internal/sandboxtest"
)

func TestMain(m *testing.M) { podstest.Main(m) }

func TestContract(t *testing.T) {
	if address := os.Getenv("LONGHAUL_SANDBOX_ADDR"); address != "" {
		conn, err := rpc.AccessFromEnv().Dial(address)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		check(t, sandboxtest.Client{SandboxServiceClient: sandboxv1.NewSandboxServiceClient(conn), Conn: conn}, &sandboxv1.Spec{
			Workspace: cmp.Or(os.Getenv("LONGHAUL_SANDBOX_WORKSPACE"), dockertest.Workspace(t)),
			Image:     cmp.Or(os.Getenv("LONGHAUL_SANDBOX_IMAGE"), dockertest.Debian),
			Container: os.Getenv("LONGHAUL_SANDBOX_CONTAINER"),
		})
		return
	}
	dockertest.Require(t)
	for name, image := range map[string]string{"debian": dockertest.Debian, "busybox": dockertest.Busybox} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			spec := &sandboxv1.Spec{Workspace: dockertest.Workspace(t), Image: image}
			check(t, sandboxtest.Serve(t, sandboxd.Config{AnyFolder: true}), spec)
		})
		t.Run("running "+name, func(t *testing.T) {
			t.Parallel()
			folder := t.TempDir()
			if err := os.Chmod(folder, 0o777); err != nil {
				t.Fatal(err)
			}
			// Its root is read-only, its first process reaps nothing, and the service does not have the workspace.
			running := sandboxtest.RunContainer(t, "--user", "4321:4321", "--read-only", "--workdir", "/the app",
				"--volume", folder+":/the app", "--tmpfs", "/tmp:mode=1777", "--env", "HOME=/tmp", image)
			spec := &sandboxv1.Spec{Workspace: "/not/here", Image: image, Container: running}
			check(t, sandboxtest.Serve(t, sandboxd.Config{Containers: []string{running}}), spec)
		})
	}
	t.Run("unprivileged", func(t *testing.T) {
		t.Parallel()
		client, workspace := sandboxtest.SpawnUnprivileged(t)
		check(t, client, &sandboxv1.Spec{Workspace: workspace, Image: dockertest.Debian})
	})
}

func TestContractOnPods(t *testing.T) {
	if os.Getenv("LONGHAUL_SANDBOX_ADDR") != "" {
		t.Skip("another service is being tested")
	}
	t.Run("debian, through two replicas in turn", func(t *testing.T) {
		t.Parallel()
		namespace := podstest.NewNamespace(t)
		first, _ := namespace.Spawn(t)
		second, _ := namespace.Spawn(t)
		check(t, podstest.InTurn(first, second), &sandboxv1.Spec{Workspace: "/project", Image: podstest.Debian})
	})
	t.Run("busybox, for a sandboxd that is root", func(t *testing.T) {
		t.Parallel()
		check(t, podstest.NewNamespace(t).Serve(t), &sandboxv1.Spec{Workspace: "/project", Image: podstest.Busybox})
	})
}

// subject is a sandbox, with a new folder in its workspace.
type subject struct {
	*sandboxtest.Sandbox
	// top is where commands start, and dir is relative to it.
	top, dir string
	// reaps is false where the container is not the service's, and may keep zombies.
	reaps bool
}

func check(t *testing.T, client sandboxtest.Client, spec *sandboxv1.Spec) {
	own := spec.GetContainer() == ""
	image, _, err := client.Prepare(t, spec)
	if status.Code(err) == codes.PermissionDenied {
		spec.Upload = client.Upload(t, nil)
		image, _, err = client.Prepare(t, spec)
	}
	if err != nil || own && image != spec.GetImage() {
		t.Fatalf("Prepare gave %q, %v", image, err)
	}
	spec.Image = image
	described, err := client.Check(t.Context(), &sandboxv1.CheckRequest{Spec: spec})
	if err != nil || described.GetImage() != spec.GetImage() || !described.GetImagePresent() || described.GetEngineVersion() == "" {
		t.Errorf("Check gave %v, %v", described, err)
	}
	sandbox := client.Start(t, spec)
	top, groups := cmp.Or(described.GetContainer().GetFolder(), "/workspace"), []map[string]func(*testing.T, subject){execCases, attachCases, fileCases}
	if own {
		groups = append(groups, hardeningCases)
	}
	for _, cases := range groups {
		for name, test := range cases {
			t.Run(name, func(t *testing.T) {
				dir := "contract-" + rand.Text()
				sandbox.Output(t, "mkdir "+dir)
				test(t, subject{sandbox, top, dir, own})
				sandbox.Output(t, "chmod -R u+rwX "+dir+"; rm -r "+dir)
			})
		}
	}
	t.Run("Stop ends the stream with OK, and may be repeated", func(t *testing.T) {
		for range 2 {
			if _, err := client.Stop(t.Context(), &sandboxv1.StopRequest{SandboxId: sandbox.ID}); err != nil {
				t.Error(err)
			}
		}
		if err := sandbox.Wait(); err != nil {
			t.Error(err)
		}
		wantAborted(t, sandbox)
	})
	t.Run("a sandbox ends with its stream", func(t *testing.T) {
		sandbox := client.Start(t, spec)
		sandbox.Cancel()
		sandboxtest.Eventually(t, "the sandbox is gone", func() bool { return sandbox.Write(t, "/tmp/alive", "") != nil })
		wantAborted(t, sandbox)
	})
	t.Run("a sandbox with a fence stops those that it replaces", func(t *testing.T) {
		session := rand.Text()
		start := func(session string, fence int64) *sandboxtest.Sandbox {
			started, err := client.TryRequest(t, &sandboxv1.StartRequest{SessionId: session, Spec: spec, Fence: fence})
			if err != nil {
				t.Fatal(err)
			}
			return started
		}
		spared, replaced := []*sandboxtest.Sandbox{start(session, 0), start(rand.Text(), 1), start(session, 3)}, start(session, 1)
		for range 2 {
			next := start(session, 2)
			wantAborted(t, replaced)
			replaced = next
		}
		for _, sandbox := range spared {
			sandbox.Expect(t, "echo alive", "alive")
		}
	})
	t.Run("a bad spec is refused", func(t *testing.T) {
		for _, bad := range []*sandboxv1.Spec{
			{Network: "host"}, {Network: "container:other"}, {Env: []string{"NAME"}}, {Publish: []string{"port"}},
			{Mounts: []*sandboxv1.Mount{{Source: spec.GetWorkspace(), Target: "relative"}}},
		} {
			bad.Workspace, bad.Upload, bad.Image, bad.Container = spec.GetWorkspace(), spec.GetUpload(), spec.GetImage(), spec.GetContainer()
			_, _, err := client.Prepare(t, bad)
			sandboxtest.WantError(t, err, codes.InvalidArgument)
			_, err = client.TryStart(t, bad)
			sandboxtest.WantError(t, err, codes.InvalidArgument)
		}
	})
}

func wantAborted(t *testing.T, s *sandboxtest.Sandbox) {
	t.Helper()
	_, execErr := s.Try(t.Context(), "true", long)
	_, readErr := s.Read(t, "/etc/passwd")
	_, listErr := s.ListDir(t.Context(), &sandboxv1.ListDirRequest{SandboxId: s.ID})
	_, attachErr := finish(attach(t.Context(), t, s, &sandboxv1.Program{Argv: []string{"true"}}))
	for _, err := range []error{execErr, readErr, listErr, attachErr, s.Write(t, "/tmp/late", "")} {
		sandboxtest.WantError(t, err, codes.Aborted)
	}
}

// waitUntilDead takes a process that nobody has waited for as alive, so it finds zombies too, where the service must reap them.
func (s subject) waitUntilDead(t *testing.T, pids string) {
	t.Helper()
	if pids == "" {
		t.Fatal("the command printed no process ID")
	}
	dead := "[ ! -e /proc/$pid ]"
	if !s.reaps {
		dead += " || grep -qs '^State:.Z' /proc/$pid/status"
	}
	sandboxtest.Eventually(t, "the processes "+pids+" are gone", func() bool {
		return s.Output(t, "for pid in $(echo '"+pids+"'); do "+dead+" || echo alive; done") == ""
	})
}
