package agent

import (
	"context"
	"fmt"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/transcript"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
	"github.com/longhaul/longhaul/services/orchestrator/internal/journal"
	"github.com/longhaul/longhaul/services/orchestrator/internal/sandbox"
)

// saveWorkspace begins the turn's checkpoint, which has until the first tool runs.
func (s *Session) saveWorkspace() {
	spec := s.settings().GetSandbox()
	// An upload lasts only as long as its checkpoints.
	if spec.GetReadOnly() && spec.GetUpload() == "" {
		return
	}
	saved := make(chan []string, 1)
	s.turn.saving = saved
	request := &sandboxv1.CheckpointRequest{SessionId: s.id, Workspace: spec.GetWorkspace(), Upload: spec.GetUpload(), Turn: s.turn.number}
	s.background.Go(func() {
		response, err := s.host.Workspaces().Checkpoint(s.alive, request)
		// The tools outlast a restart of sandboxd, so the checkpoint must too.
		for deadline := time.Now().Add(sandbox.Patience); status.Code(err) == codes.Unavailable && time.Now().Before(deadline); {
			time.Sleep(sandbox.RetryEvery)
			response, err = s.host.Workspaces().Checkpoint(s.alive, request)
		}
		if err != nil && status.Code(err) != codes.Unimplemented {
			saved <- []string{"the workspace could not be saved, so this turn cannot be undone: " + rpc.Message(err)}
			return
		}
		saved <- response.GetNotices()
	})
}

func (s *Session) awaitSavedWorkspace(ctx context.Context) error {
	if s.turn.saving == nil {
		return nil
	}
	select {
	case notices := <-s.turn.saving:
		s.turn.saving = nil
		for _, notice := range notices {
			s.warn(notice)
		}
	case <-ctx.Done():
	}
	return ctx.Err()
}

// Undo restores the workspace between two turns. It reports false if the session has closed.
func (s *Session) Undo(ctx context.Context, redo bool) (restored *sandboxv1.Restored, open bool, err error) {
	open, busy := s.inbox.whenIdle(func() { restored, err = s.undo(ctx, redo) })
	if busy {
		err = status.Error(codes.FailedPrecondition, "the session is at work; interrupt it first")
	}
	return restored, open, err
}

// UndoClosed restores the workspace of a session that no one has open.
func UndoClosed(ctx context.Context, services Services, id string, redo bool) (*sandboxv1.Restored, error) {
	log, err := journal.Open(ctx, services.Store, id)
	if err != nil {
		return nil, err
	}
	defer log.Close()
	s := &Session{services: services, id: id, journal: log, hub: events.NewHub(0)}
	if s.host, err = services.Hosts.For(ctx, s.settings().GetSandbox()); err != nil {
		return nil, err
	}
	return s.undo(ctx, redo)
}

func (s *Session) undo(ctx context.Context, redo bool) (*sandboxv1.Restored, error) {
	if err := s.answerOpenCalls(ctx); err != nil {
		return nil, err
	}
	// A restore that has begun is finished, and the model is told.
	ctx = context.WithoutCancel(ctx)
	response, err := s.host.Workspaces().Restore(ctx, &sandboxv1.RestoreRequest{SessionId: s.id, Redo: redo})
	if err != nil {
		return nil, err
	}
	notice := transcript.Notice(undoNotice(response.GetRestored(), redo))
	s.measure(ctx, notice)
	// A finished turn stays finished.
	session := s.journal.Session
	return response.GetRestored(), s.append(ctx, &storev1.AppendRequest{
		Records: journal.Records(notice), Outcome: session.GetOutcome(), OutcomeReason: session.GetOutcomeReason(),
	})
}

func undoNotice(restored *sandboxv1.Restored, redo bool) string {
	what := fmt.Sprintf("The user undid the changes to /workspace made since message %d.", restored.GetTurn())
	if redo {
		what = fmt.Sprintf("The user brought back the changes to /workspace made since message %d.", restored.GetTurn())
	}
	return transcript.Clean(fmt.Sprintf("%s %d files changed; read them again before you rely on them: %s",
		what, restored.GetTotal(), transcript.Line(strings.Join(restored.GetPaths(), ", "), 600)))
}
