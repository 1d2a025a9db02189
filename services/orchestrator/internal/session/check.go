package session

import (
	"context"
	"fmt"
	"time"

	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/tools"
)

const (
	checkTimeout     = 30 * time.Minute
	checkOutputBytes = 2000
)

// check reports whether the user's check passes, and hands a failure back to the model.
func (t *turn) check(ctx context.Context) (bool, error) {
	h, command := t.session.history, t.state.GetLimits().GetUntil()
	if command == "" {
		return true, nil
	}
	h.Events.Notify("checking: " + command)
	call := tools.Call{ToolCall: &transcriptv1.ToolCall{Id: "until"}, Publish: h.Events.Publish}
	result, err := t.useTools(ctx, call, func(ctx context.Context, call tools.Call) (tools.Result, error) {
		return tools.Shell(ctx, call, command, checkTimeout)
	})
	if err != nil {
		return false, err
	}
	output := transcript.Clean(result.Text)
	h.Check = &transcriptv1.Check{Command: command, Passed: !result.Failed, Output: transcript.Tail(output, checkOutputBytes), AfterRecord: h.Session.GetLastRecord()}
	if t.state.Check = h.Check; !result.Failed {
		return true, nil
	}
	t.state.Answer = ""
	h.Events.Notify("the check failed, so the work goes on")
	failure := transcript.Notice(fmt.Sprintf("The task is not done until this command succeeds, and it failed:\n$ %s\n%s", command, output))
	h.Fit(ctx, failure, h.Next(), h.Budget.GetResult())
	if err := h.Add(ctx, failure); err != nil {
		return false, err
	}
	return false, t.repeats.Observe(ctx, h, nil, []*transcriptv1.Message{failure})
}
