package agent

import (
	"context"
	"fmt"
	"math"

	"github.com/longhaul/longhaul/internal/llm"
	"github.com/longhaul/longhaul/internal/telemetry"
	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
	"github.com/longhaul/longhaul/services/orchestrator/internal/sandbox"
	"github.com/longhaul/longhaul/services/orchestrator/internal/tools"
)

const (
	lostNote     = "[the sandbox was lost during this call, which may or may not have taken effect]"
	replacedNote = "[this is a new sandbox: /workspace and HOME are as they were, but processes and all other files are gone]"
)

// runCalls stores a reply, and only then runs its calls, one after the other.
// Each result is stored as it arrives, and every call gets one.
func (s *Session) runCalls(ctx context.Context, reply llm.Reply) error {
	s.turn.unfinished, s.turn.begun = 0, ""
	if err := s.add(ctx, reply.Message); err != nil {
		return err
	}
	calls := reply.Message.GetToolCalls()
	limit := min(s.budget.GetResult(), s.budget.GetStepResults()/int32(len(calls)))
	var results []*transcriptv1.Message
	var stopped error
	for _, call := range calls {
		if stopped == nil {
			stopped = ctx.Err()
		}
		result := transcript.Result(call, transcriptv1.ToolStatus_TOOL_STATUS_INTERRUPTED, "[not run: the turn was stopped first]")
		if stopped == nil {
			result, stopped = s.runCall(ctx, call, reply.BrokenArguments, limit)
		}
		s.fit(ctx, result, limit)
		if err := s.add(ctx, result); err != nil {
			return err
		}
		results = append(results, result)
	}
	if stopped != nil {
		return stopped
	}
	if reply.Finish == llm.FinishLength {
		if err := s.add(ctx, transcript.Notice(cutOffAdvice(reply))); err != nil {
			return err
		}
	}
	return s.watchForCircles(ctx, calls, results)
}

// runCall always gives a result. With an error, no further call should run.
func (s *Session) runCall(ctx context.Context, call *transcriptv1.ToolCall, broken map[string]string, limit int32) (*transcriptv1.Message, error) {
	ctx, recorded := telemetry.Tool(ctx, call)
	s.hub.Publish(&events.Event{Event: &orchestratorv1.SessionResponse_ToolCall{ToolCall: call}})
	result, err := s.useSandbox(ctx, func() (tools.Result, error) {
		if arguments, ok := broken[call.GetId()]; ok {
			return tools.Failure(fmt.Sprintf("the arguments were no JSON object, so the call was not run. You sent: %s", transcript.Line(arguments, 300))), nil
		}
		return s.tools.Run(ctx, s.call(ctx, call, limit))
	})
	status := transcriptv1.ToolStatus_TOOL_STATUS_OK
	switch {
	case err != nil:
		status, result.Text = transcriptv1.ToolStatus_TOOL_STATUS_INTERRUPTED, tools.WithLine(result.Text, transcript.Interrupted(call).GetText())
	case result.Failed:
		status = transcriptv1.ToolStatus_TOOL_STATUS_ERROR
	}
	recorded(status)
	message := transcript.Result(call, status, transcript.Clean(result.Text))
	message.Diff = transcript.Clean(result.Diff)
	return message, err
}

// useSandbox waits for the checkpoint of the workspace. It makes the loss
// of the container part of a result, since the work can go on in another.
func (s *Session) useSandbox(ctx context.Context, run func() (tools.Result, error)) (tools.Result, error) {
	if err := s.awaitSavedWorkspace(ctx); err != nil {
		return tools.Result{}, err
	}
	result, err := run()
	if s.box.Replaced() {
		result.Text = tools.WithLine(result.Text, replacedNote)
	}
	if ctx.Err() == nil && sandbox.IsLost(err) {
		s.notify("the sandbox was lost; another will be started")
		return tools.Result{Text: tools.WithLine(result.Text, lostNote), Failed: true}, nil
	}
	return result, err
}

func (s *Session) call(ctx context.Context, call *transcriptv1.ToolCall, limit int32) tools.Call {
	var costLeft float64
	if most := s.options.GetMaxCostUsd(); most > 0 {
		costLeft = max(most-s.turn.totals.GetCostUsd(), math.SmallestNonzeroFloat32)
	}
	return tools.Call{
		ToolCall: call, SessionID: s.id, Box: s.box, Store: s.services.Store, Publish: s.hub.Publish,
		Limit: s.estimated(limit), Count: s.counter(ctx), Settings: s.settings(), Charge: s.unbilled.add, CostLeft: costLeft,
	}
}

// answerOpenCalls closes the step that a killed writer left. Its calls are never run again.
func (s *Session) answerOpenCalls(ctx context.Context) error {
	var results []*transcriptv1.Message
	for _, call := range transcript.Unanswered(s.journal.Context.GetMessages()) {
		results = append(results, transcript.Interrupted(call))
	}
	if len(results) == 0 {
		return nil
	}
	return s.add(ctx, results...)
}
