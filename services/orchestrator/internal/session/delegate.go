package session

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"github.com/longhaul/longhaul/internal/toolargs"
	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/agent"
	"github.com/longhaul/longhaul/services/orchestrator/internal/history"
	"github.com/longhaul/longhaul/services/orchestrator/internal/tools"
)

// delegateWindow is the least window that has room for a tool's description, a task and several reports.
const delegateWindow = 32_000

const childTitleBytes = 120

const subAgentRole = "You are a sub-agent. Another agent gave you one part of a larger task; do only that part. " +
	"No one can answer a question. That agent gets nothing but your final reply, so put in it all that it needs: " +
	"what you found or changed, with paths and lines, and what you are unsure of."

const delegateSchema = `{"type":"object","properties":{"task":{"type":"string"},"write":{"type":"boolean","description":"Let it change files"}},"required":["task"]}`

type delegateArguments struct {
	Task  string `json:"task"`
	Write bool   `json:"write"`
}

// canDelegate reports whether the model is offered the tool.
func (s *Session) canDelegate(model *transcriptv1.Model) bool {
	return s.environment != nil && s.history.KeepsChildren && !s.options.GetWithoutDelegate() && model.GetContextWindow() >= delegateWindow
}

func (t *turn) delegateTool() tools.Tool {
	return tools.Define(transcript.ToolDelegate,
		"Give a large, separate part of the work to a sub-agent, and get its report. It sees none of this conversation, so tell it all it needs. Those that only read run at once if called together.",
		delegateSchema, t.delegate)
}

func (t *turn) delegate(ctx context.Context, call tools.Call, args delegateArguments) (tools.Result, error) {
	if strings.TrimSpace(args.Task) == "" {
		return tools.Failure("the task is empty"), nil
	}
	if args.Write && t.state.GetLimits().GetPlan() {
		return notWhilePlanning(), nil
	}
	c := &child{
		turn: t, title: transcript.Line(transcript.Clean(args.Task), childTitleBytes), role: subAgentRole,
		parent: &transcriptv1.Parent{SessionId: call.SessionID, Reply: call.Reply, ToolCallId: call.GetId(), Kind: reader, Turn: t.state.GetPrompt()},
	}
	if args.Write {
		c.parent.Kind = writer
	}
	ended, err := c.run(ctx, c, userMessage(args.Task))
	if stopped := cmp.Or(err, ctx.Err()); t.handsOver(ctx, stopped) {
		// The takeover resumes the sub-agent, where a result would leave the parent with half a report.
		return tools.Result{}, errors.Join(stopped, agent.ErrLeftOpen)
	}
	if ended == nil {
		return tools.Result{}, err
	}
	result := tools.Result{Text: history.Report(ended, c.history.Context), Child: history.WithoutAnswer(ended)}
	if result.Failed = ended.GetOutcome() != transcriptv1.Outcome_OUTCOME_DONE; result.Failed {
		err = cmp.Or(err, ctx.Err())
	}
	return result, err
}

// Concurrently implements agent.Concurrent. Readers need neither the parent's sandbox nor its snapshot, except in a container that is not ours.
func (t *turn) Concurrently(call *transcriptv1.ToolCall) agent.RunFunc {
	model := t.session.history.Model()
	if call.GetName() != transcript.ToolDelegate || !t.session.canDelegate(model) || model.GetSingleSlot() || t.gaveUp != nil || t.session.tools.box.IsExisting() {
		return nil
	}
	if args, err := toolargs.Decode[delegateArguments](delegateSchema, call.GetArguments()); err != nil || args.Write {
		return nil
	}
	return t.delegateTool().Run
}
