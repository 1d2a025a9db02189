package server

import (
	"context"
	"log/slog"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/longhaul/longhaul/internal/rpc"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
)

// DeleteSession removes a session and its snapshots.
func (s *Server) DeleteSession(ctx context.Context, request *orchestratorv1.DeleteSessionRequest) (*orchestratorv1.DeleteSessionResponse, error) {
	session, err := s.find(ctx, request.GetSessionId())
	if err != nil {
		return nil, err
	}
	if _, err := s.services.Store.DeleteSession(ctx, &storev1.DeleteSessionRequest{SessionId: session.GetId()}); err != nil {
		return nil, err
	}
	s.forget(ctx, session.GetId())
	return &orchestratorv1.DeleteSessionResponse{SessionId: session.GetId()}, nil
}

// PruneSessions removes old sessions and their snapshots.
func (s *Server) PruneSessions(ctx context.Context, request *orchestratorv1.PruneSessionsRequest) (*orchestratorv1.PruneSessionsResponse, error) {
	if age := request.GetOlderThan(); !age.IsValid() || age.AsDuration() < 0 {
		return nil, status.Error(codes.InvalidArgument, "say how old the sessions must be, in PruneSessionsRequest.older_than")
	}
	pruned, err := s.services.Store.PruneSessions(ctx, &storev1.PruneSessionsRequest{Before: timestamppb.New(time.Now().Add(-request.GetOlderThan().AsDuration()))})
	for _, id := range pruned.GetDeletedIds() {
		s.forget(ctx, id)
	}
	return &orchestratorv1.PruneSessionsResponse{DeletedIds: pruned.GetDeletedIds()}, err
}

// forget asks every host, as the log that named the session's own is gone.
func (s *Server) forget(ctx context.Context, id string) {
	for _, host := range s.services.Hosts {
		_, err := host.Workspaces().Forget(context.WithoutCancel(ctx), &sandboxv1.ForgetRequest{SessionId: id})
		if err != nil && status.Code(err) != codes.Unimplemented {
			slog.WarnContext(ctx, "a deleted session's snapshots are left", "session", id, "error", rpc.Message(err))
		}
	}
}
