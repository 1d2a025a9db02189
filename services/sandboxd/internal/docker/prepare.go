package docker

import (
	"context"

	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd/internal/engine"
	"github.com/longhaul/longhaul/services/sandboxd/internal/spec"
)

// Check implements server.Backend.
func (d *Backend) Check(ctx context.Context, wanted *sandboxv1.Spec) (*sandboxv1.CheckResponse, error) {
	e, plan, err := d.plan(ctx, wanted)
	if err != nil {
		return nil, err
	}
	version, err := e.ServerVersion(ctx)
	if err != nil {
		return nil, e.Explain("ask the engine for its version", err)
	}
	response := &sandboxv1.CheckResponse{EngineHost: e.DaemonHost(), EngineVersion: version.Version}
	if plan.Container != "" {
		response.ImagePresent, response.ImageReason = true, "that of the container "+plan.Container
		response.Container, response.Image, err = inspect(ctx, e, plan)
		return response, err
	}
	choice, err := plan.Choose()
	if err != nil {
		return nil, err
	}
	response.Image, response.ImageReason, response.Notices = choice.Image, choice.Reason, choice.Notices
	if choice.Build != nil {
		return response, nil
	}
	if response.ImagePresent, err = e.Has(ctx, choice.Image); err != nil {
		return nil, err
	}
	if !response.ImagePresent {
		response.ImageProblem = e.Obstacle(ctx, choice.Image)
	}
	return response, nil
}

// Prepare implements server.Backend.
func (d *Backend) Prepare(ctx context.Context, wanted *sandboxv1.Spec, report func(*sandboxv1.Progress)) (*sandboxv1.PrepareResponse, error) {
	e, plan, err := d.plan(ctx, wanted)
	if err != nil {
		return nil, err
	}
	if plan.Container != "" {
		existing, image, err := inspect(ctx, e, plan)
		return &sandboxv1.PrepareResponse{Event: &sandboxv1.PrepareResponse_Image{Image: image}, HeedsEnvironment: true, Container: existing}, err
	}
	choice, err := plan.Choose()
	if err != nil {
		return nil, err
	}
	image, err := d.getImages(ctx, e, plan, choice, report)
	if err != nil {
		return nil, err
	}
	return plan.Prepared(choice, image, func() ([]string, error) { return e.ImageEnv(ctx, image) })
}

// getImages pulls or builds all that the sandbox needs, and names its own image.
func (d *Backend) getImages(ctx context.Context, e *engine.Engine, plan *spec.Plan, choice *spec.Choice, report engine.Report) (image string, err error) {
	// Not the plan's network: an image for a sandbox with none still has to fetch its packages.
	network := d.policy.DefaultNetwork()
	if choice.Build != nil {
		image, err = e.Build(ctx, choice.Build, network, report)
	} else {
		image, err = choice.Image, e.Ensure(ctx, choice.Image, network, report)
	}
	if err == nil && plan.Hosts.NeedsProxy() {
		err = e.Ensure(ctx, engine.ProxyImage, network, report)
	}
	return image, err
}
