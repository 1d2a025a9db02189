package analysis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/llm"
	"github.com/longhaul/longhaul/internal/transcript"
	analysisv1 "github.com/longhaul/longhaul/proto/longhaul/analysis/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/analysis/repl"
	"github.com/longhaul/longhaul/services/orchestrator/internal/tools"
)

const (
	maxOverflows = 3
	// The last request is reckoned as the history so far, one more result and a notice, and a short reply.
	lastInput, lastOutput = 800, 1024
)

// solver is a model with a REPL: the root, or the child that answers an rlm_query.
type solver struct {
	*run
	model *model
	// name is empty for the root, whose level is 1.
	name  string
	level int32
	// given is the JSON of a child's context; empty for the workspace.
	given string

	history  *history
	tools    tools.Set
	children atomic.Int32

	// repl is nil after it was lost.
	repl      *repl.REPL
	cell      int32
	variables []string
	// stop interrupts the cell that runs.
	stop <-chan struct{}

	answer repl.Answer
	// prose is the latest reply that called no tool.
	prose string
}

func (s *solver) isRoot() bool { return s.level == 1 }

func (s *solver) best() string { return cmp.Or(s.answer.Content, s.prose) }

// open starts the REPL, and writes the history up to the first request.
func (s *solver) open(ctx context.Context, question string) error {
	s.history = &history{run: s.run, stored: s.isRoot(), context: &transcriptv1.Context{}}
	if s.tools = (tools.Set{s.python()}); s.isRoot() {
		s.tools = append(s.tools, tools.History()...)
	}
	s.box.Warm()
	err := s.history.adopt(ctx, &transcriptv1.Settings{
		SystemPrompt: s.role(), Tools: s.tools.Definitions(), Model: s.model.Model, Policy: s.job.Policy, Sandbox: s.location(),
	})
	if err != nil {
		return err
	}
	count, budget := s.counter(ctx), s.history.budget
	if size := count(question); size > budget.GetUserMessage() {
		return status.Errorf(codes.InvalidArgument, "the question has %d tokens, and this model's limit is %d; shorten it", size, budget.GetUserMessage())
	}
	if err := s.startREPL(ctx); err != nil {
		return err
	}
	return s.history.add(ctx,
		&transcriptv1.Message{Role: transcriptv1.Role_ROLE_USER, Text: question},
		transcript.Notice(describe(s.repl.Ready, budget.GetWindow()/8, count)))
}

// solve returns nil once the answer is ready. Work stops when `working` ends, and the asking for the best answer when ctx does.
func (s *solver) solve(ctx, working context.Context) error {
	s.stop = working.Done()
	err := s.work(ctx, working)
	if err != nil && working.Err() != nil {
		err = context.Cause(working)
	}
	_, limited := errors.AsType[limit](err)
	if limited && !s.answer.Ready && ctx.Err() == nil && (s.isRoot() || s.ledger.limitReached() == nil) {
		s.conclude(ctx, err)
	}
	return err
}

func (s *solver) work(ctx, working context.Context) error {
	failures := int32(0)
	for range s.settings.GetIterations() {
		reply, err := s.step(working, false)
		if err != nil {
			return err
		}
		failed, err := s.act(ctx, reply)
		// An answer that was worked out while sub-calls were refused is not whole.
		if err := cmp.Or(err, working.Err(), s.ledger.limitReached()); err != nil || s.answer.Ready {
			return err
		}
		if failures++; !failed {
			failures = 0
		}
		if failures == s.settings.GetConsecutiveErrors() {
			return limit(fmt.Sprintf("%d replies in a row failed (analyze.consecutive_errors)", failures))
		}
	}
	return limit(fmt.Sprintf("the limit of %d iterations was reached (analyze.iterations)", s.settings.GetIterations()))
}

// conclude gives the model one reply in which to make an answer of what it has. If that fails, the answer so far stands.
func (s *solver) conclude(ctx context.Context, why error) {
	s.stop = nil
	s.tools[0] = s.pythonWith(func(context.Context, repl.Call) (string, error) { return "", why })
	if s.history.add(ctx, transcript.Notice(fmt.Sprintf(lastCall, why))) != nil {
		return
	}
	reply, err := s.step(ctx, true)
	if err != nil {
		return
	}
	if text := strings.TrimSpace(reply.Message.GetText()); len(reply.Message.GetToolCalls()) == 0 {
		s.answer.Content = cmp.Or(text, s.answer.Content)
		return
	}
	_, _ = s.act(ctx, reply)
}

