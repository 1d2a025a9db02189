package server

import (
	"bytes"
	"cmp"
	"context"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/history"
)

const countFilesWithin = 2 * time.Second

// ListTasks looks at every session, since one that has run a single command for hours is not among the latest updated.
func (s *Server) ListTasks(ctx context.Context, request *orchestratorv1.ListTasksRequest) (*orchestratorv1.ListTasksResponse, error) {
	if request.GetLimit() < 0 {
		return nil, status.Error(codes.InvalidArgument, "ListTasksRequest.limit cannot be negative")
	}
	listed, err := s.services.Store.ListSessions(ctx, &storev1.ListSessionsRequest{})
	if err != nil {
		return nil, err
	}
	response := &orchestratorv1.ListTasksResponse{}
	var running, recent []string
	for _, session := range listed.GetSessions() {
		switch {
		case session.GetMessages() == 0:
		case s.stateOf(s.forClient(session)) == orchestratorv1.TaskState_TASK_STATE_RUNNING:
			running = append(running, session.GetId())
		case request.GetLimit() == 0 || len(recent) < int(request.GetLimit()):
			recent = append(recent, session.GetId())
		default:
			response.Omitted++
		}
	}
	for _, id := range append(running, recent...) {
		found, err := s.GetTask(ctx, &orchestratorv1.GetTaskRequest{SessionId: id})
		if status.Code(err) == codes.NotFound {
			continue // It has been deleted since it was listed.
		} else if err != nil {
			return nil, err
		}
		response.Tasks = append(response.Tasks, found.GetTask())
	}
	return response, nil
}

// GetTask tells how a session's latest turn stands.
func (s *Server) GetTask(ctx context.Context, request *orchestratorv1.GetTaskRequest) (*orchestratorv1.GetTaskResponse, error) {
	found, err := s.services.Store.GetSession(ctx, &storev1.GetSessionRequest{SessionId: request.GetSessionId()})
	if err != nil {
		return nil, err
	}
	session := s.forClient(found.GetSession())
	loaded, _, err := history.Load(ctx, s.services.Store, session.GetId())
	if err != nil {
		return nil, err
	}
	turn, spec := cmp.Or(session.GetLastTurn(), &transcriptv1.Turn{}), loaded.GetSettings().GetSandbox()
	task := &orchestratorv1.Task{
		Session: session, State: s.stateOf(session), Reason: session.GetOutcomeReason(), Branch: spec.GetBranch().GetName(),
		Worked: turn.GetWorked(), Totals: history.LastTotals(found), FilesChanged: turn.FilesChanged, Model: loaded.GetSettings().GetModel(),
	}
	switch task.GetState() {
	case orchestratorv1.TaskState_TASK_STATE_KILLED:
		task.Worked, task.FilesChanged = history.Worked(turn, session.GetUpdatedAt().AsTime()), nil
		task.Reason = "the process that ran the turn ended before the turn did"
	case orchestratorv1.TaskState_TASK_STATE_RUNNING:
		task.Worked, task.FilesChanged = history.Worked(turn, time.Now()), nil
		if request.GetCountFiles() {
			task.FilesChanged = s.countFiles(ctx, session.GetId(), spec)
		}
		task.Children, err = s.runningChildren(ctx, session.GetId())
	}
	return &orchestratorv1.GetTaskResponse{Task: task}, err
}

func (s *Server) stateOf(session *transcriptv1.Session) orchestratorv1.TaskState {
	turn, live := session.GetLastTurn(), s.live(session.GetId())
	// Whoever has opened the session of a killed turn holds it, but need not have resumed the turn.
	idle := live != nil && live.prompts.Load() == 0
	switch {
	case session.GetOutcome() != transcriptv1.Outcome_OUTCOME_UNSPECIFIED:
		return orchestratorv1.TaskState(session.GetOutcome())
	case session.GetMessages() > 0 && session.GetInUse() && !idle:
		return orchestratorv1.TaskState_TASK_STATE_RUNNING
	case session.GetTotals().GetRequests() == 0 && (turn == nil || turn.GetDerived() || session.GetForkedFrom() != ""):
		return orchestratorv1.TaskState_TASK_STATE_OPEN
	default:
		return orchestratorv1.TaskState_TASK_STATE_KILLED
	}
}

// countFiles is nil if the count would take long, or a container of its own.
func (s *Server) countFiles(ctx context.Context, id string, spec *sandboxv1.Spec) *int32 {
	if spec.GetBranch() != nil && s.live(id) == nil {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, countFilesWithin)
	defer cancel()
	files, err := s.workspaceOf(ctx, id)
	if err != nil {
		return nil
	}
	// Changes would count those of earlier turns too.
	header, count, rest := []byte("\ndiff --git "), int32(0), []byte("\n")
	if err := files.Diff(ctx, true, func(piece *sandboxv1.DiffResponse) error {
		rest = append(rest, piece.GetDiff()...)
		count += int32(bytes.Count(rest, header))
		// A header may be split between two pieces.
		rest = rest[max(len(rest)-len(header)+1, 0):]
		return nil
	}); err != nil {
		return nil
	}
	return &count
}

func (s *Server) runningChildren(ctx context.Context, id string) ([]*transcriptv1.Session, error) {
	listed, err := s.services.Store.ListSessions(ctx, &storev1.ListSessionsRequest{ParentId: id})
	return slices.DeleteFunc(listed.GetSessions(), func(child *transcriptv1.Session) bool {
		// An older store lists every session.
		return child.GetParent() == nil || s.stateOf(child) != orchestratorv1.TaskState_TASK_STATE_RUNNING
	}), err
}
