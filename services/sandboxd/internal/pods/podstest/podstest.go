//go:build unix

// Package podstest helps tests that need the cluster of scripts/cluster.
package podstest

import (
	"bytes"
	"context"
	"crypto/rand"
	_ "embed"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"google.golang.org/grpc"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/longhaul/longhaul/internal/dockertest"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd/internal/pods"
	"github.com/longhaul/longhaul/services/sandboxd/internal/sandboxtest"
)

// The test images, as the node names them.
const (
	Debian  = "localhost/" + dockertest.Debian
	Busybox = "localhost/" + dockertest.Busybox
)

//go:embed namespace.yaml
var manifest string

// Main is sandboxtest.Main for a package that calls Spawn here.
func Main(m *testing.M) {
	sandboxtest.ServeIfSpawned(pods.Serve)
	sandboxtest.Main(m)
}

// Namespace enforces the "restricted" level. It has a volume claim, and an account with only the rights that sandboxd needs.
type Namespace struct {
	// Config has that account's kubeconfig.
	Config pods.Config
}

// NewNamespace makes one for a test. Without the cluster, it fails the test when CI or
// LONGHAUL_REQUIRE_CLUSTER is set, and skips it otherwise. It never uses another cluster.
func NewNamespace(t testing.TB) *Namespace {
	t.Helper()
	if testing.Short() {
		t.Skip("-short leaves out the tests that need a cluster")
	}
	volumes := os.Getenv("LONGHAUL_CLUSTER_VOLUMES")
	if volumes == "" {
		stop := t.Skip
		if os.Getenv("CI") != "" || os.Getenv("LONGHAUL_REQUIRE_CLUSTER") != "" {
			stop = t.Fatal
		}
		stop(`this test needs a cluster: run scripts/cluster up, then eval "$(scripts/cluster env)"`)
	}
	name := "test-" + strings.ToLower(rand.Text()[:10])
	folder := filepath.Join(volumes, name)
	n := &Namespace{pods.Config{Namespace: name, DataDir: filepath.Join(folder, "data"), Kubeconfig: filepath.Join(folder, "kubeconfig"), MemoryBytes: 1 << 30}}
	must(t, os.MkdirAll(n.Config.DataDir, 0o755))
	t.Cleanup(func() {
		n.Kubectl(t, "delete", "namespace/"+name, "persistentvolume/"+name, "--wait=false")
		must(t, os.RemoveAll(folder))
	})
	n.Apply(t, strings.NewReplacer("NAME", name, "FOLDER", n.Config.DataDir).Replace(manifest))
	n.Kubectl(t, "wait", "persistentvolumeclaim/workspaces", "--for=jsonpath={.status.phase}=Bound", "--timeout=2m")

	config, err := clientcmd.NewDefaultClientConfigLoadingRules().Load()
	must(t, err)
	must(t, api.FlattenConfig(config))
	config.AuthInfos = map[string]*api.AuthInfo{config.Contexts[config.CurrentContext].AuthInfo: {Token: n.Kubectl(t, "create", "token", "sandboxd")}}
	must(t, clientcmd.WriteToFile(*config, n.Config.Kubeconfig))
	return n
}

// Kubectl runs kubectl in the namespace as the cluster's administrator, and returns its trimmed output. A failure ends the test.
func (n *Namespace) Kubectl(t testing.TB, args ...string) string {
	t.Helper()
	return n.Pipe(t, "", args...)
}

// Apply makes or changes the objects in a manifest.
func (n *Namespace) Apply(t testing.TB, manifest string) {
	t.Helper()
	n.Pipe(t, manifest, "apply", "--server-side", "--validate=false", "--filename=-")
}

// Pipe is Kubectl with an input.
func (n *Namespace) Pipe(t testing.TB, input string, args ...string) string {
	t.Helper()
	command := exec.Command("kubectl", append([]string{"--namespace", n.Config.Namespace}, args...)...)
	var stderr bytes.Buffer
	command.Stdin, command.Stderr = strings.NewReader(input), &stderr
	output, err := command.Output()
	if err != nil {
		t.Fatalf("kubectl %q: %v: %s", args, err, &stderr)
	}
	return strings.TrimSpace(string(output))
}

// Serve runs a replica in this process until the test ends.
func (n *Namespace) Serve(t testing.TB) sandboxtest.Client {
	t.Helper()
	config := n.Config
	return sandboxtest.ServeWith(t, func(ctx context.Context, listener net.Listener) error { return pods.Serve(ctx, listener, config) })
}

// Spawn runs a replica in a process of its own, as a user other than root. It cannot share a namespace with one that Serve runs.
func (n *Namespace) Spawn(t testing.TB) (sandboxtest.Client, *exec.Cmd) {
	t.Helper()
	const user = sandboxtest.Stranger
	must(t, os.Chown(n.Config.DataDir, user, user))
	must(t, os.Chown(n.Config.Kubeconfig, user, user))
	return sandboxtest.Spawn(t, n.Config, &syscall.Credential{Uid: user, Gid: user})
}

// InTurn gives each call to the next of some replicas.
func InTurn(replicas ...sandboxtest.Client) sandboxtest.Client {
	conn := &inTurn{replicas: replicas}
	return sandboxtest.Client{SandboxServiceClient: sandboxv1.NewSandboxServiceClient(conn), Conn: conn}
}

type inTurn struct {
	replicas []sandboxtest.Client
	calls    atomic.Int64
}

func (c *inTurn) next() grpc.ClientConnInterface {
	return c.replicas[int(c.calls.Add(1))%len(c.replicas)].Conn
}

func (c *inTurn) Invoke(ctx context.Context, method string, request, response any, options ...grpc.CallOption) error {
	return c.next().Invoke(ctx, method, request, response, options...)
}

func (c *inTurn) NewStream(ctx context.Context, stream *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	return c.next().NewStream(ctx, stream, method, options...)
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
