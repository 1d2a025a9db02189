package server

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/rpc"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/store/internal/database"
	"github.com/longhaul/longhaul/services/store/internal/lease"
)

const (
	maxCreateBytes = 512 << 20
	maxHolderBytes = 300
	maxAbandoned   = 10_000
)

// CreateSession gathers the whole stream first, so that a slow client never holds the write lock.
func (s *Server) CreateSession(stream storev1.StoreService_CreateSessionServer) error {
	var first *storev1.CreateSessionRequest
	var records []*transcriptv1.Record
	size := 0
	for request, err := range rpc.Each(stream) {
		if err != nil {
			return err
		}
		if first == nil {
			first = request
		}
		if size += proto.Size(request); size > maxCreateBytes {
			return status.Errorf(codes.InvalidArgument, "a new session can start with at most %d MiB of records; split it", maxCreateBytes>>20)
		}
		records = append(records, request.GetRecords()...)
	}
	if first == nil {
		return status.Error(codes.InvalidArgument, "send at least one request, which names the workspace")
	}
	session, err := s.DB.Create(first.GetWorkspace(), first.GetParent(), records)
	if err != nil {
		return toStatus(err)
	}
	return stream.SendAndClose(&storev1.CreateSessionResponse{Session: session})
}

func (s *Server) ForkSession(_ context.Context, request *storev1.ForkSessionRequest) (*storev1.ForkSessionResponse, error) {
	fork, err := s.DB.Fork(request.GetSessionId(), request.GetThrough())
	return &storev1.ForkSessionResponse{Session: fork}, toStatus(err)
}

func (s *Server) GetSession(_ context.Context, request *storev1.GetSessionRequest) (*storev1.GetSessionResponse, error) {
	session, err := s.DB.Find(request.GetSessionId())
	if err != nil {
		return nil, toStatus(err)
	}
	session.InUse = s.Leases.Held(session.GetId())
	turns, err := s.DB.Turns(session.GetId())
	stored, _ := s.holders.Load(session.GetId())
	holder, _ := stored.(string)
	return &storev1.GetSessionResponse{Session: session, Turns: turns, Holder: holder}, toStatus(err)
}

func (s *Server) ListSessions(_ context.Context, request *storev1.ListSessionsRequest) (*storev1.ListSessionsResponse, error) {
	sessions, err := s.DB.List(request)
	for _, session := range sessions {
		session.InUse = s.Leases.Held(session.GetId())
	}
	return &storev1.ListSessionsResponse{Sessions: sessions}, toStatus(err)
}

func (s *Server) ListAbandonedSessions(context.Context, *storev1.ListAbandonedSessionsRequest) (*storev1.ListAbandonedSessionsResponse, error) {
	ids, err := s.DB.AwaitingTakeover()
	ids = slices.DeleteFunc(ids, s.Leases.Held)
	return &storev1.ListAbandonedSessionsResponse{SessionIds: ids[:min(len(ids), maxAbandoned)]}, toStatus(err)
}

func (s *Server) SetTitle(_ context.Context, request *storev1.SetTitleRequest) (*storev1.SetTitleResponse, error) {
	return &storev1.SetTitleResponse{}, toStatus(s.DB.SetTitle(request.GetSessionId(), request.GetTitle()))
}

func (s *Server) DeleteSession(ctx context.Context, request *storev1.DeleteSessionRequest) (*storev1.DeleteSessionResponse, error) {
	held, session, err := s.take(ctx, request.GetSessionId(), time.Now().Add(lease.Grace))
	if err == nil {
		err = s.delete(ctx, held, session)
	}
	return &storev1.DeleteSessionResponse{}, toStatus(err)
}

func (s *Server) PruneSessions(ctx context.Context, request *storev1.PruneSessionsRequest) (*storev1.PruneSessionsResponse, error) {
	if !request.GetBefore().IsValid() {
		return nil, status.Error(codes.InvalidArgument, "give the time before which sessions are to be deleted")
	}
	before, deadline := request.GetBefore().AsTime(), time.Now().Add(lease.Grace)
	ids, err := s.DB.UpdatedBefore(before)
	if err != nil {
		return nil, toStatus(err)
	}
	response := &storev1.PruneSessionsResponse{}
	for _, id := range ids {
		held, session, err := s.take(ctx, id, deadline)
		switch {
		case errors.Is(err, lease.ErrHeld), errors.Is(err, database.ErrNotFound):
			continue
		case err != nil:
			return nil, toStatus(err)
		case !session.GetUpdatedAt().AsTime().Before(before):
			held.Release() // It has been written to since it was listed.
			continue
		}
		if err := s.delete(ctx, held, session); err != nil {
			return nil, toStatus(err)
		}
		response.DeletedIds = append(response.DeletedIds, id)
	}
	return response, nil
}

func (s *Server) Lease(request *storev1.LeaseRequest, stream storev1.StoreService_LeaseServer) error {
	if size := len(request.GetHolder()); size > maxHolderBytes {
		return status.Errorf(codes.InvalidArgument, "the holder's address has %d bytes; shorten it to %d", size, maxHolderBytes)
	}
	held, _, err := s.take(stream.Context(), request.GetSessionId(), time.Now().Add(lease.Grace))
	if err != nil {
		return toStatus(err)
	}
	defer held.Release()
	session, fence, err := s.DB.Fence(request.GetSessionId(), request.GetRenew())
	if err != nil {
		return toStatus(err)
	}
	s.holders.Store(request.GetSessionId(), request.GetHolder())
	defer s.holders.Delete(request.GetSessionId())
	session.InUse = true
	if err := stream.Send(&storev1.LeaseResponse{Fence: fence, Session: session, KeepsTurns: true, KeepsChildren: true, ListsAbandoned: true}); err != nil {
		return err
	}
	select {
	case <-stream.Context().Done():
		return toStatus(stream.Context().Err())
	case <-s.Stopping:
		return status.Error(codes.Unavailable, "the store is stopping")
	}
}

// take gets the lease of a session, and the session as it then stands.
func (s *Server) take(ctx context.Context, id string, deadline time.Time) (lease.Lease, *transcriptv1.Session, error) {
	if _, err := s.DB.Session(id); err != nil {
		return lease.Lease{}, nil, err
	}
	held, err := s.Leases.Take(ctx, id, deadline)
	if err != nil {
		return lease.Lease{}, nil, err
	}
	session, err := s.DB.Session(id)
	if errors.Is(err, database.ErrNotFound) {
		held.Discard()
	} else if err != nil {
		held.Release()
	}
	return held, session, err
}

func (s *Server) delete(ctx context.Context, held lease.Lease, session *transcriptv1.Session) error {
	children, err := s.DB.Children(session.GetId())
	if err = cmp.Or(err, database.RefuseChild(session, "be deleted alone")); err == nil {
		err = s.DB.Delete(session.GetId())
	}
	if err != nil {
		held.Release()
		return err
	}
	held.Discard()
	for _, id := range children {
		if held, err := s.Leases.Take(ctx, id, time.Now()); err == nil {
			held.Discard()
		}
	}
	return nil
}
