package folders

import (
	"context"
	"errors"
	"os"
	"slices"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/workspace"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

const maxRestoredPaths = 200

// Checkpoint implements WorkspaceService.
func (s *Server) Checkpoint(ctx context.Context, request *sandboxv1.CheckpointRequest) (*sandboxv1.CheckpointResponse, error) {
	unlock, err := s.lock(request.GetSessionId())
	if err != nil {
		return nil, err
	}
	defer unlock()
	told, err := s.snapshot(ctx, request)
	return &sandboxv1.CheckpointResponse{Notices: told}, coded(err)
}

func (s *Server) snapshot(ctx context.Context, request *sandboxv1.CheckpointRequest) ([]string, error) {
	session := request.GetSessionId()
	folder, err := s.open(request.GetWorkspace(), request.GetUpload())
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	h, err := s.load(session)
	if err != nil {
		return nil, err
	}
	if h.Folder != folder.Folder() {
		if err := s.forget(ctx, session, h); err != nil {
			return nil, err
		}
		// The history comes first, so that Forget finds the claim and the content even if no snapshot succeeds.
		h = history{Folder: folder.Folder(), Upload: request.GetUpload()}
		if err := s.save(session, h); err != nil {
			return nil, err
		}
	}
	if err := s.claim(h.Upload, session); err != nil {
		return nil, err
	}
	if slices.ContainsFunc(h.Past, func(c turnSnapshot) bool { return c.Turn == request.GetTurn() }) {
		return nil, nil
	}
	next := newTurnSnapshot(session, request.GetTurn())
	skipped, err := folder.Take(ctx, next.Snapshot)
	if err != nil {
		return nil, err
	}
	told := h.Told
	h.Past, h.Undone, h.Told = append(h.Past, next), nil, workspace.Notices("undo will leave alone", skipped)
	if slices.Equal(told, h.Told) {
		return nil, s.save(session, h)
	}
	return h.Told, s.save(session, h)
}

// begun opens the workspace of a session that has a snapshot.
func (s *Server) begun(session string) (history, *workspace.Workspace, error) {
	h, err := s.load(session)
	if err != nil {
		return h, nil, err
	}
	if len(h.Past) == 0 {
		return h, nil, status.Error(codes.FailedPrecondition, "the session has no snapshot; one is taken before each turn, unless the workspace is read-only")
	}
	folder, err := s.open(h.Folder, h.Upload)
	return h, folder, err
}

// Diff implements WorkspaceService.
func (s *Server) Diff(request *sandboxv1.DiffRequest, stream grpc.ServerStreamingServer[sandboxv1.DiffResponse]) error {
	if err := s.check(request.GetSessionId()); err != nil {
		return err
	}
	h, folder, err := s.begun(request.GetSessionId())
	if err != nil {
		return coded(err)
	}
	defer folder.Close()
	since := h.Past[0]
	if request.GetLastTurn() {
		since = h.Past[len(h.Past)-1]
	}
	out := workspace.ChunkWriter(func(chunk []byte) error { return stream.Send(&sandboxv1.DiffResponse{Diff: chunk}) })
	skipped, err := folder.Diff(stream.Context(), out, since.Snapshot)
	if err == nil {
		err = out.Flush()
	}
	if err == nil && len(skipped) > 0 {
		err = stream.Send(&sandboxv1.DiffResponse{Notices: workspace.Notices("not compared", skipped)})
	}
	return coded(err)
}

// Restore implements WorkspaceService.
func (s *Server) Restore(ctx context.Context, request *sandboxv1.RestoreRequest) (*sandboxv1.RestoreResponse, error) {
	session := request.GetSessionId()
	unlock, err := s.lock(session)
	if err != nil {
		return nil, err
	}
	defer unlock()
	h, folder, err := s.begun(session)
	if err != nil {
		return nil, coded(err)
	}
	defer folder.Close()
	move := s.undo
	if request.GetRedo() {
		move = s.redo
	}
	turn, result, err := move(ctx, session, h, folder)
	if err != nil {
		return nil, coded(err)
	}
	restored := &sandboxv1.Restored{Turn: turn, Total: int32(len(result.Changed)), Notices: workspace.Notices("left alone", result.Skipped)}
	for _, path := range result.Changed[:min(len(result.Changed), maxRestoredPaths)] {
		restored.Paths = append(restored.Paths, printable(path))
	}
	return &sandboxv1.RestoreResponse{Restored: restored}, nil
}

func (s *Server) undo(ctx context.Context, session string, h history, folder *workspace.Workspace) (int32, workspace.Restored, error) {
	for i, target := range slices.Backward(h.Past) {
		left := newTurnSnapshot(session, target.Turn)
		result, err := folder.Restore(ctx, target.Snapshot, left.Snapshot, func() error {
			h.Past, h.Undone = h.Past[:i+1], append(h.Undone, undone{Left: left, Passed: h.Past[i+1:]})
			return s.save(session, h)
		})
		if !errors.Is(err, workspace.ErrUnchanged) {
			return target.Turn, result, err
		}
	}
	return 0, workspace.Restored{}, status.Error(codes.FailedPrecondition, "there is nothing to undo: the workspace is as the session found it")
}

func (s *Server) redo(ctx context.Context, session string, h history, folder *workspace.Workspace) (int32, workspace.Restored, error) {
	if len(h.Undone) == 0 {
		return 0, workspace.Restored{}, status.Error(codes.FailedPrecondition, "there is no undo to take back")
	}
	last := h.Undone[len(h.Undone)-1]
	// Edits made since the undo are kept as a snapshot, so the next undo brings them back.
	left := newTurnSnapshot(session, last.Left.Turn)
	result, err := folder.Restore(ctx, last.Left.Snapshot, left.Snapshot, func() error {
		h.Past = append(h.Past, left)
		return s.save(session, h)
	})
	if err != nil && !errors.Is(err, workspace.ErrUnchanged) {
		return 0, result, err
	}
	h.Past, h.Undone = append(h.Past, last.Passed...), h.Undone[:len(h.Undone)-1]
	return last.Left.Turn, result, s.save(session, h)
}

// Fork implements WorkspaceService.
func (s *Server) Fork(ctx context.Context, request *sandboxv1.ForkRequest) (*sandboxv1.ForkResponse, error) {
	if err := s.check(request.GetSessionId()); err != nil {
		return nil, err
	}
	unlock, err := s.lock(request.GetNewSessionId())
	if err != nil {
		return nil, err
	}
	defer unlock()
	return &sandboxv1.ForkResponse{}, coded(s.fork(ctx, request))
}

func (s *Server) fork(ctx context.Context, request *sandboxv1.ForkRequest) error {
	session := request.GetNewSessionId()
	if own, err := s.load(session); err != nil || own.Folder != "" {
		return err
	}
	parent, err := s.load(request.GetSessionId())
	if err != nil || parent.Folder == "" {
		return err
	}
	h, names := history{Folder: parent.Folder, Upload: parent.Upload}, map[string]string{}
	for _, c := range parent.Past {
		if request.GetThrough() == 0 || c.Turn <= request.GetThrough() {
			own := newTurnSnapshot(session, c.Turn)
			h.Past, names[c.Snapshot] = append(h.Past, own), own.Snapshot
		}
	}
	if err := workspace.SnapshotsOf(h.Folder, s.dataDir).Copy(ctx, names); err != nil {
		return err
	}
	if err := s.claim(h.Upload, session); err != nil {
		return err
	}
	return s.save(session, h)
}

// Forget implements WorkspaceService.
func (s *Server) Forget(ctx context.Context, request *sandboxv1.ForgetRequest) (*sandboxv1.ForgetResponse, error) {
	unlock, err := s.lock(request.GetSessionId())
	if err != nil {
		return nil, err
	}
	defer unlock()
	h, err := s.load(request.GetSessionId())
	if err == nil {
		err = s.forget(ctx, request.GetSessionId(), h)
	}
	return &sandboxv1.ForgetResponse{}, coded(err)
}

// forget removes the history last, so that a retry finds what is left.
func (s *Server) forget(ctx context.Context, session string, h history) error {
	if h.Folder != "" {
		if err := workspace.SnapshotsOf(h.Folder, s.dataDir).Drop(ctx, snapshotPrefix(session)); err != nil {
			return err
		}
	}
	if err := s.release(h.Upload, session); err != nil {
		return err
	}
	return os.RemoveAll(s.historyPath(session))
}
