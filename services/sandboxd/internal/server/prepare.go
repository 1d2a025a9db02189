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
	if response.Image, response.ImageReason, err = plan.Image(); err != nil {
		return nil, err
	}
	if response.Image == "" {
		return response, nil
	}
	if response.ImagePresent, err = e.Has(ctx, response.Image); err != nil {
		return nil, err
	}
	if !response.ImagePresent {
		response.ImageProblem = e.PullProblem(ctx, response.Image)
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
	image, _, err := plan.Image()
	if err != nil {
		return err
	}
	report := func(progress *sandboxv1.Progress) {
		// A broken stream ends ctx, and with it the work.
		_ = stream.Send(&sandboxv1.PrepareResponse{Event: &sandboxv1.PrepareResponse_Progress{Progress: progress}})
	}
	built := image == ""
	if built {
		image, err = s.build(ctx, e, plan, report)
	} else {
		err = e.Ensure(ctx, image, report)
	}
	if err == nil && plan.Hosts.NeedsProxy() {
		err = e.Ensure(ctx, engine.ProxyImage, report)
	}
	if err != nil {
		return err
	}
	access, branch := plan.Git()
	return stream.Send(&sandboxv1.PrepareResponse{
		Event: &sandboxv1.PrepareResponse_Image{Image: image}, GitBranch: branch, GitAccess: access,
		HeedsEnvironment: true, Network: plan.Network, Built: built,
	})
}

func (s *Server) build(ctx context.Context, e *engine.Engine, plan *spec.Plan, report engine.Report) (string, error) {
	dockerfile, err := plan.Dockerfile()
	if err != nil {
		return "", err
	}
	// Not the plan's network: an image for a sandbox with none still has to fetch its packages.
	return e.Build(ctx, dockerfile, s.options.Policy.DefaultNetwork(), report)
}
