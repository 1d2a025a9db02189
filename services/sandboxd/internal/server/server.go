// Package server implements the sandbox service.
package server

import (
	"context"
	"sync"
	"time"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/network"

	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd/internal/box"
	"github.com/longhaul/longhaul/services/sandboxd/internal/engine"
	"github.com/longhaul/longhaul/services/sandboxd/internal/folders"
	"github.com/longhaul/longhaul/services/sandboxd/internal/spec"
)

// Options are the operator's settings.
type Options struct {
	Policy       spec.Policy
	Limits       box.Limits
	MaxSandboxes int
	// IdleTimeout is zero for never.
	IdleTimeout time.Duration
	// SweepEvery is zero to look for strays only as sandboxes start and end.
	SweepEvery time.Duration
	// Folders hears that a session has a sandbox, and makes protected copies.
	Folders *folders.Server
}

// Server holds the running sandboxes.
type Server struct {
	sandboxv1.UnimplementedSandboxServiceServer

	stopping <-chan struct{}
	options  Options
	engine   engine.Lazy
	sweeper  *sweeper
	// places has an element for each sandbox, from before it is made until it is gone.
	places chan struct{}

	mu        sync.Mutex
	sandboxes map[string]*sandbox
}

// New makes a server whose sandboxes end when stopping is closed.
func New(stopping <-chan struct{}, options Options) *Server {
	s := &Server{stopping: stopping, options: options, places: make(chan struct{}, options.MaxSandboxes), sandboxes: map[string]*sandbox{}}
	s.sweeper = startSweeper(&s.engine, options.Folders, options.Policy.Uploads, options.SweepEvery)
	return s
}

// Close waits for work in the background. Call it after the last call has returned.
func (s *Server) Close() {
	s.sweeper.stop()
	s.engine.Close()
}

func (s *Server) plan(ctx context.Context, wanted *sandboxv1.Spec) (*engine.Engine, *spec.Plan, error) {
	e, err := s.engine.Get(ctx)
	if err != nil {
		return nil, nil, err
	}
	plan, err := s.options.Policy.Check(wanted, e.DaemonHost())
	if err != nil || plan.Network == "bridge" || plan.Network == "none" {
		return e, plan, err
	}
	// The host's network can also be named by its ID.
	found, err := e.NetworkInspect(ctx, plan.Network, network.InspectOptions{})
	if cerrdefs.IsNotFound(err) || found.Driver == "host" {
		return nil, nil, spec.RefuseNetwork(plan.Network)
	}
	if err != nil {
		return nil, nil, e.Explain("look for the network "+plan.Network, err)
	}
	return e, plan, nil
}
