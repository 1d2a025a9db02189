package folders

import (
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"google.golang.org/grpc"

	"github.com/longhaul/longhaul/internal/undo"
	"github.com/longhaul/longhaul/internal/workspace"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd/internal/diskerr"
)

// Checkpoint implements WorkspaceService.
func (s *Server) Checkpoint(ctx context.Context, request *sandboxv1.CheckpointRequest) (*sandboxv1.CheckpointResponse, error) {
	session := request.GetSessionId()
	lock, err := s.lock(ctx, session)
	if err != nil {
		return nil, err
	}
	defer lock.Unlock()
	progress := &workspace.Progress{}
	defer s.publishProgress(ctx, session, progress)()
	if err := s.attach(ctx, request); err != nil {
		return nil, diskerr.Status(err)
	}
	notices, err := s.histories.Begin(ctx, session, request.GetTurn(), progress)
	return &sandboxv1.CheckpointResponse{Notices: notices}, diskerr.Status(err)
}

func (s *Server) attach(ctx context.Context, request *sandboxv1.CheckpointRequest) error {
	session := request.GetSessionId()
	folder, err := s.open(undo.Location{Folder: request.GetWorkspace(), Upload: request.GetUpload()})
	if err != nil {
		return err
	}
	defer folder.Close()
	old, err := s.histories.Location(session)
	if err == nil && old.Upload != request.GetUpload() {
		err = s.release(ctx, old.Upload, session)
	}
	if err == nil {
		// The history comes first, so that Forget finds the claim even if no snapshot succeeds.
		err = s.histories.Attach(ctx, session, undo.Location{Folder: folder.Folder(), Upload: request.GetUpload()})
	}
	if err != nil {
		return err
	}
	return s.claim(ctx, request.GetUpload(), session)
}

// Heartbeat is undo.Histories.Heartbeat, and does the same for the session's protected files.
func (s *Server) Heartbeat(session string) (beat func()) {
	if s.check(session) != nil {
		return func() {}
	}
	forUndo := s.histories.Heartbeat(session)
	return func() {
		forUndo()
		// There is no such file unless the protected files are exposed.
		_ = os.Chtimes(s.exposedPath(session), time.Time{}, time.Now())
	}
}

// EndTurn implements WorkspaceService.
func (s *Server) EndTurn(ctx context.Context, request *sandboxv1.EndTurnRequest) (*sandboxv1.EndTurnResponse, error) {
	lock, err := s.lock(ctx, request.GetSessionId())
	if err != nil {
		return nil, err
	}
	defer lock.Unlock()
	notices, err := s.histories.End(ctx, request.GetSessionId(), request.GetTurn(), request.GetIdle())
	response := &sandboxv1.EndTurnResponse{Notices: notices}
	if err == nil {
		// The notices matter more than the count, which is absent after an error.
		response.FilesChanged, _ = s.histories.CountChanged(ctx, request.GetSessionId(), request.GetTurn())
	}
	return response, diskerr.Status(err)
}

// Diff implements WorkspaceService.
func (s *Server) Diff(request *sandboxv1.DiffRequest, stream grpc.ServerStreamingServer[sandboxv1.DiffResponse]) error {
	if err := s.check(request.GetSessionId()); err != nil {
		return err
	}
	return diskerr.Status(s.histories.Compare(stream.Context(), request.GetSessionId(), request.GetLastTurn(), func(changes *workspace.Changes) error {
		out := workspace.ChunkWriter(func(chunk []byte) error { return stream.Send(&sandboxv1.DiffResponse{Diff: chunk}) })
		err := changes.WriteDiff(stream.Context(), out)
		if err == nil {
			err = out.Flush()
		}
		notices := append(workspace.Notices("changed, but not compared", changes.NotCompared()), workspace.HazardNotices(changes.Hazards())...)
		if err == nil && len(notices) > 0 {
			err = stream.Send(&sandboxv1.DiffResponse{Notices: notices})
		}
		return err
	}))
}

// Restore implements WorkspaceService.
func (s *Server) Restore(ctx context.Context, request *sandboxv1.RestoreRequest) (*sandboxv1.RestoreResponse, error) {
	lock, err := s.lock(ctx, request.GetSessionId())
	if err != nil {
		return nil, err
	}
	defer lock.Unlock()
	restored, err := s.histories.Restore(ctx, request)
	return &sandboxv1.RestoreResponse{Restored: restored}, diskerr.Status(err)
}

// Fork implements WorkspaceService.
func (s *Server) Fork(ctx context.Context, request *sandboxv1.ForkRequest) (*sandboxv1.ForkResponse, error) {
	session := request.GetNewSessionId()
	// The parent must not change or go meanwhile. In a fixed order, no two forks wait for each other.
	for _, id := range slices.Compact(slices.Sorted(slices.Values([]string{request.GetSessionId(), session}))) {
		lock, err := s.lock(ctx, id)
		if err != nil {
			return nil, err
		}
		defer lock.Unlock()
	}
	if err := s.forkBaseline(request.GetSessionId(), session); err != nil {
		return nil, diskerr.Status(err)
	}
	if err := s.histories.Fork(request.GetSessionId(), session, request.GetThrough()); err != nil {
		return nil, diskerr.Status(err)
	}
	at, err := s.histories.Location(session)
	if err == nil {
		err = s.claim(ctx, at.Upload, session)
	}
	return &sandboxv1.ForkResponse{}, diskerr.Status(err)
}

// Forget implements WorkspaceService.
func (s *Server) Forget(ctx context.Context, request *sandboxv1.ForgetRequest) (*sandboxv1.ForgetResponse, error) {
	session := request.GetSessionId()
	lock, err := s.lock(ctx, session)
	if err != nil {
		return nil, err
	}
	defer lock.Unlock()
	// The history goes last, so that a retry finds what is left.
	at, err := s.histories.Location(session)
	if err == nil {
		err = s.release(ctx, at.Upload, session)
	}
	if err == nil {
		s.dropStaleProgress(session)
		err = errors.Join(os.RemoveAll(s.baselinePath(session)), os.RemoveAll(s.baselinePath(session)+draftSuffix))
	}
	if err == nil {
		err = s.histories.Forget(ctx, session)
	}
	if err == nil && !request.GetDeferCollection() {
		err = s.histories.Collect(ctx)
	}
	return &sandboxv1.ForgetResponse{}, diskerr.Status(err)
}

// CollectGarbage implements WorkspaceService.
func (s *Server) CollectGarbage(ctx context.Context, _ *sandboxv1.CollectGarbageRequest) (*sandboxv1.CollectGarbageResponse, error) {
	if s.dataDir == "" {
		return nil, errNoDataDir
	}
	s.SweepCopies()
	return &sandboxv1.CollectGarbageResponse{}, diskerr.Status(s.histories.Collect(ctx))
}
