package session

import (
	"context"
	"slices"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/agent"
	"github.com/longhaul/longhaul/services/orchestrator/internal/outcome"
	"github.com/longhaul/longhaul/services/orchestrator/internal/tools"
)

const maxReasonBytes = 2000

// tools are those that the turn's model has.
func (t *turn) tools(model *transcriptv1.Model, limits *transcriptv1.Limits) tools.Set {
	set := t.session.tools.forModel(model)
	if t.session.canDelegate(model) {
		set = append(set, t.delegateTool())
	}
	if isJudged(limits) {
		set = append(set, t.giveUpTool())
	}
	return set
}

// likelyTools are those of the next turn if it resumes the last one, so that a resume keeps its cache.
func (s *Session) likelyTools(model *transcriptv1.Model) []*transcriptv1.Tool {
	return (&turn{session: s}).tools(model, likelyLimits(s.options, s.lastTurn)).Definitions()
}

// listTools corrects the settings where the turn, or a window that was learned, is not as foreseen.
func (t *turn) listTools(ctx context.Context) error {
	h := t.session.history
	listed := t.tools(h.Model(), t.state.GetLimits()).Definitions()
	if slices.EqualFunc(listed, h.Settings().GetTools(), func(a, b *transcriptv1.Tool) bool { return a.GetName() == b.GetName() }) {
		return nil
	}
	settings := proto.CloneOf(h.Settings())
	settings.Tools = listed
	return h.Configure(ctx, settings)
}

func (t *turn) giveUpTool() tools.Tool {
	type arguments struct {
		Reason string `json:"reason"`
	}
	return tools.Define("give_up", "End the task as not done, if it cannot be done honestly. The user reads the reason.",
		`{"type":"object","properties":{"reason":{"type":"string"}},"required":["reason"]}`,
		func(_ context.Context, _ tools.Call, args arguments) (tools.Result, error) {
			if strings.TrimSpace(args.Reason) == "" {
				return tools.Failure("give a reason"), nil
			}
			t.gaveUp = outcome.Limit("the model gave up: " + transcript.Line(args.Reason, maxReasonBytes))
			return tools.Result{Text: "The user is told. If the work is resumed, try again."}, nil
		})
}

// RunTool implements agent.Task.
func (t *turn) RunTool(ctx context.Context, call tools.Call) (tools.Result, error) {
	if t.gaveUp != nil {
		return tools.Failure("not run, as you had given up"), nil
	}
	set := t.tools(call.Settings.GetModel(), t.state.GetLimits())
	if t.state.GetLimits().GetPlan() {
		return t.whilePlanning(ctx, call, set)
	}
	return t.useTools(ctx, call, set.Run)
}

// useTools lets nothing touch the workspace before its snapshot is taken.
func (t *turn) useTools(ctx context.Context, call tools.Call, run agent.RunFunc) (tools.Result, error) {
	if err := t.session.workspace.Ready(ctx); err != nil {
		return tools.Result{}, err
	}
	return t.session.tools.use(ctx, call, run)
}

// AfterCalls implements agent.Task.
func (t *turn) AfterCalls(ctx context.Context, calls []*transcriptv1.ToolCall, results []*transcriptv1.Message) (bool, error) {
	if t.gaveUp != nil {
		return false, t.gaveUp
	}
	return false, t.repeats.Observe(ctx, t.session.history, calls, results)
}
