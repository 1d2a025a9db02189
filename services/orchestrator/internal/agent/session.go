// Package agent runs a session: it takes its clients' requests in order, and works through each turn.
package agent

import (
	"context"
	"sync"
	"time"

	"github.com/longhaul/longhaul/internal/llm"
	"github.com/longhaul/longhaul/internal/rpc"
	compactorv1 "github.com/longhaul/longhaul/proto/longhaul/compactor/v1"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
	"github.com/longhaul/longhaul/services/orchestrator/internal/journal"
	"github.com/longhaul/longhaul/services/orchestrator/internal/mcptools"
	"github.com/longhaul/longhaul/services/orchestrator/internal/sandbox"
	"github.com/longhaul/longhaul/services/orchestrator/internal/tools"
)

// Services is what sessions work with.
type Services struct {
	Store       storev1.StoreServiceClient
	Hosts       sandbox.Hosts
	Compactor   compactorv1.CompactorServiceClient
	Credentials llm.Credentials
	// RetryPatience is how long a provider or the compactor may keep failing before a turn ends as incomplete.
	RetryPatience time.Duration
	// SummaryPatience is the least time that a silent summary may hold up a step.
	SummaryPatience time.Duration
}

// Session is an open session. Its exported methods are safe for concurrent use;
// all else belongs to the goroutine that calls Run.
type Session struct {
	services  Services
	id        string
	inbox     *inbox
	hub       *events.Hub
	journal   *journal.Journal
	host      sandbox.Host
	box       *sandbox.Box
	tools     tools.Set
	options   *orchestratorv1.Options
	questions *tools.Questions
	plugins   mcptools.Set

	client llm.Client
	budget *transcriptv1.Budget
	turn   turn
	// slowestStep is how patient to be with this model.
	slowestStep time.Duration
	// accepted is the largest request that the model has answered.
	accepted int32

	pending *compaction
	// skippedAt is the size at which the compactor last saw nothing to gain.
	skippedAt int32

	warned     map[string]bool
	unbilled   bill
	background sync.WaitGroup
	// alive ends when the session closes.
	alive context.Context
	end   context.CancelFunc
	// expectsTools has the container started alongside the model request.
	expectsTools bool
	// created is set for a session that this opening made.
	created bool
	// answerer is the client who can be asked questions. The inbox's lock guards it.
	answerer *events.Subscription
}

// ID is the whole ID of the session.
func (s *Session) ID() string { return s.id }

// Run takes requests until the last client has left, and then closes the session.
// It lets that client go only after onClosed, so that the end of its stream tells it that all is free.
func (s *Session) Run(onClosed func()) {
	defer s.hub.Close()
	defer onClosed()
	defer s.close()
	for next, ok := s.inbox.next(); ok; next, ok = s.inbox.next() {
		switch request := next.request; {
		case next.leaving != nil:
			next.leaving.End()
		case next.errand != nil:
			next.errand()
		case request.GetPrompt() != nil, request.GetResume() != nil:
			s.runTurn(next.ctx, request.GetPrompt())
		default:
			if err := s.handle(next.ctx, request); err != nil {
				s.hub.Publish(events.Rejected(rpc.Message(err)))
			}
		}
	}
}

// handle carries out a request between two steps or two turns. One that is
// refused is no error: an error is a log that cannot be written.
func (s *Session) handle(ctx context.Context, request *orchestratorv1.SessionRequest) error {
	switch request := request.GetRequest().(type) {
	case *orchestratorv1.SessionRequest_Prompt:
		return s.addPrompt(ctx, request.Prompt)
	case *orchestratorv1.SessionRequest_Pin:
		return s.addPin(ctx, request.Pin.GetText())
	case *orchestratorv1.SessionRequest_Compact:
		return s.compactOnRequest(ctx, request.Compact.GetFocus())
	case *orchestratorv1.SessionRequest_Configure:
		s.reconfigure(ctx, request.Configure)
	}
	return nil
}

func (s *Session) close() {
	s.end()
	var removing sync.WaitGroup
	removing.Go(s.box.Close)
	removing.Go(s.plugins.Close)
	defer removing.Wait()

	err := s.keepReadySummary(s.alive)
	s.dropPending()
	s.background.Wait()
	if err == nil && s.unbilled.any() {
		err = s.append(s.alive, &storev1.AppendRequest{})
	}
	if err != nil {
		s.notify("the last summary or its cost could not be stored: " + rpc.Message(err))
	}
	s.journal.Close()
	if s.created && s.journal.Session.GetMessages() == 0 {
		// Nothing was said, so there is nothing to list or to continue.
		_, _ = s.services.Store.DeleteSession(context.Background(), &storev1.DeleteSessionRequest{SessionId: s.id})
	}
}

func (s *Session) notify(text string) {
	s.hub.Publish(events.Notice(text))
}

// warn tells the user something once in an opening.
func (s *Session) warn(text string) {
	if !s.warned[text] {
		s.warned[text] = true
		s.notify(text)
	}
}

func (s *Session) settings() *transcriptv1.Settings { return s.journal.Context.GetSettings() }

func (s *Session) model() *transcriptv1.Model { return s.settings().GetModel() }
