//go:build unix

package sandboxd_test

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/dockertest"
	"github.com/longhaul/longhaul/internal/rpc"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd"
	"github.com/longhaul/longhaul/services/sandboxd/internal/sandboxtest"
)

// inRunning is begin for a container that the test owns. The arguments are RunContainer's.
func inRunning(t *testing.T, args ...string) (sandboxtest.Client, *sandboxv1.Spec) {
	t.Helper()
	client, spec := begin(t, sandboxd.Config{}, args[len(args)-1])
	spec.Network, spec.Container = "", sandboxtest.RunContainer(t, args...)
	return client, spec
}

func described(t *testing.T, client sandboxtest.Client, spec *sandboxv1.Spec) *sandboxv1.ExistingContainer {
	t.Helper()
	response, err := client.Check(t.Context(), &sandboxv1.CheckRequest{Spec: spec})
	must(t, err)
	return response.GetContainer()
}

// processes lists the command lines of a container's processes, with "zombie NAME" for a zombie.
func processes(t *testing.T, container string) []string {
	t.Helper()
	const script = `for p in /proc/[0-9]*; do
		[ $p != /proc/$$ ] && read -r _ name state _ <$p/stat || continue
		if [ $state = Z ]; then echo zombie $name; else echo $(tr '\0' ' ' <$p/cmdline); fi
	done 2>/dev/null`
	return slices.Sorted(strings.SplitSeq(dockertest.Docker(t, "exec", container, "sh", "-c", script), "\n"))
}

func living(t *testing.T, container string) []string {
	t.Helper()
	return slices.DeleteFunc(processes(t, container), func(line string) bool { return strings.HasPrefix(line, "zombie") })
}

// occupy starts a command and a program that run until they are ended, and gives the errors that they end with.
func occupy(t *testing.T, s *sandboxtest.Sandbox, container, command, seconds string) <-chan error {
	t.Helper()
	ended := make(chan error, 2)
	go func() {
		_, err := s.Try(t.Context(), command, time.Hour)
		ended <- err
	}()
	stream, err := s.Attach(t.Context())
	must(t, err)
	must(t, stream.Send(&sandboxv1.AttachRequest{Event: &sandboxv1.AttachRequest_Start{Start: &sandboxv1.Program{SandboxId: s.ID, Argv: []string{"sleep", seconds}}}}))
	go func() {
		_, err := stream.Recv()
		ended <- err
	}()
	sandboxtest.Eventually(t, "both have begun", func() bool {
		return len(slices.DeleteFunc(living(t, container), func(line string) bool { return line != "sleep "+seconds })) == 2
	})
	return ended
}

func TestARunningContainerKeepsItsUserFolderAndEnvironment(t *testing.T) {
	client, spec := inRunning(t, "--user", "nobody", "--workdir", "/var/tmp", "--env", "HOME=/tmp", "--env", "KEPT=own", "--env", "NOTE=own", dockertest.Debian)
	spec.Env = []string{"NOTE=a $b", "PATH=$HOME/bin:$PATH"}
	spec.GitUser = &sandboxv1.GitUser{Name: "Ann", Email: "ann@example.com"}
	before := dockertest.Docker(t, "diff", spec.GetContainer())
	if got, want := described(t, client, spec), (&sandboxv1.ExistingContainer{Folder: "/var/tmp", User: "nobody"}); !proto.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	s := client.Start(t, spec)
	s.Expect(t, `echo $(whoami) $PWD ~ $KEPT "$NOTE" ${PATH%%:/usr/local/bin*}`, "nobody /var/tmp /tmp own a $b /tmp/bin:/usr/local/sbin")
	stop(t, s)
	if after := dockertest.Docker(t, "diff", spec.GetContainer()); after != before {
		t.Errorf("the container's changed files went from %q to %q", before, after)
	}
}

