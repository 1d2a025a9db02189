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
	client    sandboxv1.WorkspaceServiceClient
	sessionID string
	spec      *sandboxv1.Spec
	// elsewhere is set if commands work in a container that lacks the folder. No snapshot is then taken.
	elsewhere  bool
	events     *events.Sink
	background *background
	// done is closed when the calls in the background have returned. It is nil if no snapshot is taken.
	done chan struct{}
	// waitedFor is set once something of the turn may have changed the workspace.
	waitedFor bool
	resumed   bool
	// protecting is set if the turn is protected, and wasProtected if an earlier one was. The second is known only when done is closed.
	protecting, wasProtected bool
}

func (s *snapshots) protection() sandbox.Protection {
	return sandbox.Protection{Client: s.client, SessionID: s.sessionID, Spec: s.spec}
}

// protect comes after what earlier turns have left to the background.
func (s *snapshots) protect(ctx context.Context, patterns []string) error {
	if s.done != nil {
		select {
		case <-s.done:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	response, err := s.protection().Begin(ctx, patterns)
	s.protecting = err == nil
	s.events.Warn(response.GetNotices()...)
	return err
}

// BeginTurn starts a snapshot, which has until the first tool runs.
func (s *snapshots) BeginTurn(ctx context.Context, turn *transcriptv1.Turn, prompt string) (string, error) {
	s.waitedFor, s.resumed, s.protecting = false, prompt == "", false
	patterns := turn.GetLimits().GetProtect()
	if len(patterns) > 0 {
		if err := s.protect(ctx, patterns); err != nil {
			return "", err
		}
	}
	// An upload lasts only as long as its snapshots.
	if s.elsewhere || s.spec.GetReadOnly() && s.spec.GetUpload() == "" {
		return "", nil
	}
	request := &sandboxv1.CheckpointRequest{SessionId: s.sessionID, Workspace: s.spec.GetWorkspace(), Upload: s.spec.GetUpload(), Turn: turn.GetPrompt()}
	s.enqueue(func(ctx context.Context) {
		response, err := retry.Do(ctx, sandbox.WhileRestarting, func() (*sandboxv1.CheckpointResponse, error) { return s.client.Checkpoint(ctx, request) })
		if err != nil && ctx.Err() == nil && status.Code(err) != codes.Unimplemented {
			s.events.Warn("the workspace could not be saved, so this turn cannot be undone, and what it leaves is not looked over: " + rpc.Message(err))
		}
		s.events.Warn(response.GetNotices()...)
		// What a turn without patterns does to files that an earlier one protected must not pass for the user's.
		if s.wasProtected = false; len(patterns) == 0 && status.Code(err) != codes.Unavailable {
			kept, _ := s.protection().Begin(ctx, nil)
			s.wasProtected = len(kept.GetPatterns()) > 0
			s.events.Warn(kept.GetNotices()...)
		}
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

func (s *snapshots) EndTurn(ctx context.Context, turn *transcriptv1.Turn) (notices []string, _ error) {
	// Without a tool's run, an unfinished snapshot is not worth a wait, unless it is needed to count an earlier part of the turn.
	idle := !s.waitedFor && !s.elsewhere
	if idle && s.resumed {
		_ = s.Ready(ctx)
	}
	if s.protecting || s.waitedFor && s.wasProtected {
		notices = s.protection().End(ctx, turn)
	}
	if s.spec.GetReadOnly() || idle && !s.resumed {
		turn.FilesChanged = new(int32(0))
	}
	if s.done == nil {
		return notices, nil
	}
	request := &sandboxv1.EndTurnRequest{SessionId: s.sessionID, Turn: turn.GetPrompt(), Idle: idle}
	if !s.waitedFor {
		s.enqueue(func(ctx context.Context) {
			if s.wasProtected {
				s.protection().End(ctx, &transcriptv1.Turn{})
			}
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), idleEndWithin)
			defer cancel()
			_, _ = s.client.EndTurn(ctx, request) // The next snapshot ends the turn otherwise.
		})
		return notices, nil
	}
	response, err := s.client.EndTurn(context.WithoutCancel(ctx), request)
	if err == nil {
		turn.FilesChanged = response.FilesChanged
	} else if status.Code(err) != codes.Unimplemented {
		notices = append(notices, "the turn's changes could not be looked over: "+rpc.Message(err))
	}
	return append(response.GetNotices(), notices...), nil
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
	return response.GetRestored(), s.explain(err)
}

// explain says why a session in a running container may have no snapshot.
func (s *snapshots) explain(err error) error {
	if s.spec.GetContainer() == "" || status.Code(err) != codes.FailedPrecondition {
		return err
	}
	return status.Errorf(codes.FailedPrecondition, "%s; changes in the container %q are recorded only if its folder is a mount of %q", rpc.Message(err), s.spec.GetContainer(), s.spec.GetWorkspace())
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
			return s.explain(err)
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
