// Package server implements the sandbox service.
package server

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/network"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd/internal/box"
	"github.com/longhaul/longhaul/services/sandboxd/internal/engine"
	"github.com/longhaul/longhaul/services/sandboxd/internal/spec"
)

const reapWithin = 10 * time.Second

// Server holds the running sandboxes.
type Server struct {
	sandboxv1.UnimplementedSandboxServiceServer

	stopping <-chan struct{}
	limits   box.Limits
	engine   engine.Lazy
	reapOnce sync.Once
	reaping  sync.WaitGroup

	mu        sync.Mutex
	sandboxes map[string]*sandbox
}

type sandbox struct {
	*box.Box
	stopped atomic.Bool
}

// New makes a server whose sandboxes end when stopping is closed.
func New(stopping <-chan struct{}, limits box.Limits) *Server {
	return &Server{stopping: stopping, limits: limits, sandboxes: map[string]*sandbox{}}
}

// Close waits for work in the background.
func (s *Server) Close() {
	s.reaping.Wait()
	s.engine.Close()
}

// Reap removes stray containers in the background, the first time that it is called.
func (s *Server) Reap() {
	s.reapOnce.Do(func() {
		s.reaping.Go(func() {
			ctx, cancel := context.WithTimeout(context.Background(), reapWithin)
			defer cancel()
			e, err := s.engine.Get(ctx)
			if err == nil {
				err = box.Reap(ctx, e)
			}
			if err != nil {
				slog.Debug("stray containers were not removed", "error", err)
			}
		})
	})
}

func (s *Server) plan(ctx context.Context, wanted *sandboxv1.Spec) (*engine.Engine, *spec.Plan, error) {
	e, err := s.engine.Get(ctx)
	if err != nil {
		return nil, nil, err
	}
	plan, err := spec.Check(wanted, e.DaemonHost())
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
	image, _, err := plan.Image()
	if err != nil {
		return err
	}
	report := func(progress *sandboxv1.Progress) {
		// A broken stream ends ctx, and with it the work.
		_ = stream.Send(&sandboxv1.PrepareResponse{Event: &sandboxv1.PrepareResponse_Progress{Progress: progress}})
	}
	var present bool
	if image == "" {
		image, err = e.Build(ctx, request.GetSpec().GetDockerfile(), report)
	} else if present, err = e.Has(ctx, image); err == nil && !present {
		err = e.Pull(ctx, image, report)
	}
	if err != nil {
		return err
	}
	return stream.Send(&sandboxv1.PrepareResponse{Event: &sandboxv1.PrepareResponse_Image{Image: image}})
}

func (s *Server) Start(request *sandboxv1.StartRequest, stream grpc.ServerStreamingServer[sandboxv1.StartResponse]) error {
	ctx := stream.Context()
	if request.GetSessionId() == "" || request.GetSpec().GetImage() == "" {
		return status.Error(codes.InvalidArgument, "Start needs a session ID, and the image that Prepare named")
	}
	if err := spec.CheckImage(request.GetSpec().GetImage()); err != nil {
		return err
	}
	e, plan, err := s.plan(ctx, request.GetSpec())
	if err != nil {
		return err
	}
	s.Reap()
	started, err := box.Start(ctx, e, box.Options{Session: request.GetSessionId(), Image: request.GetSpec().GetImage(), Plan: plan, Limits: s.limits})
	if err != nil {
		return err
	}
	held := &sandbox{Box: started}
	s.mu.Lock()
	s.sandboxes[held.ID] = held
	s.mu.Unlock()
	defer s.release(held)
	if err := stream.Send(&sandboxv1.StartResponse{SandboxId: held.ID}); err != nil {
		return err
	}
	select {
	case <-ctx.Done():
		return status.FromContextError(ctx.Err()).Err()
	case <-s.stopping:
	case <-held.Gone():
	}
	if held.stopped.Load() {
		return nil
	}
	return box.ErrLost
}

// release forgets a sandbox only once it is gone, so that Stop can wait for that.
func (s *Server) release(held *sandbox) {
	if err := held.Remove(); err != nil {
		slog.Debug("the container was left to remove itself", "container", held.ID, "error", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.sandboxes, held.ID)
}

func (s *Server) Stop(_ context.Context, request *sandboxv1.StopRequest) (*sandboxv1.StopResponse, error) {
	held, err := s.find(request.GetSandboxId())
	if err != nil {
		return &sandboxv1.StopResponse{}, nil
	}
	held.stopped.Store(true)
	return &sandboxv1.StopResponse{}, held.Remove()
}

func (s *Server) find(id string) (*sandbox, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if held, ok := s.sandboxes[id]; ok {
		return held, nil
	}
	return nil, box.ErrLost
}
