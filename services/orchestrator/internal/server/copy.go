package server

import (
	"context"
	"log/slog"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/chatlog"
	"github.com/longhaul/longhaul/internal/rpc"
	compactorv1 "github.com/longhaul/longhaul/proto/longhaul/compactor/v1"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/history"
)

// ImportSession reads the whole transcript before it stores any of it.
func (s *Server) ImportSession(stream orchestratorv1.OrchestratorService_ImportSessionServer) error {
	var data []byte
	var first *orchestratorv1.ImportSessionRequest
	for request, err := range rpc.Each(stream) {
		if err != nil {
			return err
		}
		if first == nil {
			first = request
		}
		if data = append(data, request.GetData()...); len(data) > chatlog.MaxBytes {
			return status.Error(codes.InvalidArgument, chatlog.ErrTooLarge.Error())
		}
	}
	messages, notices, err := chatlog.Import(data, first.GetWorkspace())
	if err != nil {
		return status.Error(codes.InvalidArgument, err.Error())
	}
	if err := s.measure(stream.Context(), messages); err != nil {
		return err
	}
	session, err := history.Create(stream.Context(), s.services.Store, first.GetWorkspace(), messages...)
	if err != nil {
		return err
	}
	return stream.SendAndClose(&orchestratorv1.ImportSessionResponse{Session: session, Notices: notices})
}

func (s *Server) measure(ctx context.Context, messages []*transcriptv1.Message) error {
	for batch := range slices.Chunk(messages, 500) {
		measured, err := s.services.Compactor.Measure(ctx, &compactorv1.MeasureRequest{Messages: batch})
		if err != nil {
			return err
		}
		if len(measured.GetTokens()) != len(batch) {
			return status.Errorf(codes.Internal, "the compactor measured %d of %d messages", len(measured.GetTokens()), len(batch))
		}
		for i, tokens := range measured.GetTokens() {
			batch[i].Tokens = max(tokens, 1)
		}
	}
	return nil
}

// ExportSession sends every message, uncapped.
func (s *Server) ExportSession(request *orchestratorv1.ExportSessionRequest, stream orchestratorv1.OrchestratorService_ExportSessionServer) error {
	session, err := s.find(stream.Context(), request.GetSessionId())
	if err != nil {
		return err
	}
	for record, err := range history.Read(stream.Context(), s.services.Store, &storev1.ReadLogRequest{SessionId: session.GetId(), WithFullText: true}) {
		if message := record.GetMessage(); message != nil {
			var line string
			if line, err = chatlog.Line(message); err == nil {
				err = stream.Send(&orchestratorv1.ExportSessionResponse{Line: line})
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// ForkSession never parts a call from its result, or a message from the start or the end of its turn.
func (s *Server) ForkSession(ctx context.Context, request *orchestratorv1.ForkSessionRequest) (*orchestratorv1.ForkSessionResponse, error) {
	session, err := s.find(ctx, request.GetSessionId())
	if err != nil {
		return nil, err
	}
	through := request.GetAt()
	if through < 0 || through > session.GetLastRecord() {
		return nil, status.Errorf(codes.InvalidArgument, "the session has no message %d: its numbers end at %d", through, session.GetLastRecord())
	}
	if through > 0 {
		for record, err := range history.Read(ctx, s.services.Store, &storev1.ReadLogRequest{SessionId: session.GetId(), First: through + 1}) {
			if err != nil {
				return nil, err
			}
			if record.GetMessage().GetRole() != transcriptv1.Role_ROLE_TOOL && record.GetTurnEnd() == nil && record.GetTurnStart().GetPrompt() != through {
				break
			}
			through = record.GetNumber()
		}
	}
	forked, err := s.services.Store.ForkSession(ctx, &storev1.ForkSessionRequest{SessionId: session.GetId(), Through: through})
	if err != nil {
		return nil, err
	}
	return &orchestratorv1.ForkSessionResponse{Session: forked.GetSession()}, s.forkFiles(ctx, session.GetId(), forked.GetSession().GetId(), through)
}

// forkFiles fails, and removes the fork, only if that would have no files: without snapshots it still has its folder.
func (s *Server) forkFiles(ctx context.Context, id, newID string, through int32) error {
	files, err := s.workspaceOf(ctx, id)
	if err == nil {
		err = files.Fork(ctx, newID, through)
	}
	if err == nil {
		return nil
	}
	if spec, _ := s.specOf(context.WithoutCancel(ctx), id); spec.GetBranch() == nil {
		slog.WarnContext(ctx, "the fork has none of its parent's snapshots", "session", newID, "error", rpc.Message(err))
		return nil
	}
	// If this fails too, the fork says that it has no clone when it is opened.
	_ = s.remove(ctx, newID, func() {})
	return err
}

// Backup passes on the store's copy of the database.
func (s *Server) Backup(_ *orchestratorv1.BackupRequest, stream orchestratorv1.OrchestratorService_BackupServer) error {
	chunks, err := s.services.Store.Backup(stream.Context(), &storev1.BackupRequest{})
	if err != nil {
		return err
	}
	for response, err := range rpc.Each(chunks) {
		if err == nil {
			err = stream.Send(&orchestratorv1.BackupResponse{Chunk: response.GetChunk()})
		}
		if err != nil {
			return err
		}
	}
	return nil
}
