package analysis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/llm"
	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/agent"
	"github.com/longhaul/longhaul/services/orchestrator/internal/analysis/repl"
	"github.com/longhaul/longhaul/services/orchestrator/internal/billing"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
	"github.com/longhaul/longhaul/services/orchestrator/internal/history"
	"github.com/longhaul/longhaul/services/orchestrator/internal/outcome"
	"github.com/longhaul/longhaul/services/orchestrator/internal/tools"
)

// The last request is reckoned as the history so far, one more result and a notice, and a short reply.
const lastInput, lastOutput = 800, 1024

// solver is the agent's task of answering with a REPL: the root, or the child that answers an rlm_query.
type solver struct {
	analysis *analysis
	// name is empty for the root, whose level is 1.
	name     string
	level    int32
	children atomic.Int32

	history *history.History
	turn    *transcriptv1.Turn
	tools   tools.Set
	python  *python

	answer repl.Answer
	// prose is the latest reply that called no tool, and reminded is set if no cell has run since.
	prose    string
	reminded bool
	// failures counts the replies in a row that ran nothing without an error.
	failures int32
	// concluding is the limit that was reached, once the model has one reply left.
	concluding error
}

// newSolver is given the JSON of a child's context, or nothing for the workspace.
func (a *analysis) newSolver(log *history.Log, name string, level int32, given string) *solver {
	s := &solver{analysis: a, name: name, level: level, history: a.services.NewHistory(log, a.caller)}
	s.python = &python{solver: s, given: given}
	if s.tools = (tools.Set{s.python.tool()}); s.isRoot() {
		s.tools = append(s.tools, tools.History()...)
	} else {
		s.history.Events = &events.Sink{Publish: a.relay(name)}
	}
	// A summary that is never used would waste the budget.
	s.history.Foreground = true
	s.history.Reminder = func() string { return "The REPL is as it was. " + variableList(s.python.variables) }
	return s
}

func (s *solver) isRoot() bool { return s.level == 1 }

func (s *solver) best() string { return cmp.Or(s.answer.Content, s.prose) }

func (s *solver) close() {
	s.python.close()
	s.history.Close()
}

// open starts the REPL, and writes the history up to the first request.
func (s *solver) open(ctx context.Context, question string) (ready repl.Ready, err error) {
	a, h := s.analysis, s.history
	settings := &transcriptv1.Settings{SystemPrompt: s.role(), Tools: s.tools.Definitions(), Model: a.job.Model, Policy: a.job.Policy, Sandbox: a.job.Spec}
	if !s.isRoot() {
		settings.Model = a.settings.GetWorkerModel()
	}
	if err := h.Configure(ctx, settings); err != nil {
		return ready, err
	}
	prompt := &transcriptv1.Message{Role: transcriptv1.Role_ROLE_USER, Text: question}
	if h.Measure(ctx, prompt); prompt.GetTokens() > h.Budget.GetUserMessage() {
		return ready, status.Errorf(codes.InvalidArgument, "the question has %d tokens, and this model's limit is %d; shorten it", prompt.GetTokens(), h.Budget.GetUserMessage())
	}
	if ready, err = s.python.start(ctx); err != nil {
		return ready, err
	}
	s.turn = &transcriptv1.Turn{Prompt: h.Next(), Limits: &transcriptv1.Limits{MaxSteps: a.settings.GetIterations(), MaxCostUsd: a.settings.GetMaxCostUsd()}}
	if err := h.StartTurn(ctx, s.turn, "", prompt); err != nil {
		return ready, err
	}
	return ready, h.Add(ctx, transcript.Notice(describe(ready, h.Budget.GetWindow()/8, h.Counter(ctx))))
}

