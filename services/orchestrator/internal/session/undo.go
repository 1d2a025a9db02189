package session

import (
	"context"
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/transcript"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/agent"
	"github.com/longhaul/longhaul/services/orchestrator/internal/billing"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
	"github.com/longhaul/longhaul/services/orchestrator/internal/history"
)

var errAtWork = status.Error(codes.FailedPrecondition, "the session is at work; interrupt it first")

// Undo restores the workspace between two turns. It reports false if the session has closed.
func (s *Session) Undo(ctx context.Context, request *sandboxv1.RestoreRequest) (restored *sandboxv1.Restored, open bool, err error) {
	open, busy := s.inbox.whenIdle(func() { restored, err = undo(ctx, s.history, s.workspace, request) })
	if busy {
		err = errAtWork
	}
	return restored, open, err
}

// UndoClosed restores the workspace of a session that no one has open.
func UndoClosed(ctx context.Context, services agent.Services, request *sandboxv1.RestoreRequest) (*sandboxv1.Restored, error) {
	log, err := history.Open(ctx, services.Store, request.GetSessionId(), "")
	if err != nil {
		return nil, err
	}
	defer log.Close()
	if services.TakesOver && AwaitsTakeover(log.Session) {
		return nil, errAtWork
	}
	spec := proto.CloneOf(log.Context.GetSettings().GetSandbox())
	host, err := services.Hosts.For(ctx, spec)
	if err != nil {
		return nil, err
	}
	return undo(ctx, services.NewHistory(log, services.NewCaller(&billing.Bill{}, func(*events.Event) {})), ClosedWorkspace(host, request.GetSessionId(), spec), request)
}

func undo(ctx context.Context, h *history.History, workspace Workspace, request *sandboxv1.RestoreRequest) (*sandboxv1.Restored, error) {
	if err := h.AnswerOpenCalls(ctx); err != nil {
		return nil, err
	}
	// A restore that has begun is finished, and the model is told.
	ctx = context.WithoutCancel(ctx)
	restored, err := workspace.Restore(ctx, request)
	if err != nil || request.GetPreview() {
		return restored, err
	}
	return restored, h.AddAside(ctx, transcript.Notice(undoNotice(restored, request.GetRedo() || request.GetRecover() > 0)), "")
}

func undoNotice(restored *sandboxv1.Restored, redo bool) string {
	what := fmt.Sprintf("The user undid the changes to the workspace made since message %d.", restored.GetTurn())
	if redo {
		what = fmt.Sprintf("The user brought back the changes to the workspace made since message %d.", restored.GetTurn())
	}
	text := fmt.Sprintf("%s %d files changed; read them again before you rely on them: %s",
		what, restored.GetTotal(), transcript.Line(strings.Join(restored.GetPaths(), ", "), 600))
	return transcript.Clean(strings.TrimSpace(text + "\n" + transcript.Line(strings.Join(restored.GetNotices(), "; "), 1000)))
}
