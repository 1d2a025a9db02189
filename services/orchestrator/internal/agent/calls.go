package agent

import (
	"cmp"
	"context"

	"github.com/longhaul/longhaul/internal/llm"
	"github.com/longhaul/longhaul/internal/telemetry"
	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
	"github.com/longhaul/longhaul/services/orchestrator/internal/tools"
)

// runCalls stores a reply, and only then runs its calls, one after the other.
// Each result is stored as it arrives, and every call gets one.
func (l *Loop) runCalls(ctx context.Context, task Task, reply llm.Reply) (done bool, err error) {
	h, calls := l.History, reply.Message.GetToolCalls()
	if err := h.Add(ctx, reply.Message); err != nil {
		return false, err
	}
	// A result may take what the step has left, as long as each later one keeps half of an equal share.
	room := h.Budget.GetStepResults()
	least := room / int32(2*len(calls))
	var results []*transcriptv1.Message
	var stopped error
	for i, call := range calls {
		limit := min(h.Budget.GetResult(), max(room-least*int32(len(calls)-1-i), least))
		result, details := transcript.Result(call, transcriptv1.ToolStatus_TOOL_STATUS_INTERRUPTED, "[not run: the turn was stopped first]"), ""
		if stopped = cmp.Or(stopped, ctx.Err()); stopped == nil {
			result, details, stopped = l.runCall(ctx, task, reply, call, limit)
		}
		if h.Fit(ctx, result, h.Next(), limit); details != "" {
			result.FullText = transcript.Readable(result) + details
		}
		if err := h.Add(ctx, result); err != nil {
			return false, err
		}
		room -= transcript.Scaled(result.GetTokens(), transcript.Scale(h.Context))
		results = append(results, result)
	}
	if stopped == nil && reply.Finish == llm.FinishLength {
		stopped = h.Add(ctx, transcript.Notice(cutOffAdvice(reply)))
	}
	if stopped != nil {
		return false, stopped
	}
	return task.AfterCalls(ctx, calls, results)
}

// runCall always gives a result. With an error, no further call should run.
func (l *Loop) runCall(ctx context.Context, task Task, reply llm.Reply, call *transcriptv1.ToolCall, limit int32) (_ *transcriptv1.Message, details string, err error) {
	h := l.History
	ctx, recorded := telemetry.Tool(ctx, call)
	h.Events.Publish(&events.Event{Event: &orchestratorv1.SessionResponse_ToolCall{ToolCall: call}})
	var result tools.Result
	if arguments, broken := reply.BrokenArguments[call.GetId()]; broken {
		result = tools.Failure("the arguments were no JSON object, so the call was not run. You sent: " + transcript.Line(arguments, 300))
	} else {
		result, err = task.RunTool(ctx, tools.Call{
			ToolCall: call, Reply: reply.Message.GetNumber(), SessionID: h.Session.GetId(), Settings: h.Settings(),
			Publish: h.Events.Publish, Limit: h.Estimated(limit), Count: h.Counter(ctx),
		})
	}
	toolStatus := transcriptv1.ToolStatus_TOOL_STATUS_OK
	switch {
	case err != nil:
		toolStatus, result.Text = transcriptv1.ToolStatus_TOOL_STATUS_INTERRUPTED, tools.WithLine(result.Text, transcript.Interrupted(call).GetText())
	case result.Failed:
		toolStatus = transcriptv1.ToolStatus_TOOL_STATUS_ERROR
	}
	recorded(toolStatus)
	message := transcript.Result(call, toolStatus, transcript.Clean(result.Text))
	message.Diff, message.Images, message.Seen = transcript.Clean(result.Diff), result.Images, result.Seen
	return message, result.Details, err
}
