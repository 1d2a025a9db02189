package session

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/retry"
	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/transcript"
	compactorv1 "github.com/longhaul/longhaul/proto/longhaul/compactor/v1"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
	"github.com/longhaul/longhaul/services/orchestrator/internal/sandbox"
)

const (
	// progressEvery spaces the reports while a tool waits for a snapshot.
	progressEvery = time.Second
	changesWithin = 10 * time.Second
)

// snapshots records the workspace at the start and the end of each turn, for diff and undo.
type snapshots struct {
	client     sandboxv1.WorkspaceServiceClient
	sessionID  string
	spec       *sandboxv1.Spec
	events     *events.Sink
	background *background
	// taken is closed when the turn's snapshot is done. It is nil if none is taken.
	taken chan struct{}
	// waitedFor is set once something of the turn may have changed the workspace.
	waitedFor bool
}

// take begins a turn's snapshot, which has until the first tool runs.
func (s *snapshots) take(turn int32) {
	// An upload lasts only as long as its snapshots.
	if s.spec.GetReadOnly() && s.spec.GetUpload() == "" {
		return
	}
	taken := make(chan struct{})
	s.taken, s.waitedFor = taken, false
	request := &sandboxv1.CheckpointRequest{SessionId: s.sessionID, Workspace: s.spec.GetWorkspace(), Upload: s.spec.GetUpload(), Turn: turn}
	s.background.start(func(ctx context.Context) {
		defer close(taken)
		response, err := retry.Do(ctx, sandbox.WhileRestarting, func() (*sandboxv1.CheckpointResponse, error) { return s.client.Checkpoint(ctx, request) })
		if err != nil && ctx.Err() == nil && status.Code(err) != codes.Unimplemented {
			s.events.Warn("the workspace could not be saved, so this turn cannot be undone: " + rpc.Message(err))
		}
		s.events.Warn(response.GetNotices()...)
	})
}

func (s *snapshots) wait(ctx context.Context) error {
	if s.taken == nil || s.waitedFor {
		return nil
	}
	for {
		select {
		case <-s.taken:
			s.waitedFor = true
			return nil
		case <-time.After(progressEvery):
			if response, _ := s.client.GetSnapshotProgress(ctx, &sandboxv1.GetSnapshotProgressRequest{SessionId: s.sessionID}); response.GetProgress() != nil {
				s.events.Publish(&events.Event{Event: &orchestratorv1.SessionResponse_Progress{Progress: response.GetProgress()}})
			}
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}

// endTurn notes what the turn changed, even after an interrupt, and tells the user what they should know of that.
func (s *snapshots) endTurn(turn int32) {
	if !s.waitedFor {
		// No tool ran, so an unfinished snapshot is not worth a wait.
		select {
		case <-s.taken:
		default:
			return
		}
	}
	ctx := context.WithoutCancel(s.background.ctx)
	response, err := s.client.EndTurn(ctx, &sandboxv1.EndTurnRequest{SessionId: s.sessionID, Turn: turn})
	if err != nil && status.Code(err) != codes.Unimplemented {
		s.events.Notify("the turn's changes could not be looked over: " + rpc.Message(err))
	}
	for _, notice := range response.GetNotices() {
		s.events.Notify(notice)
	}
}

// changes lists the files that differ from the session's first snapshot. It is nil if they are not known.
func (s *snapshots) changes(ctx context.Context) *compactorv1.WorkspaceChanges {
	ctx, cancel := context.WithTimeout(ctx, changesWithin)
	defer cancel()
	listed, err := s.client.ListChanges(ctx, &sandboxv1.ListChangesRequest{SessionId: s.sessionID})
	if err != nil {
		return nil
	}
	changes := &compactorv1.WorkspaceChanges{Omitted: listed.GetTotal() - int32(len(listed.GetFiles()))}
	for _, file := range listed.GetFiles() {
		access := transcriptv1.FileAccess_FILE_ACCESS_CHANGED
		if file.GetKind() == sandboxv1.ChangeKind_CHANGE_KIND_DELETED {
			access = transcriptv1.FileAccess_FILE_ACCESS_DELETED
		}
		changes.Files = append(changes.Files, &transcriptv1.FileUse{Path: transcript.Clean(string(file.GetPath())), Access: access})
	}
	return changes
}
