package server

import (
	"context"
	"math"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/rpc"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
	"github.com/longhaul/longhaul/services/orchestrator/internal/history"
	"github.com/longhaul/longhaul/services/orchestrator/internal/session"
)

type sessionStream = orchestratorv1.OrchestratorService_SessionServer

var (
	errStopping = status.Error(codes.Unavailable, "the orchestrator is stopping; the session can be resumed")
	errMoved    = status.Error(codes.Unavailable, "the session has left this orchestrator; attach again")
)

// Session opens or attaches to a session, and then passes requests in and events out.
func (s *Server) Session(stream sessionStream) error {
	first, err := stream.Recv()
	if err != nil || first.GetOpen() == nil {
		return status.Error(codes.InvalidArgument, "the first request must be `open`")
	}
	if attach := first.GetOpen().GetAttach(); attach != nil {
		return s.attach(stream, attach, first.GetId())
	}
	if err := s.acquireSlot(); err != nil {
		return err
	}
	// A send fails only on a broken stream, which the opening sees in its context.
	opened, client, err := session.Open(stream.Context(), s.serving, s.services, first, func(event *events.Event) { _ = stream.Send(event) })
	if err != nil {
		s.releaseSlot()
		return err
	}
	live := &liveSession{Session: opened}
	s.run(live)
	return s.relay(stream, live, client, false)
}

// relay serves one client. One that is `watching` has attached without answering questions, and stops being so by making a request.
func (s *Server) relay(stream sessionStream, live *liveSession, client *events.Subscription, watching bool) error {
	leave := sync.OnceFunc(func() { live.Leave(client) })
	defer context.AfterFunc(live.Context(), leave)()
	go func() {
		defer leave()
		for request, err := range rpc.Each(stream) {
			switch watching = false; {
			case err != nil:
			case request.GetSync() != nil:
				client.Send(&events.Event{RequestId: request.GetId(), Event: &orchestratorv1.SessionResponse_Synced{Synced: &orchestratorv1.Sync{}}})
			default:
				if live.Submit(client, request); request.GetPrompt() != nil || request.GetResume() != nil {
					live.prompts.Add(1)
				}
			}
		}
		if watching {
			live.awaitIdle(stream.Context())
		}
	}()
	err := client.Forward(stream.Context(), stream.Send, func(first, last int32) error { return s.replay(stream, live.ID(), first, last) })
	switch {
	case err == nil && s.serving.Err() != nil:
		return errStopping
	case err == nil && live.Moved():
		return errMoved
	}
	return err
}

// awaitIdle returns when no prompt is left. One that comes too late to steer a turn begins the next one.
func (l *liveSession) awaitIdle(ctx context.Context) {
	for seen := int64(-1); seen != l.prompts.Load() && ctx.Err() == nil; {
		seen = l.prompts.Load()
		// The events of a client that leaves end when the requests before it have been carried out.
		marker := l.Join(&orchestratorv1.Attach{AfterRecord: math.MaxInt32})
		if marker == nil {
			return
		}
		l.Leave(marker)
		_ = marker.Forward(ctx, func(*events.Event) error { return nil }, func(_, _ int32) error { return nil })
	}
}

func (s *Server) replay(stream sessionStream, id string, first, last int32) error {
	for record, err := range history.Read(stream.Context(), s.services.Store, &storev1.ReadLogRequest{SessionId: id, First: first, Last: last}) {
		if event := events.Of(record); event != nil {
			err = stream.Send(event)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
