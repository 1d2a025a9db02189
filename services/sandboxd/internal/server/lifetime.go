package server

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/undo"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd/internal/box"
	"github.com/longhaul/longhaul/services/sandboxd/internal/folders"
	"github.com/longhaul/longhaul/services/sandboxd/internal/spec"
)

const (
	never = time.Duration(math.MaxInt64)
	// replaceWithin bounds the wait for an earlier sandbox's end, which a lost node never confirms.
	replaceWithin = 10 * time.Second
)

// sandbox is a container whose Start stream this process holds.
type sandbox struct {
	served
	// writer and fence are as in box.Options.
	writer string
	fence  int64
	// copied is nil unless the sandbox has a protected copy.
	copied  *folders.Copy
	stopped atomic.Bool
	// released is closed when the container is gone and its place is free.
	released chan struct{}
}

func (s *Server) Start(request *sandboxv1.StartRequest, stream grpc.ServerStreamingServer[sandboxv1.StartResponse]) error {
	ctx := stream.Context()
	s.stopReplaced(ctx, request)
	select {
	case s.places <- struct{}{}:
	default:
		return status.Errorf(codes.ResourceExhausted,
			"sandboxd is at its limit of %d sandboxes: try again when a session has ended, or raise its --max-sandboxes", cap(s.places))
	}
	held, err := s.start(ctx, request)
	if err != nil {
		<-s.places
		return err
	}
	defer s.release(held)
	started := &sandboxv1.StartResponse{SandboxId: held.ID}
	if held.copied != nil {
		started.ProtectedChanges = held.copied.Changes
	}
	if err := stream.Send(started); err != nil {
		return err
	}
	beat := s.folders.Heartbeat(request.GetSessionId())
	for alive := time.Tick(undo.AliveEvery); ; {
		beat()
		select {
		case <-alive:
			continue
		case host := <-held.Gate.Refused():
			if err := stream.Send(&sandboxv1.StartResponse{RefusedHost: host}); err != nil {
				return err
			}
			continue
		case <-ctx.Done():
			return status.FromContextError(ctx.Err()).Err()
		case <-held.idle.C:
			return status.Errorf(codes.Aborted, "the sandbox was removed after %s without a call: start another", held.timeout)
		case <-s.stopping:
			err = box.ErrLost
		case <-held.Gone():
			err = held.Lost()
		}
		// The last command's refusals may still be waiting.
		for len(held.Gate.Refused()) > 0 {
			_ = stream.Send(&sandboxv1.StartResponse{RefusedHost: <-held.Gate.Refused()})
		}
		if held.stopped.Load() || errors.Is(err, box.ErrStopped) {
			return nil
		}
		return err
	}
}

func (s *Server) start(ctx context.Context, request *sandboxv1.StartRequest) (*sandbox, error) {
	if request.GetSessionId() == "" || request.GetSpec().GetImage() == "" {
		return nil, status.Error(codes.InvalidArgument, "Start needs a session ID, and the image that Prepare named")
	}
	if err := spec.CheckImage(request.GetSpec().GetImage()); err != nil {
		return nil, err
	}
	plan, err := s.options.Backend.Plan(ctx, request.GetSpec())
	if err != nil {
		return nil, err
	}
	s.sweeper.soon()
	held := &sandbox{served: served{clock: newClock(cmp.Or(s.options.IdleTimeout, never))}, released: make(chan struct{})}
	if request.GetProtectedCopy() {
		if plan.Container != "" {
			return nil, status.Error(codes.InvalidArgument, "Options.protect cannot go with Spec.container, as no protected copy can be mounted in a running container: drop one of the two")
		}
		if held.copied, err = s.folders.ProtectedCopy(ctx, request.GetSessionId(), request.GetSpec()); err != nil {
			return nil, err
		}
		plan.Copy = held.copied.Folder
	}
	if changesWorkspace(request) {
		held.writer, held.fence = request.GetSessionId(), request.GetFence()
	}
	held.Box, err = s.options.Backend.Start(ctx, box.Options{
		Session: request.GetSessionId(), Image: request.GetSpec().GetImage(), Plan: plan, OpenNetwork: request.GetOpenNetwork(),
		Writer: held.writer, Fence: held.fence, UsedElsewhere: held.touch,
	})
	if err != nil {
		held.copied.Remove()
		return nil, err
	}
	held.touch()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sandboxes[held.ID] = held
	return held, nil
}