func TestLeavingEndsTheForegroundAndNothingElse(t *testing.T) {
	for _, way := range []string{"stop", "cancel", "kill"} {
		for _, kind := range []string{"debian", "busybox", "no setsid"} {
			t.Run(way+" "+kind, func(t *testing.T) {
				image := dockertest.Debian
				if kind == "busybox" {
					image = dockertest.Busybox
				}
				peer, spec := inRunning(t, image)
				name, command := spec.GetContainer(), "setsid sleep 1003 & sleep 1001; sleep 1001"
				want := []string{"cat", "cat", "sleep 1002", "sleep 1003", "sleep 1004", "sleep 3600"}
				if kind == "no setsid" {
					dockertest.Docker(t, "exec", name, "rm", "/usr/bin/setsid")
					command, want = "sleep 1001; sleep 1001", []string{"cat", "sleep 1002", "sleep 1004", "sleep 3600"}
				}
				dockertest.Docker(t, "exec", "--detach", name, "sleep", "1004")
				client, process := sandboxtest.Spawn(t, sandboxd.Config{AnyFolder: true}, nil)
				s := client.Start(t, spec)
				// This server goes on only if it can still print.
				s.Output(t, "mkfifo /tmp/go; (read _ </tmp/go; head -c 300000 /dev/zero && exec sleep 1002) &")
				ended := occupy(t, s, name, command, "1001")
				other := peer.Start(t, spec)
				occupy(t, other, name, "sleep 2001", "2001")

				switch way {
				case "stop":
					stop(t, s)
					must(t, s.Wait())
					sandboxtest.WantError(t, <-ended, codes.Aborted)
					sandboxtest.WantError(t, <-ended, codes.Aborted)
					if left := living(t, name); slices.Contains(left, "sleep 1001") {
						t.Errorf("Stop returned with %q running", left)
					}
				case "cancel":
					s.Cancel()
				case "kill":
					must(t, process.Process.Kill())
				}
				sandboxtest.Eventually(t, "the foreground has ended", func() bool { return !slices.Contains(living(t, name), "sleep 1001") })
				if left := living(t, name); !slices.Contains(left, "sleep 2001") {
					t.Errorf("the other session's command is not among %q", left)
				}
				other.Output(t, "echo >/tmp/go")
				stop(t, other)
				var left []string
				defer func() { t.Logf("last seen: %q", left) }()
				// Each cat throws away what one server prints.
				sandboxtest.Eventually(t, "only the servers are left", func() bool {
					left = living(t, name)
					return slices.Equal(left, want)
				})
			})
		}
	}
}

func TestTheShellsLeaveNoZombies(t *testing.T) {
	for _, image := range []string{dockertest.Debian, dockertest.Busybox} {
		t.Run(image, func(t *testing.T) {
			client, spec := inRunning(t, "--read-only", "--tmpfs", "/tmp", image)
			s := client.Start(t, spec)
			for range 100 {
				s.Expect(t, "echo a | cat", "a")
			}
			must(t, s.Write(t, "/tmp/file", "text"))
			occupy(t, s, spec.GetContainer(), "exec sleep 1001", "1001")
			stop(t, s)
			sandboxtest.Eventually(t, "the shells have ended", func() bool { return len(living(t, spec.GetContainer())) == 1 })
			if left := processes(t, spec.GetContainer()); len(left) != 1 {
				t.Errorf("left %q", left)
			}
		})
	}
}

func TestAContainerThatCannotBeUsedSaysWhy(t *testing.T) {
	client, spec := inRunning(t, dockertest.Debian)
	name := spec.GetContainer()
	refused := func(code codes.Code, words ...string) {
		t.Helper()
		_, _, err := client.Prepare(t, spec)
		sandboxtest.WantError(t, err, code, words...)
		_, err = client.TryStart(t, spec)
		sandboxtest.WantError(t, err, code, words...)
	}
	s := client.Start(t, spec)
	ended := occupy(t, s, name, "sleep 1001", "1001")
	dockertest.Docker(t, "stop", name)
	for _, err := range []error{<-ended, <-ended, s.Wait(), s.Write(t, "/tmp/file", "")} {
		sandboxtest.WantError(t, err, codes.Aborted)
	}
	refused(codes.FailedPrecondition, "is not running", "exit code 137", "docker start "+name)

	dockertest.Docker(t, "start", name)
	client.Start(t, spec).Output(t, "rm /bin/sh")
	_, err := client.TryStart(t, spec)
	sandboxtest.WantError(t, err, codes.FailedPrecondition, name, "needs a POSIX shell at /bin/sh")

	spec.Container = name + "-absent"
	refused(codes.FailedPrecondition, "there is no container", "docker ps")
	spec.Container = "../images/" + name
	refused(codes.InvalidArgument, "not a container's name")
	spec.Container = client.Start(t, &sandboxv1.Spec{Workspace: spec.GetWorkspace(), Image: dockertest.Busybox, Network: "none"}).ID
	refused(codes.InvalidArgument, "another Longhaul session")
}

func TestAPausedContainerSaysSo(t *testing.T) {
	client, spec := inRunning(t, dockertest.Busybox)
	needCgroups(t, client.Start(t, spec))
	dockertest.Docker(t, "pause", spec.GetContainer())
	defer dockertest.Docker(t, "unpause", spec.GetContainer())
	_, err := client.TryStart(t, spec)
	sandboxtest.WantError(t, err, codes.FailedPrecondition, "is paused", "docker unpause")
}

