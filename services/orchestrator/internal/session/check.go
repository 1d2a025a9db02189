package session

import (
	"context"
	"fmt"
	"time"

	"github.com/longhaul/longhaul/internal/transcript"
	"github.com/longhaul/longhaul/internal/workspace"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/sandbox"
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
	protected := len(t.state.GetLimits().GetProtect()) > 0
	h.Events.Notify("checking: " + command)
	call := tools.Call{ToolCall: &transcriptv1.ToolCall{Id: "until"}, Publish: h.Events.Publish}
	var notCounted *transcriptv1.FileList
	result, err := t.useTools(ctx, call, func(ctx context.Context, call tools.Call) (result tools.Result, err error) {
		if !protected {
			return tools.Shell(ctx, call, command, checkTimeout)
		}
		notCounted, err = call.Box.InProtectedCopy(func(fresh *sandbox.Box) (err error) {
			call.Box = fresh
			result, err = tools.Shell(ctx, call, command, checkTimeout)
			return err
		})
		return result, err
	})
	if err != nil {
		return false, err
	}
	output := transcript.Clean(result.Text)
	h.Check = &transcriptv1.Check{
		Command: command, Passed: !result.Failed, Output: transcript.Tail(output, checkOutputBytes), AfterRecord: h.Session.GetLastRecord(), NotCounted: notCounted,
	}
	if notCounted != nil {
		h.Events.Notify("the check ran without the model's changes to protected files: " + workspace.NameFiles(notCounted))
	}
	switch t.state.Check = h.Check; {
	case !result.Failed && notCounted != nil:
		return true, h.Add(ctx, transcript.Notice("The check passed. "+describeProtection(notCounted)))
	case !result.Failed:
		return true, nil
	case protected:
		output = tools.WithLine(output, describeProtection(notCounted))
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

// describeProtection tells the model why the check may not agree with its own runs.
func describeProtection(notCounted *transcriptv1.FileList) string {
	text := "It ran in a fresh container, which has only HOME and a copy of /workspace with the protected files as the user has them."
	if notCounted == nil {
		return text
	}
	return text + " Your changes to these did not count: " + workspace.NameFiles(notCounted) + ". Take them back; if one is needed, tell the user why."
}
