package session

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/retry"
	"github.com/longhaul/longhaul/internal/rpc"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
	"github.com/longhaul/longhaul/services/orchestrator/internal/sandbox"
)

// progressEvery spaces the reports while a tool waits for a snapshot.
const progressEvery = time.Second

// snapshots is the Workspace of a live folder or an upload. sandboxd records it at the start and the end of each turn.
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

// BeginTurn starts a snapshot, which has until the first tool runs.
func (s *snapshots) BeginTurn(_ context.Context, turn *transcriptv1.Turn, _ string) (string, error) {
	// An upload lasts only as long as its snapshots.
	if s.spec.GetReadOnly() && s.spec.GetUpload() == "" {
		return "", nil
	}
	taken := make(chan struct{})
	s.taken, s.waitedFor = taken, false
	request := &sandboxv1.CheckpointRequest{SessionId: s.sessionID, Workspace: s.spec.GetWorkspace(), Upload: s.spec.GetUpload(), Turn: turn.GetPrompt()}
	s.background.start(func(ctx context.Context) {
		defer close(taken)
		response, err := retry.Do(ctx, sandbox.WhileRestarting, func() (*sandboxv1.CheckpointResponse, error) { return s.client.Checkpoint(ctx, request) })
		if err != nil && ctx.Err() == nil && status.Code(err) != codes.Unimplemented {
			s.events.Warn("the workspace could not be saved, so this turn cannot be undone: " + rpc.Message(err))
		}
		s.events.Warn(response.GetNotices()...)
	})
	return "", nil
}

func (s *snapshots) Ready(ctx context.Context) error {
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

func (s *snapshots) EndTurn(ctx context.Context, turn int32) ([]string, error) {
	if !s.waitedFor {
		// No tool ran, so an unfinished snapshot is not worth a wait.
		select {
		case <-s.taken:
		default:
			return nil, nil
		}
	}
	response, err := s.client.EndTurn(context.WithoutCancel(ctx), &sandboxv1.EndTurnRequest{SessionId: s.sessionID, Turn: turn})
	if err != nil && status.Code(err) != codes.Unimplemented {
		return []string{"the turn's changes could not be looked over: " + rpc.Message(err)}, nil
	}
	return response.GetNotices(), nil
}

func (s *snapshots) Restore(ctx context.Context, request *sandboxv1.RestoreRequest) (*sandboxv1.Restored, error) {
	response, err := s.client.Restore(ctx, request)
	return response.GetRestored(), err
}

func (s *snapshots) Diff(ctx context.Context, lastTurn bool, send func(*sandboxv1.DiffResponse) error) error {
	pieces, err := s.client.Diff(ctx, &sandboxv1.DiffRequest{SessionId: s.sessionID, LastTurn: lastTurn})
	if err != nil {
		return err
	}
	for piece, err := range rpc.Each(pieces) {
		if err == nil {
			err = send(piece)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *snapshots) Changes(ctx context.Context) (*sandboxv1.ListChangesResponse, error) {
	return s.client.ListChanges(ctx, &sandboxv1.ListChangesRequest{SessionId: s.sessionID})
}

func (s *snapshots) Fork(ctx context.Context, newID string, through int32) error {
	_, err := s.client.Fork(ctx, &sandboxv1.ForkRequest{SessionId: s.sessionID, NewSessionId: newID, Through: through})
	if status.Code(err) == codes.Unimplemented {
		return nil
	}
	return err
}
