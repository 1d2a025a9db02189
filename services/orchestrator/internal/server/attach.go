package server

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc/metadata"

	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
	"github.com/longhaul/longhaul/services/orchestrator/internal/history"
)

const (
	// followEvery is how often the log of a session that is not open here is read.
	followEvery = 200 * time.Millisecond
	// holdFor is how long requests wait for a turn's orchestrator. It outlasts a takeover.
	holdFor = 45 * time.Second
	maxHeld = 64

	// forwardedKey marks, in its metadata, a stream that another orchestrator passes on. It goes no further.
	forwardedKey = "longhaul-forwarded"
	reachWithin  = 3 * time.Second
)

// attachment is the stream of a client that attaches. Its requests can be held until a session takes them.
type attachment struct {
	sessionStream
	// attach has the whole ID, and the last record that was sent.
	attach    *orchestratorv1.Attach
	forwarded bool

	incoming chan *orchestratorv1.SessionRequest
	// err is set before incoming is closed.
	err       error
	held      []*orchestratorv1.SessionRequest
	heldSince time.Time
}

func (a *attachment) read() {
	defer close(a.incoming)
	for {
		request, err := a.sessionStream.Recv()
		if a.err = err; err != nil {
			return
		}
		select {
		case a.incoming <- request:
		case <-a.Context().Done():
		}
	}
}

// Recv gives the held requests first.
func (a *attachment) Recv() (request *orchestratorv1.SessionRequest, _ error) {
	if len(a.held) > 0 {
		request, a.held = a.held[0], a.held[1:]
		return request, nil
	}
	if request, open := <-a.incoming; open {
		return request, nil
	}
	return nil, a.err
}

// holdMore gathers requests until the log is to be read again.
func (a *attachment) holdMore(serving context.Context) error {
	for incoming, due := a.incoming, time.After(followEvery); ; {
		if len(a.held) == maxHeld {
			incoming = nil
		}
		select {
		case request, open := <-incoming:
			if !open {
				incoming = nil
			} else if a.held = append(a.held, request); len(a.held) == 1 {
				a.heldSince = time.Now()
			}
		case <-due:
			return nil
		case <-a.Context().Done():
			return a.Context().Err()
		case <-serving.Done():
			return errStopping
		}
	}
}

func (a *attachment) rejectHeld(why string) {
	for _, request := range a.held {
		// A send fails only on a broken stream, which shows in its context.
		_ = a.Send(events.Rejected(request, why))
	}
	a.held = nil
}

func (s *Server) attach(stream sessionStream, attach *orchestratorv1.Attach, requestID string) error {
	ctx := stream.Context()
	a := &attachment{
		sessionStream: stream, attach: attach, incoming: make(chan *orchestratorv1.SessionRequest),
		forwarded: len(metadata.ValueFromIncomingContext(ctx, forwardedKey)) > 0,
	}
	opened := &orchestratorv1.Opened{}
	if !a.forwarded {
		found, err := s.find(ctx, attach.GetSessionId())
		if err != nil {
			return err
		}
		view, err := s.view(ctx, found.GetId())
		if err != nil {
			return err
		}
		attach.SessionId, opened = found.GetId(), &orchestratorv1.Opened{
			Session: found, Model: view.GetContext().GetSettings().GetModel(), Budget: view.GetBudget(),
			ContextTokens: view.GetTokens(), Todos: transcript.Todos(view.GetContext()),
		}
	} else if s.takeover(attach.GetSessionId()) == nil && s.live(attach.GetSessionId()) == nil {
		return errMoved
	}
	if err := stream.Send(&events.Event{RequestId: requestID, Event: &orchestratorv1.SessionResponse_Opened{Opened: opened}}); err != nil {
		return err
	}
	go a.read()
	return s.follow(a)
}

