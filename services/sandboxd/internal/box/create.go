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
	"github.com/longhaul/longhaul/services/sandboxd/internal/proxy"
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

func (l Limits) resources() container.Resources {
	return container.Resources{Memory: l.MemoryBytes, MemorySwap: l.MemoryBytes, PidsLimit: &l.Processes}
}

// Options say what to start.
type Options struct {
	Session string
	Image   string
	Plan    *spec.Plan
	Limits  Limits
	// OpenNetwork leaves the plan's list of hosts out of force until Gate.Close.
	OpenNetwork bool
}

// Start makes a hardened container, behind a gate if the plan has a list of hosts,
// and waits until it takes commands. The caller must Remove both.
func Start(ctx context.Context, e *engine.Engine, options Options) (*Box, *Gate, error) {
	as, err := callingUser(ctx, e, options.Plan.Folder)
	if err != nil {
		return nil, nil, err
	}
	var gate *Gate
	if options.Plan.Hosts.NeedsProxy() {
		if gate, err = startGate(ctx, e, options, as); err != nil {
			return nil, nil, err
		}
	}
	b, err := startBehind(ctx, e, options, as, gate)
	if err != nil {
		_ = gate.Remove()
		return nil, nil, err
	}
	return b, gate, nil
}

func startBehind(ctx context.Context, e *engine.Engine, options Options, as user, gate *Gate) (*Box, error) {
	layout, err := options.Plan.Layout()
	if err != nil {
		return nil, err
	}
	// If the image is missing, launch says so.
	imageEnv, _ := e.ImageEnv(ctx, options.Image)
	config, host := describe(options, layout, as, imageEnv, gate)
	b, err := launch(ctx, e, containerName(options.Session), config, host)
	if err != nil {
		return nil, err
	}
	b.Folder, b.prelude = layout.Folder, layout.Prelude
	if err := b.furnish(ctx, layout, as); err != nil {
		return nil, b.abandon(ctx, options.Image, err)
	}
	if err := gate.admit(ctx, b); err != nil {
		_ = b.Remove()
		return nil, err
	}
	return b, nil
}

func describe(options Options, layout *spec.Layout, as user, imageEnv []string, gate *Gate) (*container.Config, *container.HostConfig) {
	plan := options.Plan
	home := mount.Mount{
		Type:          mount.TypeVolume,
		Source:        fmt.Sprintf("longhaul-home-%.8x", sha256.Sum256(fmt.Append(nil, as.uid, ":", plan.Folder))),
		Target:        spec.Home,
		VolumeOptions: &mount.VolumeOptions{Labels: map[string]string{workspaceLabel: plan.Folder}},
	}
	config := &container.Config{
		Image:      options.Image,
		User:       fmt.Sprintf("%d:%d", as.uid, as.gid),
		WorkingDir: spec.Workspace,
		Env:        environment(imageEnv, []string{"HOME=" + spec.Home, "USER=" + userName}, spec.ImageEnv(options.Image), plan.Env),
		Labels:     labels(options),
	}
	host := &container.HostConfig{
		CapDrop:     []string{"ALL"},
		SecurityOpt: []string{"no-new-privileges"},
		Mounts:      append(layout.Mounts, home),
		ShmSize:     min(512<<20, options.Limits.MemoryBytes/4),
		Resources:   options.Limits.resources(),
	}
	if gate == nil {
		joinNetwork(config, host, plan)
	} else {
		host.NetworkMode = container.NetworkMode("container:" + gate.box.ID)
		config.Env = proxy.Env(config.Env)
	}
	return config, host
}

// joinNetwork gives a container the plan's network, with its published ports and added names.
func joinNetwork(config *container.Config, host *container.HostConfig, plan *spec.Plan) {
	host.NetworkMode, host.PortBindings, host.ExtraHosts = container.NetworkMode(plan.Network), plan.Ports, plan.Hosts.Added
	config.ExposedPorts = nat.PortSet{}
	for port := range plan.Ports {
		config.ExposedPorts[port] = struct{}{}
	}
}

func labels(options Options) map[string]string {
	return map[string]string{sessionLabel: options.Session, workspaceLabel: options.Plan.Folder}
}

func containerName(session string) string {
	session = regexp.MustCompile(`[^\w.-]+`).ReplaceAllString(session, "-")
	return fmt.Sprintf("longhaul-%.40s-%.8s", session, strings.ToLower(rand.Text()))
}
