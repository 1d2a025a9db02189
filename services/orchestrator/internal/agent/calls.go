package agent

import (
	"cmp"
	"context"
	"errors"

	"golang.org/x/sync/errgroup"

	"github.com/longhaul/longhaul/internal/llm"
	"github.com/longhaul/longhaul/internal/telemetry"
	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
	"github.com/longhaul/longhaul/services/orchestrator/internal/tools"
)

// maxConcurrent is how many calls run side by side.
const maxConcurrent = 4

// ErrLeftOpen, in a call's error, ends the run with no result for that call or the later ones. FinishStep can then take them up.
var ErrLeftOpen = errors.New("the call is left open")

// RunFunc answers a call, as Task.RunTool does.
type RunFunc = func(context.Context, tools.Call) (tools.Result, error)

// Concurrent is a Task that has calls which may run side by side, if they follow each other in a reply.
type Concurrent interface {
	// Concurrently gives what answers such a call on another goroutine, and nil for any other call.
	Concurrently(*transcriptv1.ToolCall) RunFunc
}

// answered is what became of a call. After an error, no further call should begin.
type answered struct {
	result  *transcriptv1.Message
	details string
	err     error
}

func notRun(call *transcriptv1.ToolCall, why error) answered {
	return answered{result: transcript.Result(call, transcriptv1.ToolStatus_TOOL_STATUS_INTERRUPTED, "[not run: the turn was stopped first]"), err: why}
}

// FinishStep runs the calls of the last reply that have no result yet. The caller must know that none would run twice.
func (l *Loop) FinishStep(ctx context.Context, task Task) (done bool, err error) {
	reply, calls := transcript.OpenStep(l.History.Context.GetMessages())
	return l.runCalls(ctx, task, llm.Reply{Message: reply}, calls)
}

// runCalls runs calls of a stored reply. Their results are stored in order, each before the next call
// begins, unless the two run side by side. Every call gets one, but see ErrLeftOpen.
func (l *Loop) runCalls(ctx context.Context, task Task, reply llm.Reply, calls []*transcriptv1.ToolCall) (done bool, err error) {
	h := l.History
	// A result may take what the step has left, as long as each later one keeps half of an equal share.
	room := h.Budget.GetStepResults()
	least := room / int32(2*len(calls))
	var results []*transcriptv1.Message
	var unstored []answered
	var stopped error
	for i, call := range calls {
		limit := min(h.Budget.GetResult(), max(room-least*int32(len(calls)-1-i), least))
		if len(unstored) == 0 {
			if unstored = []answered{notRun(call, stopped)}; stopped == nil {
				unstored = l.runNext(ctx, task, reply, calls[i:], limit)
			}
		}
		next := unstored[0]
		if stopped == nil && errors.Is(next.err, ErrLeftOpen) {
			return false, next.err
		}
		unstored, stopped = unstored[1:], cmp.Or(stopped, next.err)
		if h.Fit(ctx, next.result, h.Next(), limit); next.details != "" {
			next.result.FullText = transcript.Readable(next.result) + next.details
		}
		if err := h.Add(ctx, next.result); err != nil {
			return false, err
		}
		room -= transcript.Scaled(next.result.GetTokens(), transcript.Scale(h.Context))
		results = append(results, next.result)
	}
	if stopped == nil && reply.Finish == llm.FinishLength {
		stopped = h.Add(ctx, transcript.Notice(cutOffAdvice(reply)))
	}
	if stopped != nil {
		return false, stopped
	}
	return task.AfterCalls(ctx, calls, results)
}

// runNext runs the first of calls, and beside it those after it that may run so.
func (l *Loop) runNext(ctx context.Context, task Task, reply llm.Reply, calls []*transcriptv1.ToolCall, limit int32) []answered {
	var runs []RunFunc
	if concurrent, is := task.(Concurrent); is {
		for _, call := range calls {
			run := concurrent.Concurrently(call)
			if run == nil {
				break
			}
			runs = append(runs, run)
		}
	}
	if len(runs) == 0 {
		return []answered{l.runCall(ctx, task.RunTool, reply, calls[0], limit)}
	}
	// Nothing is stored meanwhile, so they can all read the history.
	all := make([]answered, len(runs))
	var running errgroup.Group
	running.SetLimit(maxConcurrent)
	for i, run := range runs {
		running.Go(func() error {
			all[i] = l.runCall(ctx, run, reply, calls[i], limit)
			return nil
		})
	}
	_ = running.Wait()
	return all
}

// runCall always gives a result.
func (l *Loop) runCall(ctx context.Context, run RunFunc, reply llm.Reply, call *transcriptv1.ToolCall, limit int32) answered {
	if ctx.Err() != nil {
		return notRun(call, ctx.Err())
	}
	h := l.History
	ctx, recorded := telemetry.Tool(ctx, call)
	h.Events.Publish(&events.Event{Event: &orchestratorv1.SessionResponse_ToolCall{ToolCall: call}})
	var result tools.Result
	var err error
	if arguments, broken := reply.BrokenArguments[call.GetId()]; broken {
		result = tools.Failure("the arguments were no JSON object, so the call was not run. You sent: " + transcript.Line(arguments, 300))
	} else {
		result, err = run(ctx, tools.Call{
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
	message.Diff, message.Images, message.Seen, message.Child = transcript.Clean(result.Diff), result.Images, result.Seen, result.Child
	return answered{message, result.Details, err}
}
