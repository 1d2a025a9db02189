//go:build unix

package pods_test

import (
	"context"
	"net"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"

	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd/internal/engine"
	"github.com/longhaul/longhaul/services/sandboxd/internal/pods"
	"github.com/longhaul/longhaul/services/sandboxd/internal/pods/podstest"
	"github.com/longhaul/longhaul/services/sandboxd/internal/sandboxtest"
)

func TestAPodThatCannotStartGivesTheCauseAndIsRemoved(t *testing.T) {
	type namespace = *podstest.Namespace
	for name, test := range map[string]struct {
		arrange func(*testing.T, namespace)
		image   string
		code    codes.Code
		words   []string
		// checked tells that Check finds the fault too.
		checked bool
	}{
		"no image": {image: "localhost/absent:1", code: codes.FailedPrecondition, words: []string{"localhost/absent:1", "cannot get the image"}},
		"no shell": {image: "localhost/pause:1", code: codes.FailedPrecondition, words: []string{"needs a POSIX shell"}},
		"no room": {arrange: func(t *testing.T, n namespace) {
			n.Config.ScheduleTimeout = 2 * time.Second
			n.Apply(t, `{apiVersion: v1, kind: LimitRange, metadata: {name: seats}, spec: {limits: [{type: Container, default: {example.com/seat: 1}}]}}`)
		}, code: codes.ResourceExhausted, words: []string{"no room", "Insufficient example.com/seat"}},
		"no quota": {arrange: func(t *testing.T, n namespace) {
			n.Kubectl(t, "create", "quota", "small", "--hard=limits.memory=100Mi")
			n.Kubectl(t, "wait", "quota/small", "--for=jsonpath={.status.used}", "--timeout=2m")
		}, code: codes.ResourceExhausted, words: []string{"exceeded quota: small", "limits.memory"}, checked: true},
		"a volume that cannot be mounted": {arrange: func(t *testing.T, n namespace) {
			n.Config.ScheduleTimeout, n.Config.VolumeClaim = 5*time.Second, "broken"
			name := n.Config.Namespace + "-broken"
			n.Apply(t, `{apiVersion: v1, kind: PersistentVolume, metadata: {name: `+name+`},
				spec: {accessModes: [ReadWriteMany], capacity: {storage: 1Gi}, hostPath: {path: `+n.Config.DataDir+`/absent, type: Directory}}}`)
			t.Cleanup(func() { n.Kubectl(t, "delete", "persistentvolume", name, "--wait=false") })
			n.Apply(t, `{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {name: broken},
				spec: {accessModes: [ReadWriteMany], resources: {requests: {storage: 1Gi}}, storageClassName: "", volumeName: `+name+`}}`)
			n.Kubectl(t, "wait", "persistentvolumeclaim/broken", "--for=jsonpath={.status.phase}=Bound", "--timeout=2m")
		}, code: codes.FailedPrecondition, words: []string{"FailedMount", "/absent"}},
		"no claim": {arrange: func(_ *testing.T, n namespace) { n.Config.VolumeClaim = "absent" },
			code: codes.FailedPrecondition, words: []string{"no volume claim absent"}, checked: true},
		"no right": {arrange: func(t *testing.T, n namespace) {
			n.Kubectl(t, "patch", "role/sandboxd", "--type=json", `--patch=[{"op": "remove", "path": "/rules/1"}]`)
		}, code: codes.FailedPrecondition, words: []string{"pods/exec", "Role"}, checked: true},
		"a data folder that is not the claim": {arrange: func(t *testing.T, n namespace) { n.Config.DataDir = t.TempDir() },
			code: codes.FailedPrecondition, words: []string{"--data-dir must be the top of the volume claim"}},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNamespace(t)
			if test.arrange != nil {
				test.arrange(t, n)
			}
			client := n.Serve(t)
			spec := upload(t, client, nil)
			if test.image != "" {
				spec.Image = test.image
			}
			_, err := client.TryStart(t, spec)
			sandboxtest.WantError(t, err, test.code, test.words...)
			if _, err := client.Check(t.Context(), &sandboxv1.CheckRequest{Spec: spec}); test.checked {
				sandboxtest.WantError(t, err, test.code, test.words...)
			}
			sandboxtest.Eventually(t, "the pod is gone", func() bool { return podNames(t, n) == "" })
		})
	}
}

