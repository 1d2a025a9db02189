//go:build unix

package sandboxtest

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"reflect"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"go.uber.org/goleak"

	"github.com/longhaul/longhaul/internal/dockertest"
	"github.com/longhaul/longhaul/internal/rpc"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd"
)

const (
	configVariable = "LONGHAUL_TEST_SANDBOXD_CONFIG"
	// Stranger is a user and a group that no test image knows.
	Stranger = 23456
)

// Serve runs the service in this process until the test ends.
func Serve(t testing.TB, config sandboxd.Config) Client {
	t.Helper()
	return ServeWith(t, func(ctx context.Context, listener net.Listener) error { return sandboxd.Serve(ctx, listener, config) })
}

// ServeWith is Serve for any sandbox service.
func ServeWith(t testing.TB, serve func(context.Context, net.Listener) error) Client {
	t.Helper()
	listener, conn, err := rpc.InMemory()
	must(t, err)
	ctx, stop := context.WithCancel(context.Background())
	served := make(chan error, 1)
	go func() { served <- serve(ctx, listener) }()
	t.Cleanup(func() {
		stop()
		if err := <-served; err != nil {
			t.Errorf("Serve: %v", err)
		}
		_ = conn.Close()
	})
	return Client{sandboxv1.NewSandboxServiceClient(conn), conn}
}

// Main is the TestMain of a package that calls Spawn. It fails if a goroutine outlives the tests.
func Main(m *testing.M) {
	ServeIfSpawned(sandboxd.Serve)
	goleak.VerifyTestMain(m)
}

// ServeIfSpawned serves and exits, if this process was spawned with a config of this type.
func ServeIfSpawned[Config any](serve func(context.Context, net.Listener, Config) error) {
	text, spawned := strings.CutPrefix(os.Getenv(configVariable), reflect.TypeFor[Config]().String())
	if !spawned {
		return
	}
	if err := serveSpawned(text, serve); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	os.Exit(0)
}

func serveSpawned[Config any](text string, serve func(context.Context, net.Listener, Config) error) error {
	var config Config
	if err := json.Unmarshal([]byte(text), &config); err != nil {
		return err
	}
	listener, err := net.FileListener(os.NewFile(3, "listener"))
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM)
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		stop()
	}()
	return serve(ctx, listener, config)
}

// Spawn runs the service in a process of its own, which ends with the test. A nil user is this one.
func Spawn[Config any](t testing.TB, config Config, user *syscall.Credential) (Client, *exec.Cmd) {
	t.Helper()
	// A test's own folder has too long a path for a socket.
	home, err := os.MkdirTemp("", "sandboxd")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(home) })
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: filepath.Join(home, "socket")})
	must(t, err)
	listener.SetUnlinkOnClose(false)
	defer listener.Close()
	file, err := listener.File()
	must(t, err)
	defer file.Close()
	text, err := json.Marshal(config)
	must(t, err)

	command := exec.Command(os.Args[0])
	command.Env = append(os.Environ(), configVariable+"="+reflect.TypeFor[Config]().String()+string(text))
	command.ExtraFiles, command.Stderr = []*os.File{file}, os.Stderr
	if user != nil {
		must(t, os.Chown(home, int(user.Uid), int(user.Gid)))
		// The test binary lies in a private folder.
		command.Path, command.Dir = "/proc/self/exe", home
		command.Env = append(command.Env, "HOME="+home)
		command.SysProcAttr = &syscall.SysProcAttr{Credential: user}
	}
	stdin, err := command.StdinPipe()
	must(t, err)
	must(t, command.Start())
	conn, err := rpc.Dial("unix:" + listener.Addr().String())
	must(t, err)
	t.Cleanup(func() {
		_ = conn.Close()
		_ = stdin.Close()
		_ = command.Wait()
	})
	return Client{sandboxv1.NewSandboxServiceClient(conn), conn}, command
}

// SpawnUnprivileged runs the service as a user other than root, and makes a workspace for that user.
func SpawnUnprivileged(t testing.TB) (client Client, workspace string) {
	t.Helper()
	workspace = dockertest.Workspace(t)
	var user *syscall.Credential
	if os.Getuid() == 0 && runtime.GOOS == "linux" {
		socket, err := os.Stat(EngineSocket(t))
		must(t, err)
		user = &syscall.Credential{Uid: Stranger, Gid: Stranger, Groups: []uint32{socket.Sys().(*syscall.Stat_t).Gid}}
		must(t, os.Chmod(filepath.Dir(workspace), 0o755))
		must(t, os.Chown(workspace, Stranger, Stranger))
	}
	data := t.TempDir()
	if user != nil {
		must(t, os.Chown(data, Stranger, Stranger))
	}
	client, _ = Spawn(t, sandboxd.Config{Roots: []string{workspace}, DataDir: data}, user)
	return client, workspace
}

// EngineSocket is the path of the socket of the engine that the tests use.
func EngineSocket(t testing.TB) string {
	t.Helper()
	host := cmp.Or(os.Getenv("DOCKER_HOST"), dockertest.Docker(t, "context", "inspect", "--format", "{{.Endpoints.docker.Host}}"))
	socket, ok := strings.CutPrefix(host, "unix://")
	if !ok {
		t.Skipf("this test needs an engine on a Unix socket, not %s", host)
	}
	return socket
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
