package server

import (
	"context"

	"github.com/longhaul/longhaul/internal/rpc"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/session"
)

// GetDiff asks the host that has the session's snapshots.
func (s *Server) GetDiff(request *orchestratorv1.GetDiffRequest, stream orchestratorv1.OrchestratorService_GetDiffServer) error {
	ctx := stream.Context()
	session, err := s.find(ctx, request.GetSessionId())
	if err != nil {
		return err
	}
	host, _, err := s.hostOf(ctx, session.GetId())
	if err != nil {
		return err
	}
	pieces, err := host.Workspaces().Diff(ctx, &sandboxv1.DiffRequest{SessionId: session.GetId(), LastTurn: request.GetLastTurn()})
	if err != nil {
		return err
	}
	for response, err := range rpc.Each(pieces) {
		if err == nil {
			err = stream.Send(&orchestratorv1.GetDiffResponse{Diff: response.GetDiff(), Notices: response.GetNotices()})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Undo goes through the session's writer, if that is here, and else becomes the writer.
func (s *Server) Undo(ctx context.Context, request *orchestratorv1.UndoRequest) (*orchestratorv1.UndoResponse, error) {
	found, err := s.find(ctx, request.GetSessionId())
	if err != nil {
		return nil, err
	}
	restore := &sandboxv1.RestoreRequest{SessionId: found.GetId(), Redo: request.GetRedo(), Preview: request.GetPreview(), Recover: request.GetRecover()}
	if live := s.live(found.GetId()); live != nil {
		if restored, open, err := live.Undo(ctx, restore); open {
			return &orchestratorv1.UndoResponse{Restored: restored}, err
		}
	}
	restored, err := session.UndoClosed(ctx, s.services, restore)
	return &orchestratorv1.UndoResponse{Restored: restored}, err
}