// withoutCluster gives the settings for a cluster that is away.
func withoutCluster(t *testing.T) pods.Config {
	away := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) })
	return pods.Config{DataDir: t.TempDir(), Kubeconfig: useServer(t, away)}
}

func TestWhatPodsCannotDoIsRefusedByName(t *testing.T) {
	client := (&podstest.Namespace{Config: withoutCluster(t)}).Serve(t)
	base := upload(t, client, map[string]string{"Dockerfile": "FROM scratch", ".devcontainer.json": `{"build": {"dockerfile": "Dockerfile"}}`})
	for name, wanted := range map[string]*sandboxv1.Spec{
		"Spec.container":        {Container: "app"},
		"Spec.dockerfile":       {Dockerfile: "/project/Dockerfile"},
		"Spec.publish":          {Publish: []string{"8080"}},
		"Spec.allow_hosts":      {AllowHosts: []string{"example.com"}},
		"Spec.add_hosts":        {AddHosts: []string{"laptop"}},
		"Spec.mounts":           {Mounts: []*sandboxv1.Mount{{Source: "/srv", Target: "/srv"}}},
		`the network "shop"`:    {Network: "shop"},
		`the variable "a.b"`:    {Env: []string{"a.b=c"}},
		engine.DenoImage + ", ": {Image: engine.DenoImage},
	} {
		spec := proto.CloneOf(base)
		proto.Merge(spec, wanted)
		_, startErr := client.TryStart(t, spec)
		// Nobody should have to upload a workspace to learn of it.
		spec.Upload = ""
		_, _, prepareErr := client.Prepare(t, spec)
		_, checkErr := client.Check(t.Context(), &sandboxv1.CheckRequest{Spec: spec})
		for _, err := range []error{startErr, prepareErr, checkErr} {
			sandboxtest.WantError(t, err, codes.InvalidArgument, "runs pods", name)
		}
	}
	base.Image = ""
	_, _, err := client.Prepare(t, base)
	sandboxtest.WantError(t, err, codes.InvalidArgument, "runs pods", engine.BunImage, "Spec.image")
	base.Devcontainer = new(true)
	_, _, err = client.Prepare(t, base)
	sandboxtest.WantError(t, err, codes.InvalidArgument, "runs pods", "Spec.devcontainer")
}

func TestAClusterThatIsAwayIsNamed(t *testing.T) {
	config := withoutCluster(t)
	config.DefaultImage = podstest.Debian
	client := (&podstest.Namespace{Config: config}).Serve(t)
	spec := upload(t, client, nil)
	_, err := client.TryStart(t, spec)
	sandboxtest.WantError(t, err, codes.Unavailable, "https://127.0.0.1", "does not answer")
	spec.Image = ""
	_, err = client.Check(t.Context(), &sandboxv1.CheckRequest{Spec: spec})
	sandboxtest.WantError(t, err, codes.FailedPrecondition, "does not answer")
}

func TestBadSettingsAreRefusedByName(t *testing.T) {
	for name, change := range map[string]func(*pods.Config){
		"--memory":        func(c *pods.Config) { c.MemoryBytes = 512 },
		"--disk":          func(c *pods.Config) { c.DiskBytes = 10 },
		"--cpus":          func(c *pods.Config) { c.CPUs = -1 },
		"--volume-claim":  func(c *pods.Config) { c.VolumeClaim = "A/B" },
		"--namespace":     func(c *pods.Config) { c.Namespace = "a.b" },
		"--default-image": func(c *pods.Config) { c.DefaultImage = "Not An Image" },
		"--network":       func(c *pods.Config) { c.Networks = []string{"shop"} },
		"--data-dir":      func(c *pods.Config) { c.DataDir += "/absent" },
		"negative":        func(c *pods.Config) { c.ScheduleTimeout = -1 },
		"set KUBECONFIG":  func(c *pods.Config) { c.Kubeconfig = os.DevNull },
	} {
		config := withoutCluster(t)
		change(&config)
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		must(t, err)
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		if err := pods.Serve(ended, listener, config); err == nil || !strings.Contains(err.Error(), name) {
			t.Errorf("got %v, want it to say %q", err, name)
		}
		_ = listener.Close()
	}
}
