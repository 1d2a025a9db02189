package sessionclient

import (
	"context"
	"strings"

	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/transcript"
	"github.com/longhaul/longhaul/internal/workspace"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// TurnStart is a point that a session can go back to.
type TurnStart struct {
	// Prompt began the turn. It lacks its images.
	Prompt *transcriptv1.Message
	// Before is the last record that is no part of the turn; 0 if there is none.
	Before int32
	// OnBranch is set if the turn ran in a clone. A fork of the session then has its own files.
	OnBranch bool
	// Plans is set if the turn only planned.
	Plans bool
}

// TurnStarts lists the turns of a session, oldest first.
func (c Client) TurnStarts(ctx context.Context, sessionID string) (starts []TurnStart, _ error) {
	var next TurnStart
	for record, err := range c.Records(ctx, &orchestratorv1.ReadLogRequest{SessionId: sessionID}) {
		if err != nil {
			return nil, err
		}
		switch message := record.GetMessage(); {
		case message.GetPlan(), message.GetEnvironment():
			// These are stored with the prompt that follows them.
			continue
		case record.GetSettings() != nil:
			next.OnBranch = record.GetSettings().GetSandbox().GetBranch() != nil
		case record.GetTurnStart().GetLimits().GetPlan() && len(starts) > 0:
			starts[len(starts)-1].Plans = true
		case transcript.AsksForWork(message) && message.GetSteers() == 0:
			next.Prompt, message.Images = message, nil
			starts = append(starts, next)
		}
		next.Before = record.GetNumber()
	}
	return starts, nil
}

// UndoFrom takes back the changes of a turn and of all later ones, the newest first. With an error, it gives those that it has taken back.
func (c Client) UndoFrom(ctx context.Context, sessionID string, turn int32) (undone []*sandboxv1.Restored, _ error) {
	for {
		next, err := c.Undo(ctx, &orchestratorv1.UndoRequest{SessionId: sessionID, Preview: true})
		if err != nil && !strings.HasPrefix(rpc.Message(err), workspace.NothingToUndo) {
			return undone, err
		} else if next.GetRestored().GetTurn() < turn {
			return undone, nil
		}
		done, err := c.Undo(ctx, &orchestratorv1.UndoRequest{SessionId: sessionID})
		if err != nil {
			return undone, err
		}
		undone = append(undone, done.GetRestored())
	}
}
