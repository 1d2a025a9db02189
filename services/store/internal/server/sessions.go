package server

import (
	"cmp"
	"context"
	"errors"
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
	session, err := s.db.Create(first.GetWorkspace(), first.GetParent(), records)
	if err != nil {
		return toStatus(err)
	}
	return stream.SendAndClose(&storev1.CreateSessionResponse{Session: session})
}

func (s *Server) ForkSession(_ context.Context, request *storev1.ForkSessionRequest) (*storev1.ForkSessionResponse, error) {
	fork, err := s.db.Fork(request.GetSessionId(), request.GetThrough())
	return &storev1.ForkSessionResponse{Session: fork}, toStatus(err)
}

func (s *Server) GetSession(_ context.Context, request *storev1.GetSessionRequest) (*storev1.GetSessionResponse, error) {
	session, err := s.db.Find(request.GetSessionId())
	if err != nil {
		return nil, toStatus(err)
	}
	holders, err := s.markInUse(session)
	if err != nil {
		return nil, toStatus(err)
	}
	turns, err := s.db.Turns(session.GetId())
	return &storev1.GetSessionResponse{Session: session, Turns: turns, Holder: holders[session.GetId()]}, toStatus(err)
}

// markInUse sets Session.in_use, and gives the holders by session.
func (s *Server) markInUse(sessions ...*transcriptv1.Session) (map[string]string, error) {
	ids := make([]string, len(sessions))
	for i, session := range sessions {
		ids[i] = session.GetId()
	}
	holders, err := s.leases.Holders(ids)
	for _, session := range sessions {
		_, session.InUse = holders[session.GetId()]
	}
	return holders, err
}

func (s *Server) ListSessions(_ context.Context, request *storev1.ListSessionsRequest) (*storev1.ListSessionsResponse, error) {
	sessions, err := s.db.List(request)
	if err == nil {
		_, err = s.markInUse(sessions...)
	}
	return &storev1.ListSessionsResponse{Sessions: sessions}, toStatus(err)
}

func (s *Server) ListAbandonedSessions(context.Context, *storev1.ListAbandonedSessionsRequest) (*storev1.ListAbandonedSessionsResponse, error) {
	ids, err := s.db.Abandoned(maxAbandoned)
	return &storev1.ListAbandonedSessionsResponse{SessionIds: ids}, toStatus(err)
}

func (s *Server) SetTitle(_ context.Context, request *storev1.SetTitleRequest) (*storev1.SetTitleResponse, error) {
	return &storev1.SetTitleResponse{}, toStatus(s.db.SetTitle(request.GetSessionId(), request.GetTitle()))
}

func (s *Server) DeleteSession(ctx context.Context, request *storev1.DeleteSessionRequest) (*storev1.DeleteSessionResponse, error) {
	held, session, err := s.take(ctx, lease.Claim{SessionID: request.GetSessionId()}, time.Now().Add(lease.Grace))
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
	ids, err := s.db.UpdatedBefore(before)
	if err != nil {
		return nil, toStatus(err)
	}
	response := &storev1.PruneSessionsResponse{}
	for _, id := range ids {
		held, session, err := s.take(ctx, lease.Claim{SessionID: id}, deadline)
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
	claim := lease.Claim{SessionID: request.GetSessionId(), Holder: request.GetHolder(), Renew: request.GetRenew()}
	held, _, err := s.take(stream.Context(), claim, time.Now().Add(lease.Grace))
	if err != nil {
		return toStatus(err)
	}
	defer held.Release()
	session, fence, err := s.db.Fence(request.GetSessionId(), request.GetRenew())
	if err != nil {
		return toStatus(err)
	}
	session.InUse = true
	if err := stream.Send(&storev1.LeaseResponse{Fence: fence, Session: session, KeepsTurns: true, KeepsChildren: true, ListsAbandoned: true}); err != nil {
		return err
	}
	select {
	case <-stream.Context().Done():
		return toStatus(stream.Context().Err())
	case <-held.Lost():
		return status.Error(codes.Unavailable, "the store lost its connection to the database, and this lease with it; renew the lease")
	case <-s.stopping:
		return status.Error(codes.Unavailable, "the store is stopping")
	}
}

// take gets the lease of a session, and the session as it then stands.
func (s *Server) take(ctx context.Context, claim lease.Claim, deadline time.Time) (lease.Lease, *transcriptv1.Session, error) {
	if _, err := s.db.Session(claim.SessionID); err != nil {
		return nil, nil, err
	}
	held, err := lease.Take(ctx, s.leases, claim, deadline)
	if err != nil {
		return nil, nil, err
	}
	session, err := s.db.Session(claim.SessionID)
	if errors.Is(err, database.ErrNotFound) {
		held.Discard()
	} else if err != nil {
		held.Release()
	}
	return held, session, err
}

func (s *Server) delete(ctx context.Context, held lease.Lease, session *transcriptv1.Session) error {
	children, err := s.db.Children(session.GetId())
	if err = cmp.Or(err, database.RefuseChild(session, "be deleted alone")); err == nil {
		err = s.db.Delete(session.GetId())
	}
	if err != nil {
		held.Release()
		return err
	}
	held.Discard()
	for _, id := range children {
		if held, err := lease.Take(ctx, s.leases, lease.Claim{SessionID: id}, time.Now()); err == nil {
			held.Discard()
		}
	}
	return nil
}
