package server

import (
	"context"

	"google.golang.org/grpc"

	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd/internal/box"
	"github.com/longhaul/longhaul/services/sandboxd/internal/engine"
	"github.com/longhaul/longhaul/services/sandboxd/internal/spec"
)

func (s *Server) Check(ctx context.Context, request *sandboxv1.CheckRequest) (*sandboxv1.CheckResponse, error) {
	e, plan, err := s.plan(ctx, request.GetSpec())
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
		response.Container, response.Image, err = box.Inspect(ctx, e, plan)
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

func (s *Server) Prepare(request *sandboxv1.PrepareRequest, stream grpc.ServerStreamingServer[sandboxv1.PrepareResponse]) error {
	ctx := stream.Context()
	e, plan, err := s.plan(ctx, request.GetSpec())
	if err != nil {
		return err
	}
	if plan.Container != "" {
		existing, image, err := box.Inspect(ctx, e, plan)
		if err != nil {
			return err
		}
		return stream.Send(&sandboxv1.PrepareResponse{Event: &sandboxv1.PrepareResponse_Image{Image: image}, HeedsEnvironment: true, Container: existing})
	}
	choice, err := plan.Choose()
	if err != nil {
		return err
	}
	report := func(progress *sandboxv1.Progress) {
		// A broken stream ends ctx, and with it the work.
		_ = stream.Send(&sandboxv1.PrepareResponse{Event: &sandboxv1.PrepareResponse_Progress{Progress: progress}})
	}
	image, err := s.getImages(ctx, e, plan, choice, report)
	if err != nil {
		return err
	}
	var imageEnv []string
	// Only devcontainer.json can refer to the image's variables.
	if request.GetSpec().GetDevcontainer() {
		if imageEnv, err = e.ImageEnv(ctx, image); err != nil {
			return err
		}
	}
	setup, err := choice.Setup(image, imageEnv)
	if err != nil {
		return err
	}
	access, branch := plan.Git()
	return stream.Send(&sandboxv1.PrepareResponse{
		Event: &sandboxv1.PrepareResponse_Image{Image: image}, GitBranch: branch, GitAccess: access,
		HeedsEnvironment: true, Network: plan.Network, Built: choice.Build != nil,
		Env: setup.Env, Setup: setup.Commands, Notices: choice.Notices,
	})
}

// getImages pulls or builds all that the sandbox needs, and names its own image.
func (s *Server) getImages(ctx context.Context, e *engine.Engine, plan *spec.Plan, choice *spec.Choice, report engine.Report) (image string, err error) {
	// Not the plan's network: an image for a sandbox with none still has to fetch its packages.
	network := s.options.Policy.DefaultNetwork()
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
