package box

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"regexp"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/go-connections/nat"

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

// Start makes a hardened container and waits until it takes commands. The caller must Remove it.
func Start(ctx context.Context, e *engine.Engine, options Options) (*Box, error) {
	as, err := callingUser(ctx, e, options.Plan.Folder)
	if err != nil {
		return nil, err
	}
	layout, err := options.Plan.Layout()
	if err != nil {
		return nil, err
	}
	// If the image is missing, launch says so.
	imageEnv, _ := e.ImageEnv(ctx, options.Image)
	config, host := describe(options, layout, as, imageEnv)
	b, err := launch(ctx, e, containerName(options.Session), config, host)
	if err != nil {
		return nil, err
	}
	b.Folder, b.prelude = layout.Folder, layout.Prelude
	if err := b.furnish(ctx, layout, as); err != nil {
		return nil, b.abandon(ctx, options.Image, err)
	}
	return b, nil
}

func describe(options Options, layout *spec.Layout, as user, imageEnv []string) (*container.Config, *container.HostConfig) {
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
		Image:        options.Image,
		User:         fmt.Sprintf("%d:%d", as.uid, as.gid),
		WorkingDir:   spec.Workspace,
		Env:          environment(imageEnv, []string{"HOME=" + spec.Home, "USER=" + userName}, spec.ImageEnv(options.Image), plan.Env),
		ExposedPorts: exposed,
		Labels:       map[string]string{sessionLabel: options.Session, workspaceLabel: plan.Folder},
	}
	host := &container.HostConfig{
		CapDrop:      []string{"ALL"},
		SecurityOpt:  []string{"no-new-privileges"},
		NetworkMode:  container.NetworkMode(plan.Network),
		PortBindings: plan.Ports,
		Mounts:       append(layout.Mounts, home),
		ShmSize:      min(512<<20, options.Limits.MemoryBytes/4),
		Resources: container.Resources{
			Memory: options.Limits.MemoryBytes, MemorySwap: options.Limits.MemoryBytes, PidsLimit: &options.Limits.Processes,
		},
	}
	return config, host
}

func containerName(session string) string {
	session = regexp.MustCompile(`[^\w.-]+`).ReplaceAllString(session, "-")
	return fmt.Sprintf("longhaul-%.40s-%.8s", session, strings.ToLower(rand.Text()))
}
