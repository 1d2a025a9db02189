package docker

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

	"github.com/longhaul/longhaul/services/sandboxd/internal/box"
	"github.com/longhaul/longhaul/services/sandboxd/internal/engine"
	"github.com/longhaul/longhaul/services/sandboxd/internal/proxy"
	"github.com/longhaul/longhaul/services/sandboxd/internal/spec"
)

const (
	sessionLabel   = "longhaul.session"
	workspaceLabel = "longhaul.workspace"
	ownerLabel     = "longhaul.owner"
)

// Limits bound one sandbox.
type Limits struct {
	MemoryBytes int64
	Processes   int64
}

func (l Limits) resources() container.Resources {
	return container.Resources{Memory: l.MemoryBytes, MemorySwap: l.MemoryBytes, PidsLimit: &l.Processes}
}

// options are a sandbox's, with the operator's limits.
type options struct {
	box.Options
	Limits Limits
}

// start makes a hardened container, behind a gate if the plan has a list of hosts,
// and waits until it takes commands. The caller must Remove it.
func start(ctx context.Context, e *engine.Engine, options options) (*box.Box, error) {
	as, err := callingUser(ctx, e, options.Plan.Folder)
	if err != nil {
		return nil, err
	}
	if !options.Plan.Hosts.NeedsProxy() {
		return startBehind(ctx, e, options, as, nil)
	}
	gate, err := startGate(ctx, e, options, as)
	if err != nil {
		return nil, err
	}
	b, err := startBehind(ctx, e, options, as, gate)
	if err != nil {
		_ = gate.Remove()
		return nil, err
	}
	b.Gate = gate
	if err := gate.admit(ctx, b); err != nil {
		_ = b.Remove()
		return nil, err
	}
	return b, nil
}

func startBehind(ctx context.Context, e *engine.Engine, options options, as user, gate *gate) (*box.Box, error) {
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
	b.Folder, b.Prelude = layout.Folder, layout.Prelude
	if err := b.furnish(ctx, layout, as); err != nil {
		return nil, b.abandon(ctx, options.Image, err)
	}
	return b.Box, nil
}

func describe(options options, layout *spec.Layout, as user, imageEnv []string, gate *gate) (*container.Config, *container.HostConfig) {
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
		Env:        options.Env(imageEnv),
		Labels:     labels(options),
	}
	host := &container.HostConfig{
		CapDrop:     []string{"ALL"},
		SecurityOpt: []string{"no-new-privileges"},
		Mounts:      append(layout.Mounts, home),
		ShmSize:     box.SharedMemory(options.Limits.MemoryBytes),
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

func labels(options options) map[string]string {
	return map[string]string{sessionLabel: options.Session, workspaceLabel: options.Plan.Folder}
}

func containerName(session string) string {
	session = regexp.MustCompile(`[^\w.-]+`).ReplaceAllString(session, "-")
	return fmt.Sprintf("longhaul-%.40s-%.8s", session, strings.ToLower(rand.Text()))
}
