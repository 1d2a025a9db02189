// Package server answers the orchestrator's RPCs.
package server

import (
	"context"
	"sync"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/rpc"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/agent"
	"github.com/longhaul/longhaul/services/orchestrator/internal/history"
	"github.com/longhaul/longhaul/services/orchestrator/internal/sandbox"
	"github.com/longhaul/longhaul/services/orchestrator/internal/session"
)

// Server holds the sessions that are open on this orchestrator.
type Server struct {
	orchestratorv1.UnimplementedOrchestratorServiceServer
	services agent.Services
	// access is for calls to other orchestrators.
	access rpc.Access
	// serving ends when the orchestrator is told to stop.
	serving context.Context
	// opened counts the sessions that are open or opening.
	opened      atomic.Int64
	maxSessions int64
	running     sync.WaitGroup

	mu   sync.Mutex
	open map[string]*liveSession
	// takeovers has, for each session that is being opened for a takeover, what interrupts that.
	takeovers map[string]context.CancelFunc
}

// liveSession is a session that is open on this orchestrator.
type liveSession struct {
	*session.Session
	// prompts counts the prompts and resumes that it has been given.
	prompts atomic.Int64
}

// New makes a server whose turns are interrupted when serving ends.
func New(serving context.Context, services agent.Services, access rpc.Access, maxSessions int) *Server {
	s := &Server{
		services: services, access: access, serving: serving, maxSessions: int64(maxSessions),
		open: map[string]*liveSession{}, takeovers: map[string]context.CancelFunc{},
	}
	if services.TakesOver {
		s.running.Go(s.takeOverAbandoned)
	}
	return s
}

// Wait returns when every session has closed.
func (s *Server) Wait() {
	s.running.Wait()
}

func (s *Server) acquireSlot() error {
	if s.opened.Add(1) <= s.maxSessions {
		return nil
	}
	s.releaseSlot()
	return status.Errorf(codes.ResourceExhausted, "this orchestrator has %d sessions open, which is its limit (--max-sessions); try again later", s.maxSessions)
}

func (s *Server) releaseSlot() {
	s.opened.Add(-1)
}

// run gives a session its own goroutine, so that it outlives the stream that opened it.
func (s *Server) run(opened *liveSession) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open[opened.ID()] = opened
	s.running.Go(func() {
		opened.Run(s.releaseSlot)
		defer opened.StoreEnd(s.serving)
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.open[opened.ID()] == opened {
			delete(s.open, opened.ID())
		}
	})
}

// live is the session if it is open here, and else nil.
func (s *Server) live(id string) *liveSession {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.open[id]
}

// specOf is nil for a session that has never been opened.
func (s *Server) specOf(ctx context.Context, id string) (*sandboxv1.Spec, error) {
	loaded, _, err := history.Load(ctx, s.services.Store, id)
	return loaded.GetSettings().GetSandbox(), err
}

// hostOf gives the sandbox service that holds a session's files, and the session's spec.
func (s *Server) hostOf(ctx context.Context, id string) (sandbox.Host, *sandboxv1.Spec, error) {
	spec, err := s.specOf(ctx, id)
	if err != nil {
		return sandbox.Host{}, nil, err
	}
	host, err := s.services.Hosts.For(ctx, spec)
	return host, spec, err
}

// workspaceOf prefers that of the open session, whose container is running already.
func (s *Server) workspaceOf(ctx context.Context, id string) (session.Workspace, error) {
	if live := s.live(id); live != nil {
		return live.Workspace(), nil
	}
	host, spec, err := s.hostOf(ctx, id)
	if err != nil {
		return nil, err
	}
	return session.ClosedWorkspace(host, id, spec), nil
}

// find takes an ID or the start of one.
func (s *Server) find(ctx context.Context, id string) (*transcriptv1.Session, error) {
	found, err := s.services.Store.GetSession(ctx, &storev1.GetSessionRequest{SessionId: id})
	return s.forClient(found.GetSession()), err
}
