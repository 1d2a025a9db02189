package server

import (
	"context"

	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/session"
)

// GetDiff asks the host that has the session's files.
func (s *Server) GetDiff(request *orchestratorv1.GetDiffRequest, stream orchestratorv1.OrchestratorService_GetDiffServer) error {
	ctx := stream.Context()
	found, err := s.find(ctx, request.GetSessionId())
	if err != nil {
		return err
	}
	files, err := s.workspaceOf(ctx, found.GetId())
	if err != nil {
		return err
	}
	return files.Diff(ctx, request.GetLastTurn(), func(piece *sandboxv1.DiffResponse) error {
		return stream.Send(&orchestratorv1.GetDiffResponse{Diff: piece.GetDiff(), Notices: piece.GetNotices()})
	})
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