// follow serves a session from its log until it is open here or on an orchestrator that answers, or its turn has ended.
func (s *Server) follow(a *attachment) error {
	ctx, id, notices := a.Context(), a.attach.GetSessionId(), events.Sink{Publish: func(event *events.Event) { _ = a.Send(event) }}
	for {
		if live := s.live(id); live != nil {
			if client := live.Join(a.attach); client != nil {
				return s.relay(a, live, client, !a.attach.GetAnswers())
			}
		}
		found, err := s.services.Store.GetSession(ctx, &storev1.GetSessionRequest{SessionId: id})
		if err != nil {
			return err
		}
		session, holder := found.GetSession(), found.GetHolder()
		elsewhere := s.services.Address != "" && holder != "" && holder != s.services.Address
		if elsewhere && a.forwarded {
			return errMoved
		} else if elsewhere {
			if reached, err := s.forward(a, holder); reached {
				return err
			}
		}
		if last := session.GetLastRecord(); last > a.attach.GetAfterRecord() {
			if err := s.replay(a, id, max(a.attach.GetAfterRecord(), 0)+1, last); err != nil {
				return err
			}
			a.attach.AfterRecord = last
		}

		awaited := s.awaitsTakeover(session)
		switch {
		case session.GetOutcome() != transcriptv1.Outcome_OUTCOME_UNSPECIFIED, !session.GetInUse() && !awaited:
			return s.sendEnding(a, id)
		case !awaited && !elsewhere:
			a.rejectHeld("another process runs this session, so it can only be watched from here")
		case time.Since(a.heldSince) > holdFor:
			a.rejectHeld("the turn's takeover is waiting for a service, or its orchestrator cannot be reached at its --advertise-addr; try again, or have the operator read the logs")
		case awaited && slices.ContainsFunc(a.held, func(r *orchestratorv1.SessionRequest) bool { return r.GetInterrupt() != nil }):
			s.interruptAbandoned(ctx, session)
		}
		if !session.GetInUse() {
			notices.Warn("the turn has lost its orchestrator, and waits for a takeover")
		}
		if err := a.holdMore(s.serving); err != nil {
			return err
		}
	}
}

// forward connects a client to the orchestrator that has its session. Until that has answered, it takes no request.
func (s *Server) forward(a *attachment, address string) (reached bool, _ error) {
	conn, err := s.access.Dial(address)
	if err != nil {
		return false, err
	}
	defer conn.Close()
	ctx, cancel := context.WithCancel(metadata.AppendToOutgoingContext(a.Context(), forwardedKey, "1"))
	defer cancel()
	defer context.AfterFunc(s.serving, cancel)()
	slow := time.AfterFunc(reachWithin, cancel)
	peer, err := orchestratorv1.NewOrchestratorServiceClient(conn).Session(ctx)
	if err == nil {
		// If a send fails, the receiver hears why.
		_ = peer.Send(&orchestratorv1.SessionRequest{Request: &orchestratorv1.SessionRequest_Open{Open: &orchestratorv1.Open{Target: &orchestratorv1.Open_Attach{Attach: a.attach}}}})
		_, err = peer.Recv()
	}
	if !slow.Stop() || err != nil {
		return false, err
	}
	go func() {
		defer func() { _ = peer.CloseSend() }()
		for request, err := range rpc.Each(a) {
			if err == nil {
				_ = peer.Send(request)
			}
		}
	}()
	for event, err := range rpc.Each(peer) {
		if s.serving.Err() != nil {
			return true, errStopping
		}
		if err == nil {
			err = a.Send(event)
		}
		if err != nil {
			return true, err
		}
	}
	return true, nil
}

// sendEnding tells how the last turn of a log ended.
func (s *Server) sendEnding(stream sessionStream, id string) error {
	end, err := history.StoredEnd(stream.Context(), s.services.Store, id)
	if err != nil {
		return err
	}
	if end.GetOutcome() == transcriptv1.Outcome_OUTCOME_UNSPECIFIED {
		end.Outcome, end.Reason = transcriptv1.Outcome_OUTCOME_INCOMPLETE, "no orchestrator is working on the turn"
	}
	return stream.Send(&events.Event{Event: &orchestratorv1.SessionResponse_TurnEnd{TurnEnd: end}})
}
