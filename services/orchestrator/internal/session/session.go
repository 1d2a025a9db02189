// Package session is one open session: it takes its clients' requests in order, and runs the agent loop for each turn.
package session

import (
	"context"
	"errors"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/agent"
	"github.com/longhaul/longhaul/services/orchestrator/internal/branch"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
	"github.com/longhaul/longhaul/services/orchestrator/internal/history"
	"github.com/longhaul/longhaul/services/orchestrator/internal/models"
	"github.com/longhaul/longhaul/services/orchestrator/internal/notify"
	"github.com/longhaul/longhaul/services/orchestrator/internal/sandbox"
)

// Session is an open session. Its exported methods are safe for concurrent use;
// all else belongs to the goroutine that calls Run.
type Session struct {
	id        string
	services  agent.Services
	options   *orchestratorv1.Options
	inbox     *inbox
	hub       *events.Hub
	history   *history.History
	caller    *models.Caller
	tools     *toolbox
	host      sandbox.Host
	workspace Workspace
	webhook   *notify.Webhook
	// environment is nil if no tool is expected to run.
	environment *environment
	// lastTurn is the latest turn as it stands; nil before the first prompt.
	lastTurn *transcriptv1.Turn
	// created is set for a session that this opening made.
	created    bool
	background *background
	opening    opening
	// ctx ends when the orchestrator stops, the session closes, or its turn is another orchestrator's to go on with.
	ctx context.Context
	end context.CancelCauseFunc
	// handedOver is set once that turn has stopped here.
	handedOver bool
}

// background runs the work that outlives a turn, but not its session.
type background struct {
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
}

func newBackground(ctx context.Context) *background {
	b := &background{}
	b.ctx, b.cancel = context.WithCancel(ctx)
	return b
}

func (b *background) start(work func(context.Context)) {
	b.running.Go(func() { work(b.ctx) })
}

func (b *background) stop() {
	b.cancel()
	b.running.Wait()
}

// ID is the whole ID of the session.
func (s *Session) ID() string { return s.id }

// Context ends when the session's clients should leave.
func (s *Session) Context() context.Context { return s.ctx }

// Moved reports whether they should then look for it on another orchestrator.
func (s *Session) Moved() bool { return errors.Is(context.Cause(s.ctx), errMoved) }

// Run takes requests until the last client has left, and then closes the session.
// It ends that client's stream only after onClosed, so the client can rely on the session being free.
func (s *Session) Run(onClosed func()) {
	defer s.hub.Close()
	defer onClosed()
	defer s.close()
	for next, ok := s.inbox.next(); ok; next, ok = s.inbox.next() {
		switch {
		case next.run != nil:
			next.run()
		case next.request == nil:
			next.client.End()
		case s.handedOver:
			s.inbox.setIdle()
			next.reject(errMoved)
		case next.startsTurn():
			if err := s.checkPlanning(next.ctx, next.request.GetPrompt()); err != nil {
				s.inbox.setIdle()
				next.reject(err)
			} else {
				(&turn{session: s, takenOver: next.takesOver}).run(next)
			}
		default:
			if err := s.handle(next); err != nil {
				next.reject(err)
			}
		}
	}
}

func (s *Session) close() {
	defer s.end(nil)
	var closing sync.WaitGroup
	closing.Go(func() {
		if clone, isClone := s.workspace.(*branch.Clone); isClone {
			clone.Close()
		}
		s.tools.close()
	})
	closing.Go(s.webhook.Close)
	defer closing.Wait()

	s.background.stop()
	if err := s.history.Flush(s.background.ctx); err != nil {
		s.history.Events.Notify("the last summary or its cost could not be stored: " + rpc.Message(err))
	}
	s.history.Close()
	if s.created && s.history.Session.GetMessages() == 0 {
		// Nothing was said, so there is nothing to list or to continue. What a failure leaves costs only space.
		closing.Wait()
		_ = s.host.Forget(context.Background(), s.id)
		_, _ = s.services.Store.DeleteSession(context.Background(), &storev1.DeleteSessionRequest{SessionId: s.id})
	}
}

func (s *Session) describe() *orchestratorv1.Opened {
	h := s.history
	described := proto.CloneOf(h.Session)
	described.Model, described.LastTurn = h.Model().GetName(), proto.CloneOf(s.lastTurn)
	return &orchestratorv1.Opened{
		Session: described, Model: h.Model(), Budget: h.Budget, ContextTokens: h.Size(), Todos: transcript.Todos(h.Context),
		HeedsSafeguards: true, HeedsEnvironment: true, HeedsPlan: true, McpServers: s.tools.mcp.Status(),
	}
}
