package sessionclient

import (
	"context"

	"google.golang.org/grpc"

	"github.com/longhaul/longhaul/internal/rpc"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// Branches moves commits between the user's repository and the clone of a session on its own branch.
type Branches interface {
	// Prepare adds to an opening what the clone needs, and reports whether the session may have one.
	// Unless warnings is nil, it gives what the user should know before the first turn.
	Prepare(context.Context, *orchestratorv1.Open) (onBranch bool, warnings func() []string, err error)
	// Fetch brings back a session's commits. It does nothing for one without a clone.
	Fetch(ctx context.Context, sessionID string) (notices []string, err error)
	// CheckUndo refuses an undo that would not do what it says.
	CheckUndo(context.Context, *orchestratorv1.UndoRequest) error
}

// Undo also takes the branch back in the user's repository, if the session has one.
func (c Client) Undo(ctx context.Context, request *orchestratorv1.UndoRequest, options ...grpc.CallOption) (*orchestratorv1.UndoResponse, error) {
	if c.Branches != nil {
		if err := c.Branches.CheckUndo(ctx, request); err != nil {
			return nil, err
		}
	}
	response, err := c.OrchestratorServiceClient.Undo(ctx, request, options...)
	if restored := response.GetRestored(); restored != nil && c.Branches != nil && !request.GetPreview() {
		notices, err := c.Branches.Fetch(ctx, request.GetSessionId())
		if restored.Notices = append(restored.Notices, notices...); err != nil {
			restored.Notices = append(restored.Notices, rpc.Message(err))
		}
	}
	return response, err
}

// openSession makes the first connection. For a session on a branch it fetches
// the commits when the session has opened, and before it tells of a turn's end or of a command between turns.
func (s *Stream) openSession(handle func(*Event) error) (err error) {
	if s.client.Branches != nil {
		if s.onBranch, s.branchWarnings, err = s.client.Branches.Prepare(s.ctx, s.open); err != nil {
			return err
		}
	}
	return s.connect(s.open, handle)
}

// withFetch passes an event on, and fetches the session's commits where that is due.
func (s *Stream) withFetch(event *Event, handle func(*Event) error) error {
	isOwner := s.open.GetAttach() == nil
	switch end := event.GetTurnEnd(); {
	case !s.onBranch:
	case event.GetSetup() != nil:
		// A file that the clone lacks may be why the set-up fails, and no `opened` follows then.
		if err := tell(handle, s.takeBranchWarnings()); err != nil {
			return err
		}
	case event.GetOpened() != nil && !s.attached:
		if err := handle(event); err != nil {
			return err
		}
		warnings := s.takeBranchWarnings()
		notices, err := s.client.Branches.Fetch(s.ctx, s.sessionID)
		if err != nil {
			// The model may be needed to mend its commits.
			notices = append(notices, rpc.Message(err))
		}
		return tell(handle, append(warnings, notices...))
	case end != nil, event.GetPrompt().GetCommand() != "" && isOwner && !s.isInTurn():
		notices, err := s.client.Branches.Fetch(s.ctx, s.sessionID)
		if err != nil && isOwner && end.GetOutcome() == transcriptv1.Outcome_OUTCOME_DONE {
			end.Outcome, end.Reason = transcriptv1.Outcome_OUTCOME_FAILED, "the turn is done, but "+rpc.Message(err)
		} else if err != nil {
			notices = append(notices, rpc.Message(err))
		}
		if err := tell(handle, notices); err != nil {
			return err
		}
	}
	return handle(event)
}

func (s *Stream) isInTurn() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tracker.inTurn
}

func (s *Stream) takeBranchWarnings() (warnings []string) {
	if s.branchWarnings != nil {
		warnings, s.branchWarnings = s.branchWarnings(), nil
	}
	return warnings
}

func tell(handle func(*Event) error, notices []string) error {
	for _, text := range notices {
		if err := handle(notice(text)); err != nil {
			return err
		}
	}
	return nil
}
