// Package agent is the loop: it asks a model for the next step, runs the calls, and stores both, until its task ends.
// A turn, a sub-agent, a review and an analysis differ only in their Task. The loop knows nothing of clients, containers or flags.
package agent

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/longhaul/longhaul/internal/llm"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/history"
	"github.com/longhaul/longhaul/services/orchestrator/internal/models"
	"github.com/longhaul/longhaul/services/orchestrator/internal/tools"
)

// maxUnfinished is how many replies in a row may neither call a tool nor answer.
const maxUnfinished = 3

// ErrUnfinished ends a run whose model keeps giving replies that are of no use.
var ErrUnfinished = fmt.Errorf("%d replies in a row were unfinished", maxUnfinished)

// Task is what a loop works on: its tools, and its way to end. An error from any method ends the run.
type Task interface {
	// BeforeStep may add to the history. It is told how many steps the run has taken.
	BeforeStep(ctx context.Context, steps int32) error
	// RunTool answers a call. With an error, the result has whatever output there was.
	RunTool(ctx context.Context, call tools.Call) (tools.Result, error)
	// AfterCalls is given a step's calls, once their results are stored.
	AfterCalls(ctx context.Context, calls []*transcriptv1.ToolCall, results []*transcriptv1.Message) (done bool, err error)
	// Answer is given a whole reply that calls no tool, and stores it.
	Answer(ctx context.Context, reply *transcriptv1.Message) (done bool, err error)
}

// Loop works on a history, with the model that its settings name, and sends its events to the same place.
type Loop struct {
	History *history.History
	Caller  *models.Caller
	// Request has the purpose, the sampling and any lower output cap of each step. The loop fills in the rest.
	Request llm.Request
	// Steps is how many replies the latest run has had.
	Steps int32
}

// Run takes steps until the task is done, and then returns nil.
func (l *Loop) Run(ctx context.Context, task Task) error {
	l.Steps = 0
	begun, unfinished := cutOffText(l.History.Context), 0
	for {
		if err := cmp.Or(task.BeforeStep(ctx, l.Steps), ctx.Err(), l.Caller.Bill.Budget().Err()); err != nil {
			return err
		}
		reply, err := l.step(ctx)
		if err != nil {
			return err
		}
		l.Steps++
		if reply.Finish == llm.FinishOther {
			return fmt.Errorf("the model's reply ended with %s", reply.Reason)
		}

		var done bool
		message := reply.Message
		switch flaw := l.flawOf(reply); {
		case len(message.GetToolCalls()) > 0:
			begun, unfinished = "", 0
			// A reply is stored before its calls run.
			if err = l.History.Add(ctx, message); err == nil {
				done, err = l.runCalls(ctx, task, reply, message.GetToolCalls())
			}
		case flaw == nil:
			message.EarlierParts, begun, unfinished = begun, "", 0
			done, err = task.Answer(ctx, message)
		default:
			if message.CutOff = flaw.keep && flaw.advice == goOnAdvice; message.GetCutOff() {
				message.EarlierParts, begun = begun, begun+message.GetText()
			}
			err = l.askAgain(ctx, message, flaw)
			if unfinished++; err == nil && unfinished == maxUnfinished {
				err = fmt.Errorf("%w; the last %s", ErrUnfinished, flaw.problem)
			}
		}
		if done || err != nil {
			return err
		}
	}
}

// Answer is the text of a final reply, with the parts before it that the output limit cut off.
func Answer(reply *transcriptv1.Message) string {
	return reply.GetEarlierParts() + reply.GetText()
}

// cutOffText is the start of the answer that an earlier run left unfinished, if it did.
func cutOffText(context *transcriptv1.Context) string {
	for _, message := range slices.Backward(context.GetMessages()) {
		switch {
		case message.GetCutOff():
			return Answer(message)
		case message.GetOrigin() == transcriptv1.Origin_ORIGIN_UNSPECIFIED && message.GetSteers() == 0:
			return ""
		}
	}
	return ""
}