// solve returns nil once the answer is ready. At a limit, it gives the model one more reply in which to
// make an answer of what it has. The last tenth of the time, if that is not 0, is kept for this.
func (s *solver) solve(ctx context.Context, allowed time.Duration) error {
	a, working := s.analysis, ctx
	if allowed > 0 {
		late := outcome.Limit(fmt.Sprintf("the time of %v is used up (Settings.max_time)", allowed))
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, allowed, late)
		defer cancel()
		working, cancel = context.WithTimeoutCause(ctx, allowed-allowed/10, late)
		defer cancel()
	}
	loop := &agent.Loop{History: s.history, Caller: a.caller, Request: a.request(s.isRoot())}
	err := loop.Run(working, s)
	s.turn.Steps = loop.Steps
	if errors.Is(err, agent.ErrUnfinished) {
		err = outcome.Limit(err.Error())
	} else if err != nil && working.Err() != nil {
		err = context.Cause(working)
	}
	if !outcome.IsLimit(err) || s.answer.Ready || ctx.Err() != nil || !s.isRoot() && a.limits.err() != nil {
		return err
	}
	if s.concluding = err; s.isRoot() {
		a.limits.budget.UseKept()
	}
	if s.history.Add(ctx, transcript.Notice(fmt.Sprintf(lastCall, err))) == nil {
		// If this fails, the answer so far stands.
		_ = loop.Run(ctx, s)
		s.turn.Steps += loop.Steps
	}
	return err
}

// request is how the root's model is asked, or else the worker.
func (a *analysis) request(root bool) llm.Request {
	purpose, sampling := llm.PurposeSubquery, a.settings.GetWorker()
	if root {
		purpose, sampling = llm.PurposeStep, a.settings.GetRoot()
	}
	return llm.Request{Purpose: purpose, Temperature: sampling.Temperature, TopP: sampling.TopP, MaxOutput: sampling.GetMaxOutputTokens()}
}

// BeforeStep implements agent.Task.
func (s *solver) BeforeStep(ctx context.Context, steps int32) error {
	settings := s.analysis.settings
	if !s.isRoot() {
		s.analysis.storeCharges(ctx)
	}
	switch {
	case s.concluding != nil && steps == 0:
		return nil
	case s.concluding != nil:
		return s.concluding
	case s.failures == settings.GetConsecutiveErrors():
		return outcome.Limit(fmt.Sprintf("%d replies in a row failed (Settings.consecutive_errors)", s.failures))
	case steps == settings.GetIterations():
		return outcome.Limit(fmt.Sprintf("the limit of %d iterations was reached (Settings.iterations)", steps))
	}
	s.keepForLast()
	return s.analysis.limits.err()
}

// keepForLast sets aside what it would take to ask the root for its best answer.
func (s *solver) keepForLast() {
	if s.isRoot() {
		s.analysis.limits.budget.Keep(billing.NewClaim(s.history.Model(), s.history.Size()+lastInput, lastOutput))
	}
}

// RunTool implements agent.Task.
func (s *solver) RunTool(ctx context.Context, call tools.Call) (tools.Result, error) {
	if s.answer.Ready {
		return tools.Failure("not run, as the analysis has ended"), nil
	}
	s.keepForLast()
	call.Store = s.analysis.services.Store
	return s.tools.Run(ctx, call)
}

// AfterCalls implements agent.Task.
func (s *solver) AfterCalls(ctx context.Context, _ []*transcriptv1.ToolCall, results []*transcriptv1.Message) (bool, error) {
	s.failures, s.reminded = s.failures+1, false
	if slices.ContainsFunc(results, func(result *transcriptv1.Message) bool {
		return result.GetToolStatus() == transcriptv1.ToolStatus_TOOL_STATUS_OK
	}) {
		s.failures = 0
	}
	// An answer that was worked out while sub-calls were refused is not whole.
	return s.answer.Ready, cmp.Or(ctx.Err(), s.analysis.limits.err())
}

// unrunCell matches code for the REPL that a model wrote as text.
var unrunCell = regexp.MustCompile("(?s)```(?:repl\n|python\n[^`]*(?:\\bin context\\b|\\blen\\(context\\)|\\b[lr]lm_query|\\banswer\\[))")

// Answer implements agent.Task. Prose is the answer only if the model, once reminded to use code, gives prose again.
func (s *solver) Answer(ctx context.Context, reply *transcriptv1.Message) (bool, error) {
	if unrunCell.MatchString(agent.Answer(reply)) && s.concluding == nil {
		s.failures++
		return false, s.history.Add(ctx, reply, transcript.Notice(codeAsText))
	}
	if s.prose = strings.TrimSpace(agent.Answer(reply)); s.reminded || s.concluding != nil {
		s.answer.Content = s.prose
		return true, nil
	}
	s.failures, s.reminded = s.failures+1, true
	return false, s.history.Add(ctx, reply, transcript.Notice(noCall))
}
