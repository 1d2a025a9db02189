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
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
	"github.com/longhaul/longhaul/services/orchestrator/internal/sandbox"
)

const changesWithin = 10 * time.Second

// snapshots records the workspace at the start of each turn, for diff and undo.
type snapshots struct {
	client     sandboxv1.WorkspaceServiceClient
	sessionID  string
	spec       *sandboxv1.Spec
	events     *events.Sink
	background *background
	// taken is closed when the turn's snapshot is done. It is nil if none is taken.
	taken chan struct{}
}

// take begins a turn's snapshot, which has until the first tool runs.
func (s *snapshots) take(turn int32) {
	// An upload lasts only as long as its snapshots.
	if s.spec.GetReadOnly() && s.spec.GetUpload() == "" {
		return
	}
	taken := make(chan struct{})
	s.taken = taken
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
	if s.taken == nil {
		return nil
	}
	select {
	case <-s.taken:
		return nil
	case <-ctx.Done():
		return ctx.Err()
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
