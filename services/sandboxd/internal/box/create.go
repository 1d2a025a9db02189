package box

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/go-connections/nat"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/services/sandboxd/internal/engine"
	"github.com/longhaul/longhaul/services/sandboxd/internal/spec"
)

const (
	sessionLabel   = "longhaul.session"
	workspaceLabel = "longhaul.workspace"
	ownerLabel     = "longhaul.owner"
	shellPath      = "/bin/sh"
)

// Limits bound one sandbox.
type Limits struct {
	MemoryBytes int64
	Processes   int64
}

// Options say what to start.
type Options struct {
	Session string
	Image   string
	Plan    *spec.Plan
	Limits  Limits
}

func create(ctx context.Context, e *engine.Engine, options Options, layout *spec.Layout, as user) (string, error) {
	plan := options.Plan
	home := mount.Mount{
		Type:          mount.TypeVolume,
		Source:        fmt.Sprintf("longhaul-home-%.8x", sha256.Sum256(fmt.Append(nil, as.uid, ":", plan.Folder))),
		Target:        spec.Home,
		VolumeOptions: &mount.VolumeOptions{Labels: map[string]string{workspaceLabel: plan.Folder}},
	}
	exposed := nat.PortSet{}
	for port := range plan.Ports {
		exposed[port] = struct{}{}
	}
	config := &container.Config{
		Image: options.Image,
		// The shell exits when its input closes, as that does however its owner ends.
		Entrypoint: []string{shellPath},
		OpenStdin:  true, StdinOnce: true, AttachStdin: true, AttachStdout: true, AttachStderr: true,
		// The shell ignores SIGTERM, for which a stopping engine would wait.
		StopSignal:   "SIGKILL",
		User:         fmt.Sprintf("%d:%d", as.uid, as.gid),
		WorkingDir:   spec.Workspace,
		Env:          environment(spec.ImageEnv(options.Image), plan.Env),
		ExposedPorts: exposed,
		Healthcheck:  &container.HealthConfig{Test: []string{"NONE"}},
		Labels:       map[string]string{sessionLabel: options.Session, workspaceLabel: plan.Folder, ownerLabel: owner(os.Getpid())},
	}
	host := &container.HostConfig{
		AutoRemove:   true,
		Init:         new(true),
		CapDrop:      []string{"ALL"},
		SecurityOpt:  []string{"no-new-privileges"},
		NetworkMode:  container.NetworkMode(plan.Network),
		PortBindings: plan.Ports,
		Mounts:       append(layout.Mounts, home),
		LogConfig:    container.LogConfig{Type: "none"},
		ShmSize:      min(512<<20, options.Limits.MemoryBytes/4),
		Resources: container.Resources{
			Memory: options.Limits.MemoryBytes, MemorySwap: options.Limits.MemoryBytes, PidsLimit: &options.Limits.Processes,
		},
	}
	session := regexp.MustCompile(`[^\w.-]+`).ReplaceAllString(options.Session, "-")
	name := fmt.Sprintf("longhaul-%.40s-%.8s", session, strings.ToLower(rand.Text()))
	created, err := e.ContainerCreate(ctx, config, host, nil, nil, name)
	if cerrdefs.IsNotFound(err) {
		return "", status.Errorf(codes.FailedPrecondition, "the engine has no image %s: run again, so that it is pulled or built", options.Image)
	}
	if err != nil {
		return "", e.Explain("make the container", err)
	}
	return created.ID, nil
}

// environment puts the user's variables on top of the defaults.
func environment(image, own []string) []string {
	all := slices.Concat([]string{"HOME=" + spec.Home, "USER=" + userName}, image, own)
	var env []string
	for i, pair := range all {
		name, _, _ := strings.Cut(pair, "=")
		if !slices.ContainsFunc(all[i+1:], func(later string) bool { return strings.HasPrefix(later, name+"=") }) {
			env = append(env, pair)
		}
	}
	return env
}
