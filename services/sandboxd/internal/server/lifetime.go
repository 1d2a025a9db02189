package server

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/undo"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd/internal/box"
	"github.com/longhaul/longhaul/services/sandboxd/internal/folders"
	"github.com/longhaul/longhaul/services/sandboxd/internal/shell"
	"github.com/longhaul/longhaul/services/sandboxd/internal/spec"
)

const never = time.Duration(math.MaxInt64)

// sandbox is a container, and the clock of its idleness.
type sandbox struct {
	*box.Box
	gate *box.Gate
	// writer is the session whose workspace the sandbox can change. It is empty for a read-only one, and for a copy.
	writer string
	// copied is nil unless the sandbox has a protected copy.
	copied  *folders.Copy
	stopped atomic.Bool
	// released is closed when the container is gone and its place is free.
	released    chan struct{}
	idleTimeout time.Duration

	mu    sync.Mutex
	calls int
	idle  *time.Timer
}

// remove returns when the container and its gate are gone.
func (s *sandbox) remove() error {
	gate := make(chan error)
	go func() { gate <- s.gate.Remove() }()
	return cmp.Or(s.Remove(), <-gate)
}

// busy stops the clock until done is called.
func (s *sandbox) busy() (done func()) {
	s.count(1)
	return func() { s.count(-1) }
}

// touch winds the clock back.
func (s *sandbox) touch() { s.count(0) }

func (s *sandbox) count(change int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.calls += change; s.calls > 0 {
		s.idle.Stop()
	} else {
		s.idle.Reset(s.idleTimeout)
	}
}

func (s *Server) Start(request *sandboxv1.StartRequest, stream grpc.ServerStreamingServer[sandboxv1.StartResponse]) error {
	select {
	case s.places <- struct{}{}:
	default:
		return status.Errorf(codes.ResourceExhausted,
			"sandboxd is at its limit of %d sandboxes: try again when a session has ended, or raise its --max-sandboxes", cap(s.places))
	}
	ctx := stream.Context()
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
	beat := s.options.Folders.Heartbeat(request.GetSessionId())
	for alive := time.Tick(undo.AliveEvery); ; {
		beat()
		select {
		case <-alive:
			continue
		case host := <-held.gate.Refused():
			if err := stream.Send(&sandboxv1.StartResponse{RefusedHost: host}); err != nil {
				return err
			}
			continue
		case <-ctx.Done():
			return status.FromContextError(ctx.Err()).Err()
		case <-held.idle.C:
			return status.Errorf(codes.Aborted, "the sandbox was removed after %s without a call: start another", held.idleTimeout)
		case <-s.stopping:
		case <-held.Gone():
		}
		// The last command's refusals may still be waiting.
		for len(held.gate.Refused()) > 0 {
			_ = stream.Send(&sandboxv1.StartResponse{RefusedHost: <-held.gate.Refused()})
		}
		if held.stopped.Load() {
			return nil
		}
		return box.ErrLost
	}
}

func (s *Server) start(ctx context.Context, request *sandboxv1.StartRequest) (*sandbox, error) {
	if request.GetSessionId() == "" || request.GetSpec().GetImage() == "" {
		return nil, status.Error(codes.InvalidArgument, "Start needs a session ID, and the image that Prepare named")
	}
	if err := spec.CheckImage(request.GetSpec().GetImage()); err != nil {
		return nil, err
	}
	e, plan, err := s.plan(ctx, request.GetSpec())
	if err != nil {
		return nil, err
	}
	s.sweeper.soon()
	held := &sandbox{released: make(chan struct{}), idleTimeout: cmp.Or(s.options.IdleTimeout, never)}
	if request.GetProtectedCopy() {
		if plan.Container != "" {
			return nil, status.Error(codes.InvalidArgument, "Options.protect cannot go with Spec.container, as no protected copy can be mounted in a running container: drop one of the two")
		}
		if held.copied, err = s.options.Folders.ProtectedCopy(ctx, request.GetSessionId(), request.GetSpec()); err != nil {
			return nil, err
		}
		plan.Copy = held.copied.Folder
	} else if !request.GetSpec().GetReadOnly() {
		held.writer = request.GetSessionId()
	}
	options := box.Options{
		Session: request.GetSessionId(), Image: request.GetSpec().GetImage(), Plan: plan, Limits: s.options.Limits, OpenNetwork: request.GetOpenNetwork(),
	}
	if plan.Container != "" {
		held.Box, err = box.Join(ctx, e, options)
	} else {
		held.Box, held.gate, err = box.Start(ctx, e, options)
	}
	if err != nil {
		held.copied.Remove()
		return nil, err
	}
	held.idle = time.NewTimer(held.idleTimeout)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.sandboxes[held.ID] = held
	return held, nil
}

// release forgets a sandbox only once it is gone, so that Stop can wait for that.
func (s *Server) release(held *sandbox) {
	// The engine may have finished a killed owner's last request since the look at the start.
	s.sweeper.soon()
	if err := held.remove(); err != nil {
		slog.Debug("the container was left to remove itself", "container", held.ID, "error", err)
	}
	held.copied.Remove()
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.sandboxes, held.ID)
	<-s.places
	close(held.released)
}

func (s *Server) CloseNetwork(_ context.Context, request *sandboxv1.CloseNetworkRequest) (*sandboxv1.CloseNetworkResponse, error) {
	held, err := s.find(request.GetSandboxId())
	if err != nil {
		return nil, err
	}
	defer held.busy()()
	return &sandboxv1.CloseNetworkResponse{}, held.gate.Close()
}

func (s *Server) Stop(ctx context.Context, request *sandboxv1.StopRequest) (*sandboxv1.StopResponse, error) {
	held, err := s.find(request.GetSandboxId())
	if err != nil {
		return &sandboxv1.StopResponse{}, nil
	}
	held.stopped.Store(true)
	if err := held.remove(); err != nil {
		return nil, err
	}
	select {
	case <-held.released:
		return &sandboxv1.StopResponse{}, nil
	case <-ctx.Done():
		return nil, status.FromContextError(ctx.Err()).Err()
	}
}

// HasProcesses reports whether something is running that could change a session's workspace. In doubt, it is.
func (s *Server) HasProcesses(ctx context.Context, session string) bool {
	s.mu.Lock()
	all := slices.Collect(maps.Values(s.sandboxes))
	s.mu.Unlock()
	return slices.ContainsFunc(all, func(held *sandbox) bool {
		if held.writer != session {
			return false
		}
		held.mu.Lock()
		attached, background := held.calls > 0, false
		held.mu.Unlock()
		err := held.Use(ctx, func(s *shell.Shell) (err error) {
			background, err = s.HasBackground(ctx)
			return err
		})
		return attached || background || err != nil
	})
}

func (s *Server) find(id string) (*sandbox, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if held, ok := s.sandboxes[id]; ok {
		return held, nil
	}
	return nil, box.ErrLost
}
