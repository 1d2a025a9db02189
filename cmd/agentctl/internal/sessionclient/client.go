// Package sessionclient drives the orchestrator's Session stream for every front end.
// Stream is for one that stays, such as the chat. Do, Submit, Steer and Watch are for one that asks one thing.
package sessionclient

import (
	"context"
	"errors"
	"time"

	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// The messages of the stream.
type (
	Request = orchestratorv1.SessionRequest
	Event   = orchestratorv1.SessionResponse
)

// ErrNoAnswer means that the stream ended cleanly before the event that the caller waited for.
var ErrNoAnswer = errors.New("the orchestrator ended the session without an answer")

// errLeave ends a stream once the caller has its answer.
var errLeave = errors.New("left the session")

// Client is a client of the orchestrator that can also drive sessions.
type Client struct {
	orchestratorv1.OrchestratorServiceClient
	// Upload, if set, is called when the sandbox may not mount a workspace.
	// It copies the workspace to the sandbox's side, and names the copy in the spec.
	Upload func(context.Context, *sandboxv1.Spec) (notices []string, err error)
	// Branches is nil for a client that has no repository.
	Branches Branches
	// ReconnectFor is how long to try to attach again when the connection breaks during a turn.
	ReconnectFor time.Duration
}

// Do opens a session, makes one request, and returns the event that completes it: `turn_end` for a
// prompt, a resume or an interrupt, and else its answer. A rejection is an error. It passes every
// event to show, and returns when the session is free. Cancelling ctx interrupts the work, and still waits for its end.
func (c Client) Do(ctx context.Context, open *orchestratorv1.Open, request *Request, show func(*Event)) (*Event, error) {
	stream := c.NewStream(context.WithoutCancel(ctx), open)
	id := stream.Send(request)
	defer context.AfterFunc(ctx, stream.Stop)()

	isInterrupt := request.GetInterrupt() != nil
	if isInterrupt {
		// An idle session answers it with nothing but the end of the stream.
		stream.CloseSend()
	}
	var last *Event
	accepted := isInterrupt
	err := stream.Run(func(event *Event) error {
		show(event)
		isAnswer := event.GetRequestId() == id
		accepted = accepted || isAnswer
		switch {
		case last != nil:
		case isAnswer && event.GetRejected() != "" && stream.attached:
			// The session stays open for its other clients, so there is no end to wait for.
			last = event
			return errLeave
		case isAnswer && (event.GetRejected() != "" || !startsWork(request)), accepted && event.GetTurnEnd() != nil:
			last = event
			stream.CloseSend()
		}
		return nil
	})
	return result(last, err)
}

// Submit opens a session, makes one request, and leaves at the first event that shows it to be accepted.
// The work goes on. An error from handle, which is given every event, ends the call; the
// request is not sent until handle has returned from `opened`.
func (c Client) Submit(ctx context.Context, open *orchestratorv1.Open, request *Request, handle func(*Event) error) (*Event, error) {
	stream := c.NewStream(ctx, open)
	id := stream.Send(request)
	return stream.until(handle, func(event *Event) bool { return event.GetRequestId() == id })
}

// Steer hands a prompt to a running session, and returns the first event that shows it to be taken.
// It does not wait for the step under way.
func (c Client) Steer(ctx context.Context, sessionID string, prompt *Request) (*Event, error) {
	// No turn's end is awaited, so there are no commits to fetch.
	c.Branches = nil
	stream := c.NewStream(ctx, Attach(sessionID, NoReplay))
	promptID, syncID := stream.Send(prompt), stream.Send(Sync())
	return stream.until(func(*Event) error { return nil }, func(event *Event) bool {
		return event.GetRequestId() == promptID || event.GetRequestId() == syncID
	})
}

// Watch shows a session's events after a record, through its turn and any that are queued behind it.
// It returns the last `turn_end`. Cancelling ctx stops only the watching.
func (c Client) Watch(ctx context.Context, sessionID string, afterRecord int32, show func(*Event)) (*Event, error) {
	stream := c.NewStream(ctx, Attach(sessionID, afterRecord))
	var last *Event
	err := stream.Run(func(event *Event) error {
		switch show(event); {
		case event.GetTurnEnd() != nil:
			// The orchestrator now ends the stream as soon as no turn is left.
			last = event
			stream.CloseSend()
		case event.GetReply() != nil, isPrompt(event, transcriptv1.Origin_ORIGIN_UNSPECIFIED):
			// Another turn runs. If the stream breaks, the end of the one before must not pass for its end.
			last = nil
		}
		return nil
	})
	return result(last, err)
}

func (s *Stream) until(handle func(*Event) error, isLast func(*Event) bool) (*Event, error) {
	var last *Event
	err := s.Run(func(event *Event) error {
		if err := handle(event); err != nil || !isLast(event) {
			return err
		}
		last = event
		return errLeave
	})
	return result(last, err)
}

// result ignores how the stream ended, if the awaited event came first.
func result(last *Event, err error) (*Event, error) {
	switch {
	case last.GetRejected() != "":
		return nil, errors.New(last.GetRejected())
	case last != nil:
		return last, nil
	case err != nil:
		return nil, err
	default:
		return nil, ErrNoAnswer
	}
}
