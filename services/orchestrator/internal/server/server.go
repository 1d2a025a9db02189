// Package server answers the orchestrator's RPCs.
package server

import (
	"context"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/agent"
)

// Server holds the sessions that are open on this orchestrator.
type Server struct {
	orchestratorv1.UnimplementedOrchestratorServiceServer
	services agent.Services
	// serving ends when the orchestrator is told to stop.
	serving context.Context
	// places holds one element for each session that is open or opening.
	places  chan struct{}
	running sync.WaitGroup

	mu   sync.Mutex
	open map[string]*agent.Session
}

// New makes a server whose turns are interrupted when serving ends.
func New(serving context.Context, services agent.Services, maxSessions int) *Server {
	return &Server{services: services, serving: serving, places: make(chan struct{}, max(maxSessions, 1)), open: map[string]*agent.Session{}}
}

// Wait returns when every session has closed.
func (s *Server) Wait() {
	s.running.Wait()
}

func (s *Server) takePlace() error {
	select {
	case s.places <- struct{}{}:
		return nil
	default:
		return status.Errorf(codes.ResourceExhausted, "this orchestrator has %d sessions open, which is its limit (--max-sessions); try again later", cap(s.places))
	}
}

// run gives a session its own goroutine, so that it outlives the stream that opened it.
func (s *Server) run(session *agent.Session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open[session.ID()] = session
	s.running.Go(func() {
		session.Run(func() { <-s.places })
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.open[session.ID()] == session {
			delete(s.open, session.ID())
		}
	})
}

// live is the session if it is open here, and else nil.
func (s *Server) live(id string) *agent.Session {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.open[id]
}

// find takes an ID or the start of one.
func (s *Server) find(ctx context.Context, id string) (*transcriptv1.Session, error) {
	found, err := s.services.Store.GetSession(ctx, &storev1.GetSessionRequest{SessionId: id})
	return found.GetSession(), err
}
