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

const (
	// progressEvery spaces the reports while a tool waits for a snapshot.
	progressEvery = time.Second
	idleEndWithin = 10 * time.Second
)

// snapshots is the Workspace of a live folder or an upload. sandboxd records it at the start and the end of each turn.
type snapshots struct {
	client     sandboxv1.WorkspaceServiceClient
	sessionID  string
	spec       *sandboxv1.Spec
	events     *events.Sink
	background *background
	// done is closed when the calls in the background have returned. It is nil if no snapshot is taken.
	done chan struct{}
	// waitedFor is set once something of the turn may have changed the workspace.
	waitedFor bool
}

// BeginTurn starts a snapshot, which has until the first tool runs.
func (s *snapshots) BeginTurn(_ context.Context, turn *transcriptv1.Turn, _ string) (string, error) {
	// An upload lasts only as long as its snapshots.
	if s.spec.GetReadOnly() && s.spec.GetUpload() == "" {
		return "", nil
	}
	s.waitedFor = false
	request := &sandboxv1.CheckpointRequest{SessionId: s.sessionID, Workspace: s.spec.GetWorkspace(), Upload: s.spec.GetUpload(), Turn: turn.GetPrompt()}
	s.enqueue(func(ctx context.Context) {
		response, err := retry.Do(ctx, sandbox.WhileRestarting, func() (*sandboxv1.CheckpointResponse, error) { return s.client.Checkpoint(ctx, request) })
		if err != nil && ctx.Err() == nil && status.Code(err) != codes.Unimplemented {
			s.events.Warn("the workspace could not be saved, so this turn cannot be undone, and what it leaves is not looked over: " + rpc.Message(err))
		}
		s.events.Warn(response.GetNotices()...)
	})
	return "", nil
}

// enqueue makes a call in the background, after the earlier ones.
func (s *snapshots) enqueue(call func(context.Context)) {
	earlier, done := s.done, make(chan struct{})
	s.done = done
	s.background.start(func(ctx context.Context) {
		defer close(done)
		if earlier != nil {
			<-earlier
		}
		call(ctx)
	})
}

func (s *snapshots) Ready(ctx context.Context) error {
	if s.done == nil || s.waitedFor {
		return nil
	}
	for {
		select {
		case <-s.done:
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

func (s *snapshots) EndTurn(ctx context.Context, turn *transcriptv1.Turn) ([]string, error) {
	if s.done == nil {
		return nil, nil
	}
	request := &sandboxv1.EndTurnRequest{SessionId: s.sessionID, Turn: turn.GetPrompt(), Idle: !s.waitedFor}
	if request.GetIdle() {
		// No tool ran, so an unfinished snapshot is not worth a wait.
		s.enqueue(func(ctx context.Context) {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), idleEndWithin)
			defer cancel()
			_, _ = s.client.EndTurn(ctx, request) // The next snapshot ends the turn otherwise.
		})
		return nil, nil
	}
	response, err := s.client.EndTurn(context.WithoutCancel(ctx), request)
	if err != nil && status.Code(err) != codes.Unimplemented {
		return []string{"the turn's changes could not be looked over: " + rpc.Message(err)}, nil
	}
	return response.GetNotices(), nil
}

func (s *snapshots) Restore(ctx context.Context, request *sandboxv1.RestoreRequest) (*sandboxv1.Restored, error) {
	if s.done != nil {
		<-s.done
	}
	if request.GetPreview() || request.GetRecover() != 0 {
		// A service without this call would pass over those fields, and undo a turn.
		if _, err := s.client.GetSnapshotProgress(ctx, &sandboxv1.GetSnapshotProgressRequest{SessionId: s.sessionID}); status.Code(err) == codes.Unimplemented {
			return nil, status.Error(codes.Unimplemented, "the sandbox service is too old to preview or recover an undo; upgrade it")
		}
	}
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