// step gets the model's next reply to a history that fits. It does not store the reply.
func (s *solver) step(ctx context.Context, last bool) (llm.Reply, error) {
	h, trigger := s.history, transcriptv1.Trigger_TRIGGER_THRESHOLD
	for overflows := 0; ; overflows++ {
		if err := s.makeRoom(ctx, trigger); err != nil {
			return llm.Reply{}, err
		}
		s.keepForLast()
		settings := h.context.GetSettings()
		reply, err := s.model.ask(ctx, llm.Request{
			System: settings.GetSystemPrompt(), Tools: settings.GetTools(), Messages: transcript.Sent(h.context),
			RebasedAt: transcript.RebasedAt(h.context), MaxOutput: transcript.OutputRoom(h.budget.GetWindow(), h.size()), CacheKey: s.sessionID,
		}, h.size(), last && s.isRoot())
		failure, _ := errors.AsType[*llm.Error](err)
		switch {
		case err == nil && reply.Finish == llm.FinishOther:
			return reply, fmt.Errorf("the model's reply ended with %s", reply.Reason)
		case err == nil:
			reply.Message.EstimatedInputTokens = transcript.Estimate(h.context)
			return reply, nil
		case failure == nil || failure.Kind != llm.Overflow || overflows == maxOverflows:
			return reply, err
		}
		if err := h.narrow(ctx, failure.Window); err != nil {
			return reply, err
		}
		trigger = transcriptv1.Trigger_TRIGGER_OVERFLOW
	}
}

func (s *solver) makeRoom(ctx context.Context, trigger transcriptv1.Trigger) error {
	h := s.history
	if h.size() < h.budget.GetThreshold() {
		return nil
	}
	compaction, err := h.compact(ctx, trigger)
	if compaction != nil && err == nil {
		s.publish(&Event{Repl: s.name, Event: &analysisv1.AnalyzeResponse_Compaction{Compaction: compaction}})
		reminder := transcript.Notice("The REPL is as it was. " + variableList(s.variables))
		s.fit(ctx, reminder, h.budget.GetResult())
		err = h.add(ctx, reminder)
	}
	if err == nil && h.size() > h.budget.GetLimit() {
		return fmt.Errorf("the history has %d tokens even after compaction, and the limit is %d; use a larger window", h.size(), h.budget.GetLimit())
	}
	return err
}

// keepForLast sets aside what it would take to ask the root for its best answer.
func (s *solver) keepForLast() {
	if s.isRoot() {
		s.ledger.keep(claimFor(s.model.Model, s.history.size()+lastInput, lastOutput))
	}
}

// act stores a reply, runs its calls, and stores a result for each. It reports whether none of them worked.
func (s *solver) act(ctx context.Context, reply llm.Reply) (failed bool, err error) {
	calls := reply.Message.GetToolCalls()
	if len(calls) == 0 {
		return true, s.askForCode(ctx, reply)
	}
	if err := s.history.add(ctx, reply.Message); err != nil {
		return false, err
	}
	s.keepForLast()
	room := min(s.history.budget.GetResult(), s.history.budget.GetStepResults()/int32(len(calls)))
	var stopped error
	failed = true
	for _, call := range calls {
		result := tools.Failure("not run, as the analysis has ended")
		switch _, broken := reply.BrokenArguments[call.GetId()]; {
		case stopped != nil || s.answer.Ready || s.isStopped():
		case broken:
			result = tools.Failure("the arguments were no JSON object, so the call was not run")
		default:
			result, stopped = s.tools.Run(ctx, tools.Call{ToolCall: call, SessionID: s.sessionID, Store: s.Store, Limit: room, Count: s.counter(ctx)})
		}
		message := transcript.Result(call, transcriptv1.ToolStatus_TOOL_STATUS_OK, transcript.Clean(result.Text))
		if stopped != nil && result.Text == "" {
			message = transcript.Interrupted(call)
		} else if result.Failed {
			message.ToolStatus = transcriptv1.ToolStatus_TOOL_STATUS_ERROR
		}
		s.fit(ctx, message, room)
		if s.isRoot() {
			s.trace.attachTo(message)
		}
		if err := s.history.add(ctx, message); err != nil {
			return false, err
		}
		failed = failed && result.Failed
	}
	if reply.Finish == llm.FinishLength && stopped == nil {
		return failed, s.history.add(ctx, transcript.Notice("The output limit cut off your reply, so what followed these calls was not run."))
	}
	return failed, stopped
}

func (s *solver) isStopped() bool {
	select {
	case <-s.stop:
		return true
	default:
		return false
	}
}

func (s *solver) askForCode(ctx context.Context, reply llm.Reply) error {
	advice := transcript.Notice(noCall)
	if reply.Finish == llm.FinishLength {
		advice.Text = "The output limit cut off your reply, so nothing was run. Try again in smaller pieces."
	}
	text := strings.TrimSpace(reply.Message.GetText())
	if text == "" {
		return s.history.add(ctx, advice)
	}
	s.prose = text
	return s.history.add(ctx, reply.Message, advice)
}

// fit caps the history's next message.
func (s *solver) fit(ctx context.Context, message *transcriptv1.Message, tokens int32) {
	whole, number := message.GetText(), int32(0)
	if s.isRoot() {
		number = s.history.last + 1
	}
	tokens = int32(float64(tokens) / transcript.Scale(s.history.context))
	if message.Text = transcript.Fit(whole, number, tokens, s.counter(ctx)); message.GetText() != whole && s.isRoot() {
		message.FullText = whole
	}
}
