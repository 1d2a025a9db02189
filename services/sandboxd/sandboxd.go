// Package sandboxd is the service that owns containers. It runs commands and
// file operations in them, so that none runs on the host.
package sandboxd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"path"
	"path/filepath"
	"time"

	"github.com/longhaul/longhaul/services/sandboxd/internal/docker"
	"github.com/longhaul/longhaul/services/sandboxd/internal/server"
	"github.com/longhaul/longhaul/services/sandboxd/internal/spec"
)

// Config holds the service's settings. Its zero value mounts no folder. The engine is
// the one that Docker's own variables and contexts select.
type Config struct {
	// DataDir holds snapshots, clones, protected files, and each uploaded workspace at uploads/ID. The
	// engine must see it at the same path.
	DataDir string
	// Roots are the folders under which callers may name a workspace, a mount or a Dockerfile.
	Roots []string
	// AnyFolder is for callers who own this machine. They may name any folder, any
	// user-defined network, any running container, and any address to publish a port on.
	AnyFolder bool
	// Networks are those that callers may name besides "none". The first is the
	// default, which is otherwise "bridge" with AnyFolder and "none" without.
	Networks []string
	// Containers are patterns, as for path.Match, for the names of the running containers
	// that callers may work in. Callers get all that such a container has.
	Containers []string
	// MaxSandboxes limits how many run at once. It is 64 when zero.
	MaxSandboxes int
	// IdleTimeout ends a sandbox that has had no call for this long. Zero means never.
	IdleTimeout time.Duration
	// MemoryBytes limits each sandbox's memory. It is 8 GiB when zero.
	MemoryBytes int64
	// MaxProcesses limits each sandbox's processes and threads. It is 4,096 when zero.
	MaxProcesses int64
	// ReapAtOnce looks for stray containers when the service begins, and every minute.
	// Otherwise it looks only as sandboxes start and end, and leaves the engine alone until then.
	ReapAtOnce bool
}

// Serve runs the service until ctx ends. It returns when its containers are gone.
func Serve(ctx context.Context, listener net.Listener, config Config) error {
	options, err := config.options()
	if err != nil {
		return err
	}
	options.Backend = docker.New(options.Policy, docker.Limits{MemoryBytes: cmp.Or(config.MemoryBytes, 8<<30), Processes: cmp.Or(config.MaxProcesses, 4096)})
	return server.Serve(ctx, listener, options)
}

func (c Config) options() (server.Options, error) {
	options := server.Options{
		Policy:       spec.Policy{Open: c.AnyFolder, Networks: c.Networks, Containers: c.Containers},
		DataDir:      c.DataDir,
		MaxSandboxes: c.MaxSandboxes,
		IdleTimeout:  c.IdleTimeout,
	}
	if c.MemoryBytes < 0 || c.MaxProcesses < 0 || c.MaxSandboxes < 0 || c.IdleTimeout < 0 {
		return options, errors.New("a limit cannot be negative")
	}
	if c.ReapAtOnce {
		options.SweepEvery = time.Minute
	}
	for _, network := range c.Networks {
		if err := spec.CheckNetwork(network); err != nil {
			return options, err
		}
	}
	for _, pattern := range c.Containers {
		if _, err := path.Match(pattern, ""); err != nil || pattern == "" {
			return options, fmt.Errorf("%q is not a pattern for containers' names: write it like shop-app-*", pattern)
		}
	}
	for _, root := range c.Roots {
		folder, err := filepath.Abs(root)
		if err == nil {
			folder, err = filepath.EvalSymlinks(folder)
		}
		if err != nil || root == "" {
			return options, fmt.Errorf("the root %q is not a folder that this user can reach", root)
		}
		options.Policy.Roots = append(options.Policy.Roots, folder)
	}
	var err error
	if c.DataDir != "" {
		options.Policy.Uploads, err = filepath.Abs(filepath.Join(c.DataDir, "uploads"))
	}
	return options, err
}
