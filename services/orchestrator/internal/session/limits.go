package session

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/tools"
)

const (
	defaultMaxSteps  = 1000
	checkTimeout     = 30 * time.Minute
	checkOutputBytes = 2000
)

func limitsOf(options *orchestratorv1.Options) *transcriptv1.Limits {
	limits := &transcriptv1.Limits{MaxSteps: defaultMaxSteps, MaxCostUsd: options.GetMaxCostUsd(), Until: options.GetUntil()}
	if options.MaxSteps != nil {
		limits.MaxSteps = options.GetMaxSteps()
	}
	for _, pair := range options.GetSandbox().GetEnv() {
		name, _, _ := strings.Cut(pair, "=")
		limits.EnvNames = append(limits.EnvNames, name)
	}
	return limits
}

// keepCheck gives a resumed turn the check that it had, unless the options have one. It tells what else the turn had and now lacks.
func keepCheck(limits, before *transcriptv1.Limits, options *orchestratorv1.Options) (notices []string) {
	if limits.GetUntil() == "" && before.GetUntil() != "" {
		limits.Until = before.GetUntil()
		notices = append(notices, fmt.Sprintf("the turn keeps its check, %q; Options.until replaces it", limits.GetUntil()))
	}
	if before != nil && options.MaxSteps == nil && before.GetMaxSteps() != defaultMaxSteps {
		notices = append(notices, fmt.Sprintf("the turn had Options.max_steps %d, and goes on with the default of %d", before.GetMaxSteps(), defaultMaxSteps))
	}
	if before.GetMaxCostUsd() > 0 && limits.GetMaxCostUsd() == 0 {
		notices = append(notices, fmt.Sprintf("the turn had Options.max_cost_usd %g, and goes on with no limit on its cost", before.GetMaxCostUsd()))
	}
	for _, name := range before.GetEnvNames() {
		if !slices.Contains(limits.GetEnvNames(), name) {
			notices = append(notices, fmt.Sprintf("the turn had %q in Spec.env, and goes on without it, as values are never stored", name))
		}
	}
	return notices
}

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
