// Package server implements the sandbox service.
package server

import (
	"cmp"
	"context"
	"net"
	"sync"
	"time"

	"google.golang.org/grpc"

	"github.com/longhaul/longhaul/internal/rpc"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd/internal/clones"
	"github.com/longhaul/longhaul/services/sandboxd/internal/folders"
	"github.com/longhaul/longhaul/services/sandboxd/internal/spec"
)

// Options are the operator's settings.
type Options struct {
	Backend Backend
	// Replicas is nil where each sandbox is served by its holder alone.
	Replicas Replicas
	DataDir  string
	Policy   spec.Policy
	// MaxSandboxes is 64 when zero.
	MaxSandboxes int
	// IdleTimeout is zero for never.
	IdleTimeout time.Duration
	// SweepEvery is zero to look for strays only as sandboxes start and end.
	SweepEvery time.Duration
}

// Server holds the running sandboxes.
type Server struct {
	sandboxv1.UnimplementedSandboxServiceServer

	stopping <-chan struct{}
	options  Options
	// folders hears that a session has a sandbox, and makes protected copies.
	folders *folders.Server
	sweeper *sweeper
	joins   *joins
	// places has an element for each sandbox, from before it is made until it is gone.
	places chan struct{}

	mu        sync.Mutex
	sandboxes map[string]*sandbox
}

// Serve runs the sandbox, clone and workspace services until ctx ends. It returns when its containers are gone, and closes the backend.
func Serve(ctx context.Context, listener net.Listener, options Options) error {
	defer options.Backend.Close()
	s := &Server{
		stopping: ctx.Done(), options: options, folders: folders.New(options.DataDir, options.Policy.Workspace),
		places: make(chan struct{}, cmp.Or(options.MaxSandboxes, 64)), sandboxes: map[string]*sandbox{},
	}
	s.folders.HasProcesses = s.hasProcesses
	s.sweeper = startSweeper(options.Backend, s.folders, options.SweepEvery)
	defer s.sweeper.stop()
	s.joins = newJoins(options.Replicas, options.IdleTimeout)
	defer s.joins.close()
	return rpc.Serve(ctx, listener, func(registrar grpc.ServiceRegistrar) {
		sandboxv1.RegisterSandboxServiceServer(registrar, s)
		sandboxv1.RegisterCloneServiceServer(registrar, clones.New(options.DataDir))
		sandboxv1.RegisterWorkspaceServiceServer(registrar, s.folders)
	})
}
