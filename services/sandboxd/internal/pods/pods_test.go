//go:build unix

package pods_test

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	core "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/client-go/tools/clientcmd/api"

	"github.com/longhaul/longhaul/internal/rpc"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd/internal/pods/podstest"
	"github.com/longhaul/longhaul/services/sandboxd/internal/sandboxtest"
)

func TestMain(m *testing.M) { podstest.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newNamespace(t *testing.T) *podstest.Namespace {
	t.Parallel()
	return podstest.NewNamespace(t)
}

func upload(t *testing.T, client sandboxtest.Client, files map[string]string) *sandboxv1.Spec {
	return &sandboxv1.Spec{Workspace: "/project", Upload: client.Upload(t, files), Image: podstest.Busybox}
}

// through gives the same sandbox, as another replica serves it.
func through(replica sandboxtest.Client, sandbox *sandboxtest.Sandbox) *sandboxtest.Sandbox {
	return &sandboxtest.Sandbox{Client: replica, ID: sandbox.ID}
}

func podNames(t *testing.T, n *podstest.Namespace) string {
	return n.Kubectl(t, "get", "pods", "--output=jsonpath={.items[*].metadata.name}")
}

// useServer writes a kubeconfig for a server of the test's own.
func useServer(t *testing.T, handler http.Handler) (kubeconfig string) {
	server := httptest.NewTLSServer(handler)
	t.Cleanup(server.Close)
	kubeconfig = t.TempDir() + "/kubeconfig"
	must(t, clientcmd.WriteToFile(api.Config{
		Clusters: map[string]*api.Cluster{"test": {Server: server.URL, InsecureSkipTLSVerify: true}},
		Contexts: map[string]*api.Context{"test": {Cluster: "test"}}, CurrentContext: "test",
	}, kubeconfig))
	return kubeconfig
}

// intercept puts a proxy before the API server.
func intercept(t *testing.T, n *podstest.Namespace, observe func(*http.Request), modify func(*http.Response) error) {
	config, err := clientcmd.BuildConfigFromFlags("", n.Config.Kubeconfig)
	must(t, err)
	config.NextProtos = []string{"http/1.1"}
	transport, err := rest.TransportFor(config)
	must(t, err)
	target, err := url.Parse(config.Host)
	must(t, err)
	n.Config.Kubeconfig = useServer(t, &httputil.ReverseProxy{Transport: transport, ModifyResponse: modify, Rewrite: func(request *httputil.ProxyRequest) {
		request.SetURL(target)
		request.Out.Close = request.In.Header.Get("Upgrade") == ""
		observe(request.Out)
	}})
}

// record gives all that an audit log could hold: each request's URL and body.
func record(t *testing.T, n *podstest.Namespace) (requests func() string) {
	var mu sync.Mutex
	var log strings.Builder
	intercept(t, n, func(request *http.Request) {
		text, _ := httputil.DumpRequest(request, true)
		mu.Lock()
		defer mu.Unlock()
		log.Write(text)
	}, nil)
	return func() string {
		mu.Lock()
		defer mu.Unlock()
		return log.String()
	}
}

func attach(t *testing.T, client sandboxtest.Client, program *sandboxv1.Program) rpc.Receiver[sandboxv1.AttachResponse] {
	stream, err := client.Attach(t.Context())
	must(t, err)
	must(t, stream.Send(&sandboxv1.AttachRequest{Event: &sandboxv1.AttachRequest_Start{Start: program}}))
	return stream
}

// The namespace itself holds each pod to the "restricted" level.
func TestAPodHasLimitsAndNoToken(t *testing.T) {
	n := newNamespace(t)
	n.Config.MemoryBytes, n.Config.CPUs, n.Config.DiskBytes, n.Config.Networks = 128<<20, 1.5, 3<<30, []string{"bridge"}
	client := n.Serve(t)
	spec := upload(t, client, nil)
	for network, label := range map[string]string{"": "bridge", "none": "none"} {
		spec.Network = network
		sandbox := client.Start(t, spec)
		var pod core.Pod
		must(t, json.Unmarshal([]byte(n.Kubectl(t, "get", "pod", sandbox.ID, "--output=json")), &pod))
		if pod.Labels["app.kubernetes.io/name"] != "longhaul-sandbox" || pod.Labels["longhaul/network"] != label {
			t.Errorf("the network %q gave the labels %v", network, pod.Labels)
		}
		limits := pod.Spec.Containers[0].Resources.Limits
		if limits.Memory().String() != "128Mi" || limits.Cpu().String() != "1500m" || limits.StorageEphemeral().String() != "3Gi" {
			t.Errorf("got the limits %v", limits)
		}
		sandbox.Expect(t, "id -u; whoami; grep -c serviceaccount /proc/mounts || true", "65532\nlonghaul\n0")
		// With version 2 of cgroups, the whole container is killed.
		if got, err := sandbox.Try(t.Context(), "dd if=/dev/zero of=/dev/null bs=200M count=1", patience); err != nil {
			sandboxtest.WantError(t, err, codes.Aborted, "memory")
		} else if got.Code != 137 {
			t.Errorf("a command past the memory limit gave %+v", got)
		}
	}
}

func TestTheClusterSeesNoSecret(t *testing.T) {
	n := newNamespace(t)
	requests := record(t, n)
	holder, other := n.Serve(t), n.Serve(t)
	const value = "hush1 '\"\\n $HOME $(id) %s é\xc2\x81\n\tend"
	for _, image := range []string{podstest.Debian, podstest.Busybox} {
		spec := upload(t, holder, nil)
		spec.Image, spec.Env = image, []string{"KEY=" + value}
		sandbox := holder.Start(t, spec)
		for _, replica := range []sandboxtest.Client{holder, other} {
			through(replica, sandbox).Expect(t, `printf %s "$KEY" # hush2`, value)
			for _, terminal := range []*sandboxv1.TerminalSize{nil, {Rows: 24, Columns: 80}} {
				stream := attach(t, replica, &sandboxv1.Program{
					SandboxId: sandbox.ID, Argv: []string{"sh", "-c", `printf %s "$KEY $OWN $0" >seen`, "hush3"}, Env: []string{"OWN=hush4"}, Terminal: terminal,
				})
				for _, err := range rpc.Each(stream) {
					must(t, err)
				}
				sandbox.Expect(t, "cat seen; rm seen; ls -A /dev/shm", value+" hush4 hush3")
			}
		}
		if log := n.Kubectl(t, "logs", sandbox.ID, "--all-containers"); strings.Contains(log, "hush") {
			t.Errorf("the pod's log has a secret: %q", log)
		}
	}
	if all := requests(); strings.Contains(all, "hush") || !strings.Contains(all, "/exec?") || !strings.Contains(all, podstest.Debian) {
		t.Errorf("the cluster was sent %q", all)
	}
}

func TestACutConnectionIsNoExit(t *testing.T) {
	n := newNamespace(t)
	var latest atomic.Pointer[http.Response]
	intercept(t, n, func(*http.Request) {}, func(response *http.Response) error {
		if response.StatusCode == http.StatusSwitchingProtocols {
			latest.Store(new(*response))
		}
		return nil
	})
	client := n.Serve(t)
	sandbox := client.Start(t, upload(t, client, nil))
	stream := attach(t, client, &sandboxv1.Program{SandboxId: sandbox.ID, Argv: []string{"sh", "-c", "echo $$; sleep 600"}})
	first, err := stream.Recv()
	must(t, err)
	_ = latest.Load().Body.Close()
	if last, err := stream.Recv(); !strings.Contains(fmt.Sprint(err), "connection to the pod was cut") {
		t.Fatalf("got %v, %v", last, err)
	}
	sandbox.Output(t, "while [ -e /proc/"+strings.TrimSpace(string(first.GetStdout()))+" ]; do sleep 0.05; done")
}

func TestABusyClusterCostsNoSandbox(t *testing.T) {
	n := newNamespace(t)
	var turnAway atomic.Int32
	intercept(t, n, func(request *http.Request) {
		if strings.HasSuffix(request.URL.Path, "/exec") && turnAway.Add(-1) >= 0 {
			request.URL.Path += "/nowhere"
		}
	}, func(response *http.Response) error {
		if strings.HasSuffix(response.Request.URL.Path, "/nowhere") {
			response.StatusCode, response.Body, response.ContentLength = http.StatusTooManyRequests, http.NoBody, 0
			response.Header.Del("Content-Length")
		}
		return nil
	})
	client := n.Serve(t)
	sandbox := client.Start(t, upload(t, client, nil))
	turnAway.Store(3)
	sandboxtest.Eventually(t, "a command has needed a new shell", func() bool {
		// One that is stopped takes its shell with it.
		_, err := sandbox.Try(t.Context(), "sleep 600", 50*time.Millisecond)
		must(t, err)
		return turnAway.Load() < 0
	})
	sandbox.Expect(t, "echo alive", "alive")
}

func TestAPodGetsItsPartsOfTheVolume(t *testing.T) {
	client := newNamespace(t).Serve(t)
	client.Upload(t, map[string]string{"another": ""})
	spec := upload(t, client, map[string]string{"data/file": "text"})
	spec.ReadOnly, spec.AddHosts, spec.GitUser = new(true), []string{"db:192.0.2.1"}, &sandboxv1.GitUser{Name: "$(HOME) $$", Email: "a@example.com"}
	spec.Mounts = []*sandboxv1.Mount{{Source: "/project/data", Target: "/data"}}
	sandbox := client.Start(t, spec)
	sandbox.Expect(t, "ls; echo ' more' >>/data/file; cat data/file; grep -c '^192.0.2.1.*db' /etc/hosts; grep name /etc/gitconfig", "data\ntext more\n1\n\tname = \"$(HOME) $$\"")
	sandboxtest.WantError(t, sandbox.Write(t, "new", ""), codes.PermissionDenied)
}

func TestADevcontainerCanReferToTheImagesVariables(t *testing.T) {
	n := newNamespace(t)
	client := n.Serve(t)
	spec := upload(t, client, map[string]string{".devcontainer.json": `{"image": "` + podstest.Debian + `", "remoteEnv": {"WAS": "${containerEnv:PATH}"}}`})
	spec.Image, spec.Devcontainer = "", new(true)
	stream, err := client.SandboxServiceClient.Prepare(t.Context(), &sandboxv1.PrepareRequest{Spec: spec})
	must(t, err)
	var last *sandboxv1.PrepareResponse
	for last, err = range rpc.Each(stream) {
		must(t, err)
	}
	if env := strings.Join(last.GetEnv(), " "); last.GetImage() != podstest.Debian || !strings.HasPrefix(env, "WAS=/") {
		t.Errorf("got %v", last)
	}
	sandboxtest.Eventually(t, "the pod is gone", func() bool { return podNames(t, n) == "" })
}

func TestAWorkspacePastItsLimitEndsTheSandboxAndCanBeEmptied(t *testing.T) {
	n := newNamespace(t)
	n.Config.DiskBytes = 8 << 20
	holder, other := n.Serve(t), n.Serve(t)
	spec := upload(t, holder, nil)
	sandbox := holder.Start(t, spec)
	_, err := through(other, sandbox).Try(t.Context(), "head -c 5000000 /dev/zero | tee big >~/big; sleep 600", patience)
	sandboxtest.WantError(t, err, codes.Aborted, "limit of 8MiB")
	sandboxtest.WantError(t, sandbox.Wait(), codes.Aborted, "limit of 8MiB")
	holder.Start(t, spec).Expect(t, "cat big ~/big | wc -c; rm big", "10000000")
}
