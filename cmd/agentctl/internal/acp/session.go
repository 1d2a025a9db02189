package acp

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"sync"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/plain"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/sessionclient"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// opening is a session as the editor asks for it.
type opening struct {
	// id is empty for a new session, until that has opened.
	id sdk.SessionId
	// folder is as the editor spells it.
	folder  string
	servers []sdk.McpServer
	replay  bool
}

// session keeps one Session stream open for the editor, so that its sandbox and jobs last from turn to turn.
type session struct {
	opening
	stop context.CancelFunc
	// ready is closed once id and stream are set, and ended once err is.
	ready, ended chan struct{}
	stream       *sessionclient.Stream
	err          error

	// These belong to the goroutine that calls run.
	client  sessionclient.Client
	updates *updates
	// endQuestion withdraws the question that the editor shows, if there is one.
	endQuestion context.CancelFunc

	// prompting is held for a whole turn, so that a prompt waits for the one that it cancels.
	prompting sync.Mutex
	mu        sync.Mutex
	turn      *turn
}

// turn is a prompt whose end the editor waits for.
type turn struct {
	requestID string
	// accepted tells its `turn_end` from that of another client's turn.
	accepted bool
	// last gets its `turn_end` or its rejection.
	last chan *sessionclient.Event
}

func newSession(wanted opening, to *updates, stop context.CancelFunc) *session {
	return &session{opening: wanted, updates: to, stop: stop, ready: make(chan struct{}), ended: make(chan struct{}), endQuestion: func() {}}
}

// run serves the session until ctx ends, and then until its log is whole and its sandbox gone.
func (s *session) run(ctx context.Context, config Config) {
	defer close(s.ended)
	defer s.stop()
	err := config.WithTarget(ctx, s.folder, string(s.id), func(to Target) error {
		options := to.Open.GetOptions()
		options.Interactive = s.updates.canAsk()
		for _, warning := range append(to.Warnings, addServers(options, s.servers, s.folder, config.MCPEnv)...) {
			s.updates.notify(warning)
		}
		s.client, s.stream = to.Client, to.Client.NewStream(context.WithoutCancel(ctx), to.Open)
		defer context.AfterFunc(ctx, s.stream.Stop)()
		return s.stream.Run(func(event *sessionclient.Event) error {
			if opened := event.GetOpened(); opened != nil {
				return s.opened(ctx, opened)
			}
			logSetup(config.Log, event)
			s.receive(ctx, event)
			return nil
		})
	})
	// A notice that the editor never got may be why the session did not open.
	for _, text := range s.updates.held {
		fmt.Fprintln(config.Log, "!", plain.Text(text))
	}
	s.err = cmp.Or(err, ctx.Err(), sessionclient.ErrNoAnswer)
}

// logSetup shows why a session is slow to open. The protocol has no updates for a session that has no ID yet.
func logSetup(log io.Writer, event *sessionclient.Event) {
	switch progress := event.GetProgress(); {
	case event.GetSetup().GetCommand() != "":
		fmt.Fprintln(log, "set-up:", plain.Line(event.GetSetup().GetCommand()))
	case event.GetSetup() != nil:
		fmt.Fprint(log, plain.Text(event.GetSetup().GetOutput()))
	case progress.GetTotalBytes() > 0:
		fmt.Fprintf(log, "%s: %d of %d bytes\n", plain.Line(progress.GetActivity()), progress.GetDoneBytes(), progress.GetTotalBytes())
	case progress != nil:
		fmt.Fprintln(log, plain.Line(progress.GetActivity()))
	}
}

func (s *session) opened(ctx context.Context, opened *orchestratorv1.Opened) error {
	id := opened.GetSession().GetId()
	found, err := s.client.GetContext(ctx, &orchestratorv1.GetContextRequest{SessionId: id})
	if err != nil {
		return err
	}
	s.id = cmp.Or(s.id, sdk.SessionId(id))
	s.updates.sessionID, s.updates.paths = s.id, paths{s.folder, found.GetContext().GetSettings().GetSandbox()}
	if s.replay {
		for record, err := range s.client.Records(ctx, &orchestratorv1.ReadLogRequest{SessionId: id}) {
			if err != nil {
				return err
			}
			if record.GetNumber() <= opened.GetSession().GetLastRecord() {
				s.updates.replay(record)
			}
		}
		s.updates.loaded(opened)
	}
	close(s.ready)
	return nil
}

func (s *session) receive(ctx context.Context, event *sessionclient.Event) {
	s.mu.Lock()
	current := s.turn
	s.mu.Unlock()
	isAnswer := current != nil && event.GetRequestId() != "" && event.GetRequestId() == current.requestID
	if isAnswer {
		current.accepted = true
		s.updates.releaseNotices()
	}
	// The editor has shown its own prompt, and gets a rejection of it as an error.
	if !isAnswer || event.GetTurnEnd() != nil {
		s.updates.show(event)
	}
	switch {
	case event.GetQuestion() != nil:
		s.ask(ctx, event.GetQuestion())
	case event.GetToolResult() != nil:
		s.endQuestion()
	case event.GetTurnEnd() != nil:
		// The title is written in the background, and no event tells of it. Without one, the editor keeps its own.
		if found, err := s.client.GetSession(ctx, &orchestratorv1.GetSessionRequest{SessionId: string(s.id)}); err == nil {
			s.updates.setTitle(found.GetSession().GetTitle())
		}
	}
	if isAnswer && event.GetRejected() != "" || current != nil && current.accepted && event.GetTurnEnd() != nil {
		s.mu.Lock()
		s.turn = nil
		s.mu.Unlock()
		current.last <- event
	}
}

// prompt runs a turn to its end. Cancelling ctx interrupts it.
func (s *session) prompt(ctx context.Context, prompt *orchestratorv1.Prompt) (sdk.StopReason, error) {
	s.prompting.Lock()
	defer s.prompting.Unlock()
	if ctx.Err() != nil {
		return sdk.StopReasonCancelled, nil
	}
	last := make(chan *sessionclient.Event, 1)
	s.mu.Lock()
	s.turn = &turn{requestID: s.stream.Send(sessionclient.Prompt(prompt)), last: last}
	s.mu.Unlock()
	for cancelled := ctx.Done(); ; {
		select {
		case <-cancelled:
			s.stream.Send(sessionclient.Interrupt())
			cancelled = nil
		case event := <-last:
			return stopReason(event)
		case <-s.ended:
			if len(last) > 0 {
				return stopReason(<-last)
			}
			return "", s.err
		}
	}
}

func stopReason(last *sessionclient.Event) (sdk.StopReason, error) {
	if last.GetRejected() != "" {
		return "", invalid("%s", last.GetRejected())
	}
	switch end := last.GetTurnEnd(); end.GetOutcome() {
	case transcriptv1.Outcome_OUTCOME_DONE:
		return sdk.StopReasonEndTurn, nil
	case transcriptv1.Outcome_OUTCOME_INTERRUPTED:
		return sdk.StopReasonCancelled, nil
	case transcriptv1.Outcome_OUTCOME_INCOMPLETE:
		// It is the protocol's one reason for a turn that stopped short and can go on. A message has said why.
		return sdk.StopReasonMaxTurnRequests, nil
	default:
		return "", errors.New(end.GetReason())
	}
}

func (s *session) hasEnded() bool {
	select {
	case <-s.ended:
		return true
	default:
		return false
	}
}

func (s *session) close() {
	s.stop()
	<-s.ended
}
