package server

import (
	"context"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/agent"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
)

// followEvery is how often the log of another orchestrator's session is read.
const followEvery = 200 * time.Millisecond

type sessionStream = orchestratorv1.OrchestratorService_SessionServer

var errStopping = status.Error(codes.Unavailable, "the orchestrator is stopping; the session can be resumed")

// Session opens or attaches to a session, and then passes requests in and events out.
func (s *Server) Session(stream sessionStream) error {
	first, err := stream.Recv()
	if err != nil || first.GetOpen() == nil {
		return status.Error(codes.InvalidArgument, "the first request must be `open`")
	}
	if attach := first.GetOpen().GetAttach(); attach != nil {
		return s.attach(stream, attach)
	}
	if err := s.takePlace(); err != nil {
		return err
	}
	// A send fails only on a broken stream, which the opening sees in its context.
	session, client, err := agent.Open(stream.Context(), s.serving, s.services, first.GetOpen(), func(event *events.Event) { _ = stream.Send(event) })
	if err != nil {
		s.freePlace()
		return err
	}
	s.run(session)
	return s.relay(stream, session, client)
}

func (s *Server) relay(stream sessionStream, session *agent.Session, client *events.Subscription) error {
	leave := sync.OnceFunc(func() { session.Leave(client) })
	defer context.AfterFunc(s.serving, leave)()
	go func() {
		defer leave()
		for request, err := range rpc.Each(stream) {
			if err == nil {
				session.Submit(request)
			}
		}
	}()
	err := client.Forward(stream.Context(), stream.Send, func(first, last int32) error { return s.replay(stream, session.ID(), first, last) })
	if err == nil && s.serving.Err() != nil {
		return errStopping
	}
	return err
}

func (s *Server) attach(stream sessionStream, attach *orchestratorv1.Attach) error {
	found, err := s.find(stream.Context(), attach.GetSessionId())
	if err != nil {
		return err
	}
	view, err := s.view(stream.Context(), found.GetId())
	if err != nil {
		return err
	}
	if err := stream.Send(&events.Event{Event: &orchestratorv1.SessionResponse_Opened{Opened: &orchestratorv1.Opened{
		Session: found, Model: view.GetContext().GetSettings().GetModel(), Budget: view.GetBudget(),
		ContextTokens: view.GetTokens(), Todos: transcript.Todos(view.GetContext()),
	}}}); err != nil {
		return err
	}
	if session := s.live(found.GetId()); session != nil {
		if client := session.Join(attach); client != nil {
			return s.relay(stream, session, client)
		}
	}
	return s.follow(stream, found.GetId(), max(attach.GetAfterRecord(), 0))
}

// follow serves from the log a session that is not open here, until its turn has ended.
func (s *Server) follow(stream sessionStream, id string, after int32) error {
	asked := make(chan struct{})
	go func() {
		for _, err := range rpc.Each(stream) {
			if err != nil {
				return
			}
			select {
			case asked <- struct{}{}:
			case <-stream.Context().Done():
			}
		}
	}()
	for {
		session, err := s.find(stream.Context(), id)
		if err == nil && session.GetLastRecord() > after {
			err, after = s.replay(stream, id, after+1, session.GetLastRecord()), session.GetLastRecord()
		}
		if err != nil {
			return err
		}
		if !session.GetInUse() || session.GetOutcome() != transcriptv1.Outcome_OUTCOME_UNSPECIFIED {
			return s.sendEnding(stream, session)
		}
		select {
		case <-time.After(followEvery):
		case <-asked:
			if err := stream.Send(events.Rejected("another process runs this session, so it can only be watched from here")); err != nil {
				return err
			}
		case <-stream.Context().Done():
			return stream.Context().Err()
		case <-s.serving.Done():
			return errStopping
		}
	}
}

func (s *Server) sendEnding(stream sessionStream, session *transcriptv1.Session) error {
	view, err := s.view(stream.Context(), session.GetId())
	if err != nil {
		return err
	}
	billed, err := s.services.Store.GetSession(stream.Context(), &storev1.GetSessionRequest{SessionId: session.GetId()})
	if err != nil {
		return err
	}
	end := agent.StoredEnding(session, view.GetContext())
	if turns := billed.GetTurns(); len(turns) > 0 {
		end.Totals = turns[len(turns)-1].GetTotals()
	}
	return stream.Send(&events.Event{Event: &orchestratorv1.SessionResponse_TurnEnd{TurnEnd: end}})
}

func (s *Server) replay(stream sessionStream, id string, first, last int32) error {
	for record, err := range s.records(stream.Context(), &storev1.ReadLogRequest{SessionId: id, First: first, Last: last}) {
		if event := events.Of(record); event != nil {
			err = stream.Send(event)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
