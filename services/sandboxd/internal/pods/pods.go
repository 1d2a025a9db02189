// Package pods runs each sandbox as a pod of a Kubernetes cluster. Only the sandboxd binary links it.
//
// Every replica has the same volume claim as its data folder, and a pod mounts its own parts of that.
// Besides what package folders keeps there, it has:
//
//	homes/UPLOAD    HOME for the sandboxes of an upload
//	holders/ID      a number that a replica keeps raising, to show that it lives
package pods

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/validation"
	corev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/longhaul/longhaul/services/sandboxd/internal/server"
	"github.com/longhaul/longhaul/services/sandboxd/internal/spec"
)

// answerWithin bounds a request that no caller's deadline does.
const answerWithin = 10 * time.Second

// Config holds the service's settings. Only DataDir is needed.
type Config struct {
	// Kubeconfig is empty for $KUBECONFIG, ~/.kube/config, or the service account of this process's pod.
	Kubeconfig string
	// Namespace is empty for the kubeconfig's, or that of this process's pod.
	Namespace string
	// VolumeClaim is "workspaces" when empty. DataDir is where this process has it.
	VolumeClaim, DataDir string
	// Networks, MaxSandboxes and IdleTimeout are as in sandboxd.Config.
	Networks     []string
	MaxSandboxes int
	IdleTimeout  time.Duration
	// MemoryBytes, CPUs and DiskBytes limit each sandbox. When zero, they are 8 GiB, 2 and 10 GiB.
	MemoryBytes int64
	CPUs        float64
	DiskBytes   int64
	// DefaultImage takes the place of the default image, which is built and so cannot be had.
	DefaultImage string
	// ScheduleTimeout is how long a pod may wait for room, or for a fault to pass. It is 15 seconds when zero.
	ScheduleTimeout time.Duration
	// Beat is the time between a replica's signs of life, and the least between two measures of a workspace. It is 5 seconds when zero.
	Beat time.Duration
}

// cluster implements server.Backend and server.Replicas.
type cluster struct {
	Config
	policy spec.Policy
	rest   *rest.Config
	http   *http.Client
	api    *corev1.CoreV1Client
	pods   corev1.PodInterface
	self   *holder
	// held has the name of each pod from before this process makes it until it has tried to delete it.
	held sync.Map
	// swept is when the last sweep began.
	swept time.Time
}

// Serve runs the service until ctx ends. It returns when its pods have been deleted.
func Serve(ctx context.Context, listener net.Listener, config Config) error {
	if err := config.complete(); err != nil {
		return err
	}
	c := &cluster{Config: config, policy: spec.Policy{Uploads: filepath.Join(config.DataDir, "uploads"), Networks: config.Networks}}
	err := c.connect()
	if err != nil {
		return err
	}
	if c.self, err = startHolder(filepath.Join(c.DataDir, "holders"), c.Beat); err != nil {
		return fmt.Errorf("--data-dir must be where the volume claim %s is mounted, and writable: %w", c.VolumeClaim, err)
	}
	return server.Serve(ctx, listener, server.Options{
		Backend: c, Replicas: c, DataDir: c.DataDir, Policy: c.policy,
		MaxSandboxes: c.MaxSandboxes, IdleTimeout: c.IdleTimeout, SweepEvery: c.Beat,
	})
}

