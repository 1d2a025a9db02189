package server

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/rpc"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/branch"
	"github.com/longhaul/longhaul/services/orchestrator/internal/history"
)

// DeleteSession removes a session, with its snapshots and its clone.
func (s *Server) DeleteSession(ctx context.Context, request *orchestratorv1.DeleteSessionRequest) (*orchestratorv1.DeleteSessionResponse, error) {
	session, err := s.find(ctx, request.GetSessionId())
	if err != nil {
		return nil, err
	}
	_, release, err := history.Hold(ctx, s.services.Store, session.GetId())
	if err != nil {
		return nil, err
	}
	defer release()
	if work := s.undelivered(ctx, session.GetId()); work != "" && !request.GetForce() {
		return nil, status.Errorf(codes.FailedPrecondition, "session %s was kept, because %s; DeleteSessionRequest.force deletes it all the same", session.GetId(), work)
	}
	defer s.collectGarbage(ctx)
	return &orchestratorv1.DeleteSessionResponse{SessionId: session.GetId()}, s.remove(ctx, session.GetId(), release)
}

// PruneSessions removes old sessions, and frees what an interrupted call has left.
func (s *Server) PruneSessions(ctx context.Context, request *orchestratorv1.PruneSessionsRequest) (*orchestratorv1.PruneSessionsResponse, error) {
	if age := request.GetOlderThan(); !age.IsValid() || age.AsDuration() < 0 {
		return nil, status.Error(codes.InvalidArgument, "say how old the sessions must be, in PruneSessionsRequest.older_than")
	}
	before := time.Now().Add(-request.GetOlderThan().AsDuration())
	listed, err := s.services.Store.ListSessions(ctx, &storev1.ListSessionsRequest{})
	if err != nil {
		return nil, err
	}
	defer s.collectGarbage(ctx)
	response, waited := &orchestratorv1.PruneSessionsResponse{}, false
	for _, session := range slices.Backward(listed.GetSessions()) {
		// The store waits a moment for a lease, as its release may be on the way. Once is enough.
		if !session.GetUpdatedAt().AsTime().Before(before) || session.GetInUse() && waited {
			continue
		}
		switch err := s.prune(ctx, session.GetId(), before, request.GetForce(), response); status.Code(err) {
		case codes.OK, codes.NotFound:
		case codes.FailedPrecondition:
			waited = true
		default:
			return nil, err
		}
	}
	return response, nil
}

// prune adds to the response what has become of one session. It fails with FAILED_PRECONDITION for one in use.
func (s *Server) prune(ctx context.Context, id string, before time.Time, force bool, response *orchestratorv1.PruneSessionsResponse) error {
	session, release, err := history.Hold(ctx, s.services.Store, id)
	if err != nil {
		return err
	}
	defer release()
	if !session.GetUpdatedAt().AsTime().Before(before) {
		return nil // It has been written to since it was listed.
	}
	if work := s.undelivered(ctx, id); work != "" && !force {
		response.Notices = append(response.Notices, fmt.Sprintf("session %s was kept, because %s; PruneSessionsRequest.force deletes it all the same", id, work))
		return nil
	}
	if err = s.remove(ctx, id, release); err == nil {
		response.DeletedIds = append(response.DeletedIds, id)
	}
	return err
}

// undelivered tells why deleting a session might lose work. It is empty if it cannot.
func (s *Server) undelivered(ctx context.Context, id string) string {
	// A log that cannot be read names no clone, and must not keep its session from being deleted.
	spec, _ := s.specOf(ctx, id)
	if spec.GetBranch() == nil {
		return ""
	}
	host, err := s.services.Hosts.For(ctx, spec)
	var work string
	if err == nil {
		work, err = branch.Undelivered(ctx, host, id)
	}
	switch missing := status.Code(err) == codes.NotFound; {
	case work != "":
		return "its clone holds " + work
	case err == nil, missing && host.Address == spec.GetHost():
		return ""
	case missing:
		return "its clone is with another sandbox service"
	}
	return "its clone cannot be looked at (" + rpc.Message(err) + ")"
}

// remove takes a session whose lease the caller holds. The log goes last, so after a kill the session is still there to be removed again.
func (s *Server) remove(ctx context.Context, id string, release func()) error {
	// A session without its files must not stay because its client has left.
	ctx = context.WithoutCancel(ctx)
	// A session that has moved may have snapshots on several hosts.
	for _, host := range s.services.Hosts {
		if err := host.Forget(ctx, id); err != nil {
			slog.WarnContext(ctx, "a deleted session's files are left", "session", id, "error", rpc.Message(err))
		}
	}
	// The store deletes only a session that is free.
	release()
	_, err := s.services.Store.DeleteSession(ctx, &storev1.DeleteSessionRequest{SessionId: id})
	return err
}

func (s *Server) collectGarbage(ctx context.Context) {
	for _, host := range s.services.Hosts {
		_, err := host.Workspaces().CollectGarbage(ctx, &sandboxv1.CollectGarbageRequest{})
		if err != nil && status.Code(err) != codes.Unimplemented {
			slog.WarnContext(ctx, "the content of deleted snapshots is left for the next prune", "error", rpc.Message(err))
		}
	}
}
