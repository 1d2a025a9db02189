// Package docker runs sandboxes as hardened containers of a Docker engine, or in somebody else's containers there.
package docker

import (
	"context"
	"errors"
	"path/filepath"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/network"

	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd/internal/box"
	"github.com/longhaul/longhaul/services/sandboxd/internal/engine"
	"github.com/longhaul/longhaul/services/sandboxd/internal/spec"
)

// Backend implements server.Backend.
type Backend struct {
	policy spec.Policy
	limits Limits
	engine engine.Lazy
}

// New leaves the engine alone.
func New(policy spec.Policy, limits Limits) *Backend { return &Backend{policy: policy, limits: limits} }

// Close drops idle connections.
func (d *Backend) Close() { d.engine.Close() }

// Plan implements server.Backend.
func (d *Backend) Plan(ctx context.Context, wanted *sandboxv1.Spec) (*spec.Plan, error) {
	_, plan, err := d.plan(ctx, wanted)
	return plan, err
}

func (d *Backend) plan(ctx context.Context, wanted *sandboxv1.Spec) (*engine.Engine, *spec.Plan, error) {
	e, err := d.engine.Get(ctx)
	if err != nil {
		return nil, nil, err
	}
	plan, err := d.policy.Check(wanted, e.DaemonHost())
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

// Start implements server.Backend.
func (d *Backend) Start(ctx context.Context, wanted box.Options) (*box.Box, error) {
	e, err := d.engine.Get(ctx)
	if err != nil {
		return nil, err
	}
	if wanted.Plan.Container != "" {
		return join(ctx, e, wanted.Plan)
	}
	return start(ctx, e, options{wanted, d.limits})
}

// Sweep implements server.Backend.
func (d *Backend) Sweep(ctx context.Context) error {
	e, err := d.engine.Get(ctx)
	if err != nil {
		return err
	}
	err = reap(ctx, e)
	if uploads, missing := filepath.EvalSymlinks(d.policy.Uploads); missing == nil && d.policy.Uploads != "" {
		err = errors.Join(err, reapHomes(ctx, e, uploads))
	}
	return err
}
