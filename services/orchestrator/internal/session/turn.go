package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/longhaul/longhaul/internal/llm"
	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/telemetry"
	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/agent"
	"github.com/longhaul/longhaul/services/orchestrator/internal/billing"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
	"github.com/longhaul/longhaul/services/orchestrator/internal/history"
	"github.com/longhaul/longhaul/services/orchestrator/internal/outcome"
	"github.com/longhaul/longhaul/services/orchestrator/internal/tools"
)

// turn is the agent's task of working on one prompt, from when that is given or resumed until the work stops.
type turn struct {
	session *Session
	// state is nil until the turn's start is stored.
	state   *transcriptv1.Turn
	repeats agent.RepeatDetector
}

// run works on a prompt or a `resume`, and tells how that ended.
func (t *turn) run(first item) {
	s := t.session
	ctx, recorded := telemetry.Turn(first.ctx)
	loop := &agent.Loop{History: s.history, Caller: s.caller, Request: llm.Request{Purpose: llm.PurposeStep}}
	s.hub.TurnBegan()
	s.warnOfOtherWriter(ctx)
	done, err := false, s.history.AnswerOpenCalls(ctx)
	if err == nil && first.request.GetPrompt() != nil {
		err = t.begin(ctx, first.request)
	} else if err == nil {
		done, err = t.resume(ctx)
	}
	if err == nil && !done {
		err = loop.Run(ctx, t)
	}

	end := &orchestratorv1.TurnEnd{Steps: loop.Steps}
	end.Outcome, end.Reason = outcome.Of(ctx, err)
	if t.state != nil {
		t.finish(ctx, end)
	}
	if t.state != nil || done {
		end.Turn, end.Answer, end.Check = s.lastTurn.GetPrompt(), s.lastTurn.GetAnswer(), s.lastTurn.GetCheck()
		end.Review, end.ProtectedChanges, end.FilesChanged = s.lastTurn.GetReview(), s.lastTurn.GetProtectedChanges(), s.lastTurn.FilesChanged
	}
	end.Totals = s.history.Bill.Totals()
	s.history.Bill.StartTurn(0, nil)
	recorded(end.GetOutcome(), end.GetSteps())
	s.webhook.TurnEnded(s.describe().GetSession(), s.history.Settings().GetSandbox(), end)
	s.inbox.setIdle()
	s.hub.Publish(&events.Event{Event: &orchestratorv1.SessionResponse_TurnEnd{TurnEnd: end}})
}

func (t *turn) begin(ctx context.Context, request *orchestratorv1.SessionRequest) error {
	s := t.session
	isFirst, messages := s.history.Session.GetMessages() == 0, s.environment.notices(s.history.Context)
	number := s.history.Next() + int32(len(messages))
	state := &transcriptv1.Turn{Prompt: number, Limits: limitsOf(s.options)}
	if err := t.start(ctx, state, request.GetId(), append(messages, t.promptMessage(ctx, request.GetPrompt(), number))); err != nil {
		return err
	}
	if model := s.history.Model(); isFirst && ctx.Err() == nil {
		s.background.start(func(ctx context.Context) { s.writeTitle(ctx, model, request.GetPrompt().GetText()) })
	}
	_, err := t.enterWorkspace(ctx, request.GetPrompt().GetText())
	return err
}

// resume reports whether the turn is done without another step.
func (t *turn) resume(ctx context.Context) (done bool, err error) {
	s, limits := t.session, limitsOf(t.session.options)
	last, wasDone := s.lastTurn, s.lastTurn.GetOutcome() == transcriptv1.Outcome_OUTCOME_DONE
	switch {
	case last == nil:
		return false, errors.New("the session has no turn to finish; give a prompt")
	case wasDone && limits.GetUntil() == "":
		return true, nil
	case !wasDone:
		s.history.Events.Warn(keepCheck(limits, last.GetLimits(), s.options)...)
	}
	state := &transcriptv1.Turn{Prompt: last.GetPrompt(), Limits: limits, Answer: last.GetAnswer(), Steps: last.GetSteps(), Check: last.GetCheck()}
	if err := t.start(ctx, state, "", s.environment.notices(s.history.Context)); err != nil {
		return false, err
	}
	if told, err := t.enterWorkspace(ctx, ""); err != nil || told || !wasDone && state.GetAnswer() == "" {
		return false, err
	}
	return t.check(ctx)
}

func (t *turn) start(ctx context.Context, state *transcriptv1.Turn, requestID string, messages []*transcriptv1.Message) error {
	s := t.session
	if err := s.history.StartTurn(ctx, state, requestID, messages...); err != nil {
		return err
	}
	t.state, s.lastTurn = state, state
	s.history.Bill.StartTurn(state.GetPrompt(), billing.Soft(state.GetLimits().GetMaxCostUsd()))
	return nil
}

// enterWorkspace reports whether the model has been told of a change to its files, which an earlier answer does not account for.
func (t *turn) enterWorkspace(ctx context.Context, prompt string) (told bool, err error) {
	news, err := t.session.workspace.BeginTurn(ctx, t.state, prompt)
	if err != nil || news == "" {
		return false, err
	}
	t.state.Answer = ""
	return true, t.session.history.Add(ctx, transcript.Notice(transcript.Clean(news)))
}

