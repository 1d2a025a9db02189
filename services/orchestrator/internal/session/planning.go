package session

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/tools"
)

// The model is told these with the environment. Its tools stay listed as they are, which keeps the prompt cache.
const (
	planningNote = "\nThe user wants a plan first. Until you are told that planning is over, the workspace is read-only: look, ask what only the user can decide, and change nothing. " +
		"End every turn with the whole plan as it stands: the steps, the files, and how you will check the work. That reply is what the user approves, so keep it short."
	planningOverNote = "\nPlanning is over, and you may change files again."
)

// asPlanning gives a turn's limits to one that only plans, and so has nothing to be judged by.
func asPlanning(limits *transcriptv1.Limits) {
	limits.Plan, limits.Until, limits.Protect, limits.Review = true, "", nil, false
}

// checkPlanning refuses a prompt that would start a turn, if it cannot plan or approve as it asks.
func (s *Session) checkPlanning(ctx context.Context, prompt *orchestratorv1.Prompt) error {
	switch {
	case prompt.GetPlan() && s.tools.box.IsExisting():
		return errors.New("a plan is made on a read-only view, which Spec.container cannot give")
	case !prompt.GetApprovesPlan():
		return nil
	case !transcript.HasPlan(s.lastTurn):
		return errors.New("there is no plan to approve: the last turn did not end with one")
	}
	if err := s.checkPinRoom(ctx, s.approvedPlan()); err != nil {
		return fmt.Errorf("the plan is too long to be kept word for word (%w); ask for a shorter one", err)
	}
	return nil
}

// checkSteer refuses a prompt that means a turn of another kind than the one that runs.
func (t *turn) checkSteer(prompt *orchestratorv1.Prompt) error {
	if prompt.GetApprovesPlan() || prompt.GetPlan() && !t.state.GetLimits().GetPlan() {
		return errors.New("planning cannot begin or end during a turn; send this again when it has ended")
	}
	return nil
}

func (s *Session) approvedPlan() *transcriptv1.Message {
	return pinMessage(transcript.PlanHeading+s.lastTurn.GetAnswer(), true)
}

// whilePlanning runs a call where it can change no file of the workspace.
func (t *turn) whilePlanning(ctx context.Context, call tools.Call, set tools.Set) (tools.Result, error) {
	b := t.session.tools
	// A job, or an MCP server, runs outside the read-only view.
	if name := call.GetName(); name == transcript.ToolJob || slices.Contains(writingTools, name) ||
		slices.ContainsFunc(b.external, func(tool tools.Tool) bool { return tool.Definition.GetName() == name && !tool.ReadOnly }) {
		return notWhilePlanning(), nil
	}
	call.Box = b.readOnlyBox
	return b.use(ctx, call, func(ctx context.Context, call tools.Call) (tools.Result, error) {
		call.Jobs = nil
		return set.Run(ctx, call)
	})
}

func notWhilePlanning() tools.Result {
	return tools.Failure("not run: nothing may change until the user has approved your plan; put this step in it")
}
