// Package sandboxd is the service that owns containers. It runs commands and
// file operations in them, so that none runs on the host.
package sandboxd

import (
	"cmp"
	"context"
	"errors"
	"net"
	"time"

	"google.golang.org/grpc"

	"github.com/longhaul/longhaul/internal/rpc"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd/internal/box"
	"github.com/longhaul/longhaul/services/sandboxd/internal/server"
)

// Config holds the service's settings. Its zero value mounts no folder. The engine is
// the one that Docker's own variables and contexts select.
type Config struct {
	// DataDir holds checkpoints, and each uploaded workspace at uploads/ID. The
	// engine must see it at the same path.
	DataDir string
	// Roots are the folders under which callers may name a workspace, a mount or a Dockerfile.
	Roots []string
	// AnyFolder is for callers who own this machine. They may name any folder, any
	// user-defined network, and any address to publish a port on.
	AnyFolder bool
	// Networks are those that callers may name besides "none". The first is the
	// default. It is just "bridge" when empty.
	Networks []string
	// MaxSandboxes limits how many run at once. It is 64 when zero.
	MaxSandboxes int
	// IdleTimeout ends a sandbox that has had no call for this long. Zero means never.
	IdleTimeout time.Duration
	// MemoryBytes limits each sandbox's memory. It is 8 GiB when zero.
	MemoryBytes int64
	// MaxProcesses limits each sandbox's processes and threads. It is 4,096 when zero.
	MaxProcesses int64
	// ReapAtOnce removes stray containers when the service begins. Otherwise that
	// waits for the first sandbox, and the engine is left alone until a call needs it.
	ReapAtOnce bool
}

// Serve runs the service until ctx ends. It returns when its containers are gone.
func Serve(ctx context.Context, listener net.Listener, config Config) error {
	if config.MemoryBytes < 0 || config.MaxProcesses < 0 {
		return errors.New("a sandbox's limits cannot be negative")
	}
	service := server.New(ctx.Done(), box.Limits{
		MemoryBytes: cmp.Or(config.MemoryBytes, 8<<30),
		Processes:   cmp.Or(config.MaxProcesses, 4096),
	})
	defer service.Close()
	if config.ReapAtOnce {
		service.Reap()
	}
	return rpc.Serve(ctx, listener, func(registrar grpc.ServiceRegistrar) {
		sandboxv1.RegisterSandboxServiceServer(registrar, service)
	})
}