// leaveWorkspace makes a turn incomplete whose work would be missing from its result.
func (t *turn) leaveWorkspace(ctx context.Context, end *orchestratorv1.TurnEnd) {
	notices, err := t.session.workspace.EndTurn(ctx, t.state)
	if err != nil && end.GetOutcome() == transcriptv1.Outcome_OUTCOME_DONE {
		end.Outcome, end.Reason = transcriptv1.Outcome_OUTCOME_INCOMPLETE, transcript.Clean(rpc.Message(err))
	} else if err != nil {
		notices = append(notices, rpc.Message(err))
	}
	for _, notice := range notices {
		t.session.history.Events.Notify(notice)
	}
}

// finish stores the turn's end. If that fails, so does the turn.
func (t *turn) finish(ctx context.Context, end *orchestratorv1.TurnEnd) {
	s := t.session
	// Prompts that were waiting at an interrupt belong to this turn, and so does a resume of it.
	var err error
	if end.GetOutcome() == transcriptv1.Outcome_OUTCOME_INTERRUPTED {
		err = t.steer(ctx)
	}
	t.leaveWorkspace(ctx, end)
	t.state.Outcome, t.state.Reason, t.state.Steps = end.GetOutcome(), end.GetReason(), t.state.GetSteps()+end.GetSteps()
	if err = cmp.Or(err, s.history.EndTurn(ctx, t.state)); err != nil && end.GetOutcome() != transcriptv1.Outcome_OUTCOME_FAILED {
		end.Outcome, end.Reason = transcriptv1.Outcome_OUTCOME_FAILED, rpc.Message(err)
		t.state.Outcome = end.GetOutcome()
	}
}

func (t *turn) promptMessage(ctx context.Context, prompt *orchestratorv1.Prompt, number int32) *transcriptv1.Message {
	h := t.session.history
	message := &transcriptv1.Message{Role: transcriptv1.Role_ROLE_USER, Text: transcript.Clean(prompt.GetText()), Images: prompt.GetImages(), Steers: t.state.GetPrompt()}
	if h.Fit(ctx, message, number, h.Budget.GetUserMessage()); message.GetFullText() != "" {
		h.Events.Notify("the prompt is too long for the window: it is stored whole, and the model gets its start, its end and a way to read the rest")
	}
	return message
}

// steer carries out the requests that have come in during the turn.
func (t *turn) steer(ctx context.Context) (err error) {
	s := t.session
	for _, next := range s.inbox.steering(ctx) {
		var refused error
		if prompt := next.request.GetPrompt(); prompt != nil {
			t.state.Answer, t.repeats = "", agent.RepeatDetector{}
			if refused = s.history.AnswerOpenCalls(ctx); refused == nil {
				refused = s.history.Append(ctx, &storev1.AppendRequest{Records: history.Records(t.promptMessage(ctx, prompt, s.history.Next()))}, next.request.GetId())
			}
			// The turn must not go on without the user's words.
			err = cmp.Or(err, refused)
		} else {
			refused = s.handle(next)
		}
		if refused != nil {
			next.reject(refused)
		}
	}
	return err
}

// BeforeStep implements agent.Task.
func (t *turn) BeforeStep(ctx context.Context, steps int32) error {
	s, limits := t.session, t.state.GetLimits()
	if err := t.steer(ctx); err != nil {
		return err
	}
	if most := limits.GetMaxSteps(); most > 0 && steps >= most {
		return outcome.Limit(fmt.Sprintf("the limit of %d steps was reached (Options.max_steps)", most))
	}
	switch model := s.history.Model(); {
	case limits.GetMaxCostUsd() == 0:
	case model.GetPrices() == nil:
		s.history.Events.Warn(fmt.Sprintf("Options.max_cost_usd cannot be enforced unless the server reports costs, because the model's price is unknown; add Options.prices[%q]", model.GetName()))
	case s.history.Bill.Totals().GetUnpricedRequests() > 0:
		s.history.Events.Warn("Options.max_cost_usd cannot be enforced, because the price or the token count of some requests is unknown")
	}
	if s.environment != nil && ctx.Err() == nil {
		s.tools.box.Warm()
	}
	return nil
}

// RunTool implements agent.Task.
func (t *turn) RunTool(ctx context.Context, call tools.Call) (tools.Result, error) {
	return t.useTools(ctx, call, t.session.tools.forModel(call.Settings.GetModel()).Run)
}

// useTools lets nothing touch the workspace before its snapshot is taken.
func (t *turn) useTools(ctx context.Context, call tools.Call, run func(context.Context, tools.Call) (tools.Result, error)) (tools.Result, error) {
	if err := t.session.workspace.Ready(ctx); err != nil {
		return tools.Result{}, err
	}
	return t.session.tools.use(ctx, call, run)
}

// AfterCalls implements agent.Task.
func (t *turn) AfterCalls(ctx context.Context, calls []*transcriptv1.ToolCall, results []*transcriptv1.Message) (bool, error) {
	return false, t.repeats.Observe(ctx, t.session.history, calls, results)
}

// Answer implements agent.Task.
func (t *turn) Answer(ctx context.Context, reply *transcriptv1.Message) (bool, error) {
	if err := t.session.history.Add(ctx, reply); err != nil {
		return false, err
	}
	t.state.Answer = agent.Answer(reply)
	return t.check(ctx)
}
