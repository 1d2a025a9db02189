//go:build unix

package sandboxd_test

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/longhaul/longhaul/internal/dockertest"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd"
	"github.com/longhaul/longhaul/services/sandboxd/internal/sandboxtest"
)

func TestMain(m *testing.M) { sandboxtest.Main(m) }

// begin runs a test in parallel, with a service that mounts any folder, and a spec for a new workspace.
func begin(t *testing.T, config sandboxd.Config, image string) (sandboxtest.Client, *sandboxv1.Spec) {
	t.Helper()
	dockertest.Require(t)
	t.Parallel()
	spec := &sandboxv1.Spec{Workspace: dockertest.Workspace(t), Image: image, Network: "none"}
	config.AnyFolder = true
	return sandboxtest.Serve(t, config), spec
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func put(t testing.TB, name, content string) {
	t.Helper()
	must(t, os.MkdirAll(filepath.Dir(name), 0o755))
	must(t, os.WriteFile(name, []byte(content), 0o644))
}

func stop(t testing.TB, s *sandboxtest.Sandbox) {
	t.Helper()
	_, err := s.Stop(t.Context(), &sandboxv1.StopRequest{SandboxId: s.ID})
	must(t, err)
}

// needCgroups skips a test on an engine that drops a sandbox's limits, where it would fill the machine.
func needCgroups(t *testing.T, s *sandboxtest.Sandbox) {
	t.Helper()
	if dockertest.Docker(t, "info", "--format", "{{.CgroupVersion}}") == "1" && s.Output(t, "echo $(cat /proc/self/uid_map)") != "0 0 4294967295" {
		t.Skip("a rootless engine has no cgroups before version 2")
	}
}

func TestASandboxGetsWhatItsSpecNamesAndNoMore(t *testing.T) {
	client, spec := begin(t, sandboxd.Config{MemoryBytes: 1 << 30, MaxProcesses: 200}, dockertest.Busybox)
	cache, data := t.TempDir(), t.TempDir()
	put(t, data+"/input", "given")
	put(t, spec.GetWorkspace()+"/file", "mine")
	spec.ReadOnly = new(true)
	spec.Env = []string{"NOTE=first", "NOTE=a=b 'c' $d"}
	spec.Mounts = []*sandboxv1.Mount{{Source: cache, Target: "/cache"}, {Source: data, Target: "/data, too", ReadOnly: true}}
	s := client.Start(t, spec)

	s.Expect(t, `echo "$NOTE" $(cat file '/data, too/input')`, "a=b 'c' $d minegiven")
	s.Expect(t, "echo $(env | cut -d= -f1 | grep -vE '^(SHLVL|PWD|_|HOSTNAME|TERM|container)$' | sort)", "HOME NOTE PATH USER")
	s.Expect(t, "grep -c -E 'eth|sock' /proc/net/dev /proc/mounts | cut -d: -f2 | uniq", "0")
	for _, path := range []string{"file", "new", "new/below", "/data, too/input"} {
		sandboxtest.WantError(t, s.Write(t, path, "changed"), codes.PermissionDenied, "read-only")
	}
	must(t, s.Write(t, "/cache/kept", "cached"))
	if got, err := os.ReadFile(cache + "/kept"); string(got) != "cached" {
		t.Errorf("the mounted folder got %q, %v", got, err)
	}
	const format = "{{with .HostConfig}}{{.Memory}} {{.PidsLimit}} {{.Privileged}} {{.Init}}{{end}}"
	if got := dockertest.Docker(t, "inspect", "--format", format, s.ID); got != "1073741824 200 false true" {
		t.Errorf("the container has %s", got)
	}
}

func TestHomeLastsAndFilesBelongToTheUser(t *testing.T) {
	dockertest.Require(t)
	t.Parallel()
	client, workspace := sandboxtest.SpawnUnprivileged(t)
	spec := &sandboxv1.Spec{Workspace: workspace, Image: dockertest.Busybox}
	first := client.Start(t, spec)
	must(t, first.Write(t, "/home/longhaul/.local/bin/installed", "#!/bin/sh\necho still here"))
	must(t, first.Write(t, "folder/written", ""))
	first.Output(t, "chmod +x ~/.local/bin/installed; touch touched /tmp/passing")
	first.Expect(t, "head -n 1 /etc/passwd | cut -d: -f1", "root")
	// On a rootless engine the user is root, and Podman names any other itself.
	if name := first.Output(t, "whoami"); name != "longhaul" && first.Output(t, "id -u") != "0" && first.Output(t, "echo $container") != "podman" {
		t.Errorf("the user is %q", name)
	}
	stop(t, first)
	for _, name := range []string{"folder", "folder/written", "touched"} {
		if got, want := ownerOf(t, filepath.Join(workspace, name)), ownerOf(t, workspace); got != want {
			t.Errorf("%s belongs to %s, want %s", name, got, want)
		}
	}
	// Root takes the owner's place, so it finds the same HOME.
	second := sandboxtest.Serve(t, sandboxd.Config{Roots: []string{workspace}}).Start(t, spec)
	second.Expect(t, "touch touched && [ ! -e /tmp/passing ] && installed", "still here")
}

func TestTheDataFolderIsHiddenInsideAWorkspace(t *testing.T) {
	dockertest.Require(t)
	t.Parallel()
	spec := &sandboxv1.Spec{Workspace: dockertest.Workspace(t), Image: dockertest.Busybox, Network: "none"}
	data := spec.GetWorkspace() + "/state/agent"
	put(t, data+"/agent.db", "private")
	s := sandboxtest.Serve(t, sandboxd.Config{AnyFolder: true, DataDir: data}).Start(t, spec)
	s.Expect(t, "touch state/other && ! mv state moved 2>/dev/null && ls -A state/agent", "")
	sandboxtest.WantError(t, s.Write(t, "state/agent/agent.db", "changed"), codes.PermissionDenied)
}

func TestASandboxStaysOffTheServicesNetwork(t *testing.T) {
	dockertest.Require(t)
	t.Parallel()
	network := func() string {
		name := "longhaul-test-" + rand.Text()
		dockertest.Docker(t, "network", "create", name)
		t.Cleanup(func() { dockertest.Docker(t, "network", "rm", name) })
		return name
	}
	services, sandboxes := network(), network()
	spec := &sandboxv1.Spec{Workspace: dockertest.Workspace(t), Image: dockertest.Busybox, Network: services}
	open := sandboxtest.Serve(t, sandboxd.Config{AnyFolder: true})
	service := open.Start(t, spec)
	address := service.Output(t, "echo reached >page; httpd -p 8000; hostname -i")
	fetch := "timeout 1 wget -qO- http://" + address + ":8000/page"
	open.Start(t, spec).Expect(t, strings.TrimPrefix(fetch, "timeout 1 "), "reached")

	confined := sandboxtest.Serve(t, sandboxd.Config{Roots: []string{spec.GetWorkspace()}, Networks: []string{sandboxes}})
	_, err := confined.TryStart(t, spec)
	sandboxtest.WantError(t, err, codes.InvalidArgument, "does not allow the network", sandboxes)
	spec.Network = ""
	if got := confined.Start(t, spec).Run(t, "grep -o eth0 /proc/net/dev; "+fetch); got.Code == 0 || !strings.HasPrefix(got.Output, "eth0") {
		t.Errorf("got %+v, want a network that does not lead there", got)
	}

	// The host's network is refused under its ID too.
	spec.Network = dockertest.Docker(t, "network", "inspect", "--format", "{{.Id}}", "host")
	_, _, err = open.Prepare(t, spec)
	sandboxtest.WantError(t, err, codes.InvalidArgument, "cannot use the network")
}

func ownerOf(t *testing.T, name string) string {
	t.Helper()
	var info syscall.Stat_t
	must(t, syscall.Stat(name, &info))
	return fmt.Sprint(info.Uid, ":", info.Gid)
}

func TestAFullDiskLosesNothing(t *testing.T) {
	for _, image := range []string{dockertest.Debian, dockertest.Busybox} {
		t.Run(image, func(t *testing.T) {
			client, spec := begin(t, sandboxd.Config{MemoryBytes: 64 << 20}, image)
			s := client.Start(t, spec)
			s.Output(t, "cd /dev/shm && echo old >file && ! dd if=/dev/zero of=filler bs=1M")
			for _, content := range []string{"new", strings.Repeat("touch /tmp/ran\n", 100_000)} {
				sandboxtest.WantError(t, s.Write(t, "/dev/shm/file", content), codes.ResourceExhausted, "the disk is full")
			}
			s.Expect(t, "cd /dev/shm && rm filler && [ ! -e /tmp/ran ] && echo $(ls -A) $(cat file)", "file old")
			must(t, s.Write(t, "/dev/shm/file", "new"))
		})
	}
}

func TestASandboxOutlivesRoughCommands(t *testing.T) {
	client, spec := begin(t, sandboxd.Config{MemoryBytes: 64 << 20, MaxProcesses: 40}, dockertest.Debian)
	s := client.Start(t, spec)
	needCgroups(t, s)
	for _, command := range []string{
		"pkill sh", "pkill cat", "pkill -9 -x cat", "kill -9 $PPID", "rm -rf /tmp/* ~/.[!.]*",
		"python3 -c 'bytearray(b\"x\" * 2**28)'",
		"sh -c 'while :; do sleep 600 & done'; kill 0",
	} {
		s.Run(t, command)
		sandboxtest.Eventually(t, "no sleep is left", func() bool { return s.Run(t, "pgrep sleep").Code == 1 })
		s.Expect(t, "echo alive # after "+command, "alive")
	}
}

func TestASandboxThatCanStartNoProcessIsGivenUp(t *testing.T) {
	client, spec := begin(t, sandboxd.Config{MaxProcesses: 30}, dockertest.Debian)
	s := client.Start(t, spec)
	needCgroups(t, s)
	put(t, spec.GetWorkspace()+"/hog.py", `
import _thread, time
while True:
    try:
        _thread.start_new_thread(time.sleep, (600,))
    except RuntimeError:
        time.sleep(0.01)
`)
	command := "python3 hog.py &"
	var err error
	sandboxtest.Eventually(t, "a command is refused", func() bool {
		_, err = s.Try(t.Context(), command, time.Minute)
		command = "true"
		return err != nil
	})
	sandboxtest.WantError(t, err, codes.Aborted, "limit of processes")
	sandboxtest.WantError(t, s.Wait(), codes.Aborted)
}

func BenchmarkSandbox(b *testing.B) {
	dockertest.Require(b)
	spec := &sandboxv1.Spec{Workspace: dockertest.Workspace(b), Image: dockertest.Debian}
	client := sandboxtest.Serve(b, sandboxd.Config{AnyFolder: true})
	s := client.Start(b, spec)
	text := strings.Repeat("a line of a source file\n", 400)
	put(b, spec.GetWorkspace()+"/file", text)
	for _, call := range []struct {
		name string
		do   func(*testing.B)
	}{
		{"Prepare", func(b *testing.B) { _, _, err := client.Prepare(b, spec); must(b, err) }},
		{"StartAndStop", func(b *testing.B) { stop(b, client.Start(b, spec)) }},
		{"Exec", func(b *testing.B) { s.Output(b, "true") }},
		{"Flood1GB", func(b *testing.B) { s.Output(b, "head -c 1000000000 /dev/zero") }},
		{"ReadFile", func(b *testing.B) { _, err := s.Read(b, "file"); must(b, err) }},
		{"WriteFile", func(b *testing.B) { must(b, s.Write(b, "file", text)) }},
	} {
		b.Run(call.name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				call.do(b)
			}
		})
	}
}