func changesWorkspace(request *sandboxv1.StartRequest) bool {
	return !request.GetSpec().GetReadOnly() && !request.GetProtectedCopy()
}

// stopReplaced keeps two sandboxes of one session from changing its files at once. If it fails, the earlier one ends with its owner.
func (s *Server) stopReplaced(ctx context.Context, request *sandboxv1.StartRequest) {
	if request.GetFence() == 0 || !changesWorkspace(request) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, replaceWithin)
	defer cancel()
	fences, err := s.writers(ctx, request.GetSessionId())
	for id, fence := range fences {
		if fence > 0 && fence <= request.GetFence() {
			_, failure := s.Stop(ctx, &sandboxv1.StopRequest{SandboxId: id})
			err = errors.Join(err, failure)
		}
	}
	if err != nil {
		slog.WarnContext(ctx, "a session's earlier sandbox may still be running", "error", err)
	}
}

// release forgets a sandbox only once it is gone, so that Stop can wait for that.
func (s *Server) release(held *sandbox) {
	// The engine may have finished a killed owner's last request since the look at the start.
	s.sweeper.soon()
	if err := held.Remove(); err != nil {
		slog.Debug("the container was left to remove itself", "container", held.ID, "error", err)
	}
	held.copied.Remove()
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.sandboxes, held.ID)
	<-s.places
	close(held.released)
}

func (s *Server) CloseNetwork(ctx context.Context, request *sandboxv1.CloseNetworkRequest) (*sandboxv1.CloseNetworkResponse, error) {
	held, done, err := s.find(ctx, request.GetSandboxId())
	if err != nil {
		return nil, err
	}
	defer done()
	defer held.busy()()
	return &sandboxv1.CloseNetworkResponse{}, held.Gate.Close()
}

func (s *Server) Stop(ctx context.Context, request *sandboxv1.StopRequest) (*sandboxv1.StopResponse, error) {
	held := s.held(request.GetSandboxId())
	if held == nil && s.options.Replicas != nil {
		return &sandboxv1.StopResponse{}, s.options.Replicas.Stop(ctx, request.GetSandboxId())
	}
	if held == nil {
		return &sandboxv1.StopResponse{}, nil
	}
	held.stopped.Store(true)
	if err := held.Remove(); err != nil {
		return nil, err
	}
	select {
	case <-held.released:
		return &sandboxv1.StopResponse{}, nil
	case <-ctx.Done():
		return nil, status.FromContextError(ctx.Err()).Err()
	}
}

// hasProcesses reports whether something is running that could change a session's workspace. In doubt, it is.
func (s *Server) hasProcesses(ctx context.Context, session string) bool {
	fences, err := s.writers(ctx, session)
	return err != nil || slices.ContainsFunc(slices.Collect(maps.Keys(fences)), func(id string) bool {
		found, done, err := s.find(ctx, id)
		if err != nil {
			return true
		}
		defer done()
		return found.isBusy() || found.HasBackground(ctx)
	})
}

func (s *Server) writers(ctx context.Context, session string) (fences map[string]int64, _ error) {
	if s.options.Replicas != nil {
		return s.options.Replicas.Writers(ctx, session)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	fences = map[string]int64{}
	for id, held := range s.sandboxes {
		if held.writer == session {
			fences[id] = held.fence
		}
	}
	return fences, nil
}

// held is nil unless this process holds the sandbox's stream.
func (s *Server) held(id string) *sandbox {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.sandboxes[id]
}

// find gives a call its sandbox. The call must end with done.
func (s *Server) find(ctx context.Context, id string) (found served, done func(), err error) {
	if held := s.held(id); held != nil {
		return held.served, func() {}, nil
	}
	return s.joins.find(ctx, id)
}