func TestWhatCannotHoldInARunningContainerIsRefusedByName(t *testing.T) {
	client, good := inRunning(t, dockertest.Busybox)
	for name, bad := range map[string]*sandboxv1.Spec{
		"branch": {Branch: &sandboxv1.Branch{}}, "upload": {Upload: "one"}, "read_only": {ReadOnly: new(true)},
		"mounts": {Mounts: []*sandboxv1.Mount{{Source: good.GetWorkspace(), Target: "/in"}}}, "publish": {Publish: []string{"80"}},
		"network": {Network: "none"}, "allow_hosts": {AllowHosts: []string{"a.test"}}, "add_hosts": {AddHosts: []string{"a.test"}},
		"dockerfile": {Dockerfile: "/Dockerfile"}, "devcontainer": {Devcontainer: new(true)},
	} {
		proto.Merge(bad, good)
		_, err := client.TryStart(t, bad)
		sandboxtest.WantError(t, err, codes.InvalidArgument, "Spec."+name+" cannot go with Spec.container")
	}
	stream, err := client.SandboxServiceClient.Start(t.Context(), &sandboxv1.StartRequest{SessionId: "check", Spec: good, ProtectedCopy: true})
	must(t, err)
	_, err = stream.Recv()
	sandboxtest.WantError(t, err, codes.InvalidArgument, "Options.protect cannot go with Spec.container")

	good.ReadOnly, good.Devcontainer = new(false), new(false)
	client.Start(t, good)
}

func TestAnOperatorAllowsContainersByNameAndRevealsNoOthers(t *testing.T) {
	_, spec := inRunning(t, dockertest.Busybox)
	allowed, forbidden := spec.GetContainer(), sandboxtest.RunContainer(t, dockertest.Busybox)
	id := func(name string) string { return dockertest.Docker(t, "inspect", "--format", "{{.Id}}", name) }
	answer := func(client sandboxtest.Client, name string, code codes.Code) string {
		t.Helper()
		spec.Container = name
		_, err := client.TryStart(t, spec)
		sandboxtest.WantError(t, err, code)
		_, err = client.Check(t.Context(), &sandboxv1.CheckRequest{Spec: spec})
		sandboxtest.WantError(t, err, code)
		return strings.ReplaceAll(rpc.Message(err), name, "NAME")
	}
	if got := answer(sandboxtest.Serve(t, sandboxd.Config{}), allowed, codes.InvalidArgument); !strings.Contains(got, "sandboxd --container") {
		t.Errorf("without a pattern, got %q", got)
	}
	// The second pattern matches the forbidden container's ID, but not its name.
	client := sandboxtest.Serve(t, sandboxd.Config{Containers: []string{allowed[:20] + "*", id(forbidden)[:12] + "*"}})
	for _, name := range []string{allowed, id(allowed)} {
		spec.Container = name
		client.Start(t, spec).Expect(t, "echo in", "in")
	}
	if there, absent := answer(client, forbidden, codes.InvalidArgument), answer(client, forbidden+"x", codes.InvalidArgument); there != absent {
		t.Errorf("%q differs from %q", there, absent)
	}
	if there, absent := answer(client, id(forbidden), codes.FailedPrecondition), answer(client, id(forbidden)+"x", codes.FailedPrecondition); there != absent {
		t.Errorf("%q differs from %q", there, absent)
	}
	if err := sandboxd.Serve(context.Background(), nil, sandboxd.Config{Containers: []string{"["}}); err == nil || !strings.Contains(err.Error(), "not a pattern") {
		t.Errorf("a broken pattern gave %v", err)
	}
}

func TestAWorkspaceIsSharedOnlyWhereItIsMounted(t *testing.T) {
	open, spec := begin(t, sandboxd.Config{}, dockertest.Busybox)
	top := spec.GetWorkspace()
	for _, name := range []string{"app", "lib"} {
		put(t, filepath.Join(top, name, "file"), name)
	}
	link := filepath.Join(t.TempDir(), "link")
	must(t, os.Symlink(top+"/app", link))
	mounted := sandboxtest.RunContainer(t, "--volume", top+":/src", "--workdir", "/src/app", dockertest.Busybox)
	covered := sandboxtest.RunContainer(t, "--volume", top+":/src", "--volume", "/src/app", "--workdir", "/src/app", dockertest.Busybox)
	remote := func(roots ...string) sandboxtest.Client {
		return sandboxtest.Serve(t, sandboxd.Config{Containers: []string{"*"}, Roots: roots})
	}
	for name, c := range map[string]struct {
		client               sandboxtest.Client
		container, workspace string
		shares               bool
	}{
		"in a mounted parent": {open, mounted, top + "/app", true},
		"through a link":      {open, mounted, link, true},
		"under a root":        {remote(top), mounted, top + "/app", true},
		"under no root":       {remote(), mounted, top + "/app", false},
		"the parent":          {open, mounted, top, false},
		"a sibling":           {open, mounted, top + "/lib", false},
		"under a volume":      {open, covered, top + "/app", false},
		"on another system":   {remote(), covered, `C:\app`, false},
	} {
		if got := described(t, c.client, &sandboxv1.Spec{Workspace: c.workspace, Container: c.container}); got.GetSharesWorkspace() != c.shares {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