// complete checks the settings, and fills in the defaults.
func (c *Config) complete() (err error) {
	c.VolumeClaim = cmp.Or(c.VolumeClaim, "workspaces")
	c.MemoryBytes, c.CPUs, c.DiskBytes = cmp.Or(c.MemoryBytes, 8<<30), cmp.Or(c.CPUs, 2), cmp.Or(c.DiskBytes, 10<<30)
	c.ScheduleTimeout, c.Beat = cmp.Or(c.ScheduleTimeout, 15*time.Second), cmp.Or(c.Beat, 5*time.Second)
	switch {
	case c.MaxSandboxes < 0 || c.IdleTimeout < 0 || c.ScheduleTimeout < 0 || c.Beat < 0:
		return errors.New("a limit cannot be negative")
	case c.MemoryBytes < 16<<20 || c.DiskBytes < 1<<20:
		return errors.New("--memory must be at least 16m, and --disk at least 1m")
	case !(c.CPUs >= 0.01 && c.CPUs <= 4096):
		return errors.New("--cpus must be from 0.01 to 4096")
	case len(validation.IsDNS1123Subdomain(c.VolumeClaim)) > 0:
		return fmt.Errorf("--volume-claim takes the name of a PersistentVolumeClaim, not %q", c.VolumeClaim)
	case c.Namespace != "" && len(validation.IsDNS1123Label(c.Namespace)) > 0:
		return fmt.Errorf("--namespace takes the name of a namespace, not %q", c.Namespace)
	case c.DefaultImage != "" && spec.CheckImage(c.DefaultImage) != nil:
		return fmt.Errorf("--default-image takes an image's name, like python:3.13, not %q", c.DefaultImage)
	}
	for _, network := range c.Networks {
		if !isPodNetwork(network) {
			return fmt.Errorf("with --kubernetes, --network is none or bridge, not %q", network)
		}
	}
	if info, err := os.Stat(c.DataDir); err != nil || !info.IsDir() {
		return fmt.Errorf("--data-dir must be where the volume claim %s is mounted, and %q is no folder", c.VolumeClaim, c.DataDir)
	}
	if c.DataDir, err = filepath.Abs(c.DataDir); err == nil {
		c.DataDir, err = filepath.EvalSymlinks(c.DataDir)
	}
	return err
}

// connect makes no request, so that sandboxd can start while the API server is away.
func (c *cluster) connect() (err error) {
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath = c.Kubeconfig
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{})
	if c.rest, err = loader.ClientConfig(); clientcmd.IsEmptyConfig(err) {
		return errors.New("there is no cluster for --kubernetes: set KUBECONFIG, or run sandboxd in a pod that has its service account's token")
	}
	if err == nil && c.Namespace == "" {
		c.Namespace, _, err = loader.Namespace()
	}
	if err == nil {
		// The client's own limit is five requests a second. The API server has its fair queues.
		c.rest.QPS, c.rest.UserAgent = -1, "longhaul-sandboxd"
		c.http, err = rest.HTTPClientFor(c.rest)
	}
	if err == nil {
		c.api, err = corev1.NewForConfigAndClient(c.rest, c.http)
	}
	if err != nil {
		return fmt.Errorf("cannot use the cluster's settings: %w", err)
	}
	c.pods = c.api.Pods(c.Namespace)
	return nil
}

// Close implements server.Backend.
func (c *cluster) Close() {
	c.self.stop()
	utilnet.CloseIdleConnectionsFor(c.http.Transport)
}

// explain turns the cluster's error into one line that says what could not be done.
func (c *cluster) explain(doing string, err error) error {
	if _, hasCode := status.FromError(err); hasCode {
		return err
	}
	text := oneLine(err.Error())
	_, isNetwork := errors.AsType[net.Error](err)
	_, isFile := errors.AsType[*fs.PathError](err)
	switch {
	case errors.Is(err, context.Canceled):
		return status.FromContextError(err).Err()
	case apierrors.IsForbidden(err) && strings.Contains(text, "exceeded quota"):
		return status.Errorf(codes.ResourceExhausted, "cannot %s, as the namespace %s has no room: %s; try again when a session has ended, or raise the quota", doing, c.Namespace, text)
	case apierrors.IsForbidden(err) && strings.Contains(text, `User "`):
		return status.Errorf(codes.FailedPrecondition, "cannot %s: %s; add that right to sandboxd's Role", doing, text)
	case isNetwork && !isFile || apierrors.IsServiceUnavailable(err) || apierrors.IsTooManyRequests(err) || apierrors.IsServerTimeout(err) || apierrors.IsTimeout(err):
		return status.Errorf(codes.Unavailable, "cannot %s, as the cluster at %s does not answer: %s", doing, c.rest.Host, text)
	}
	return status.Errorf(codes.FailedPrecondition, "cannot %s: %s", doing, text)
}

func oneLine(text string) string {
	return fmt.Sprintf("%.600s", strings.Join(strings.Fields(strings.ToValidUTF8(text, "\uFFFD")), " "))
}
