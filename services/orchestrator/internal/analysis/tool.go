package analysis

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/transcript"
	analysisv1 "github.com/longhaul/longhaul/proto/longhaul/analysis/v1"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/agent"
	"github.com/longhaul/longhaul/services/orchestrator/internal/billing"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
	"github.com/longhaul/longhaul/services/orchestrator/internal/models"
	"github.com/longhaul/longhaul/services/orchestrator/internal/tools"
)

// Tool lets the agent run an analysis. Its cost goes on the agent's bill too, and stays within the turn's budget.
func Tool(services agent.Services, settings *analysisv1.Settings, prices models.Prices, bill *billing.Bill) tools.Tool {
	type arguments struct {
		Question string `json:"question"`
	}
	return tools.Define("analyze",
		"Answer a question that takes reading much of the workspace, without filling your context. It is slow and costs money, so search first. It sees only the question and the files, and changes nothing.",
		`{"type":"object","properties":{"question":{"type":"string"}},"required":["question"]}`,
		func(ctx context.Context, call tools.Call, args arguments) (tools.Result, error) {
			settings := proto.CloneOf(settings)
			if left := bill.Budget().DollarsLeft(); left > 0 && call.Settings.GetModel().GetPrices() != nil {
				settings.MaxCostUsd = min(cmp.Or(settings.GetMaxCostUsd(), left), left)
			}
			result, err := Run(ctx, services, Job{
				Question: args.Question, Settings: settings, OnCharge: bill.Add, Publish: func(event *Event) { show(call, event) },
				Model: call.Settings.GetModel(), Policy: call.Settings.GetPolicy(), Spec: call.Settings.GetSandbox(), Box: call.Box, Prices: prices,
			})
			switch {
			case ctx.Err() != nil:
				return tools.Result{Text: written(result)}, ctx.Err()
			case err != nil:
				return tools.Failure(strings.ReplaceAll(rpc.Message(err), "Spec.image", "analyze.image in the user's config file")), nil
			case result.GetOutcome() == transcriptv1.Outcome_OUTCOME_FAILED:
				return tools.Failure(tools.WithLine(result.GetReason(), written(result))), nil
			case result.GetOutcome() == transcriptv1.Outcome_OUTCOME_INCOMPLETE:
				return tools.Result{Text: fmt.Sprintf("[incomplete: %s]\n%s", result.GetReason(), written(result))}, nil
			}
			return tools.Result{Text: written(result)}, nil
		})
}

// show tells an analysis's progress to the agent's clients.
func show(call tools.Call, event *Event) {
	output := func(line string) { call.PublishOutput(line + "\n") }
	switch {
	case event.GetProgress() != nil:
		call.Publish(&events.Event{Event: &orchestratorv1.SessionResponse_Progress{Progress: event.GetProgress()}})
	case event.GetNotice() != "":
		call.Publish(events.Notice(event.GetNotice()))
	case event.GetStarted() != nil:
		call.Publish(events.Notice(fmt.Sprintf("analyzing %d files, as session %s", event.GetStarted().GetPack().GetFiles(), event.GetStarted().GetSessionId())))
	case event.GetCell() != nil:
		output("python " + transcript.Line(event.GetCell().GetCode(), 100))
	case event.GetSubCall() != nil:
		output("  sub-call: " + transcript.Line(cmp.Or(event.GetSubCall().GetError(), event.GetSubCall().GetReply()), 100))
	}
}
