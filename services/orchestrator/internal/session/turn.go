package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"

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
)

// turn is the agent's task of working on one prompt, from when that is given or resumed until the work stops.
type turn struct {
	session *Session
	// asked is the context of the requests that steer it. Its own may end sooner, at the time limit.
	asked context.Context
	loop  *agent.Loop
	// state is nil until the turn's start is stored. Its steps lack the loop's.
	state   *transcriptv1.Turn
	steps   stepLimit
	repeats agent.RepeatDetector
	gaveUp  error
	// deadline is when its time is up, if that has a limit.
	deadline time.Time
	// takeover is nil unless another orchestrator would go on with it. takenOver is set if this one does.
	takeover  *transcriptv1.Takeover
	takenOver bool
}

// run works on a prompt or a `resume`, and tells how that ended.
func (t *turn) run(first item) {
	s := t.session
	most := s.options.GetMaxTime().AsDuration()
	if t.deadline = time.Now().Add(most); t.takenOver {
		t.takeover = s.lastTurn.GetTakeover()
		t.deadline = t.takeover.GetDeadline().AsTime()
	}
	ctx, stop := withTimeLimit(first.ctx, most, t.deadline)
	defer stop()
	ctx, recorded := telemetry.Turn(ctx)
	t.asked, t.loop = first.ctx, &agent.Loop{History: s.history, Caller: s.caller, Request: llm.Request{Purpose: llm.PurposeStep}}
	s.hub.TurnBegan()
	s.warnOfOtherWriter(ctx)
	var done bool
	var err error
	if first.request.GetPrompt() != nil {
		err = t.begin(ctx, first.request)
	} else {
		done, err = t.resume(ctx)
	}
	if err == nil && !done {
		err = t.loop.Run(ctx, t)
	}

	end := &orchestratorv1.TurnEnd{Steps: t.loop.Steps}
	end.Outcome, end.Reason = outcome.Of(ctx, err)
	if t.state != nil && !t.handsOver(ctx, err) {
		err = t.finish(ctx, end)
	}
	if t.handsOver(ctx, err) {
		t.handOver(ctx, err)
		recorded(transcriptv1.Outcome_OUTCOME_UNSPECIFIED, end.GetSteps())
		return
	}
	if t.state != nil || done {
		events.AddResults(end, s.lastTurn)
	}
	end.Totals = s.history.Bill.Totals()
	s.history.Bill.StartTurn(0, nil)
	recorded(end.GetOutcome(), end.GetSteps())
	s.webhook.TurnEnded(s.describe().GetSession(), s.history.Settings().GetSandbox(), end)
	s.inbox.setIdle()
	s.hub.Publish(&events.Event{Event: &orchestratorv1.SessionResponse_TurnEnd{TurnEnd: end}})
}

func (t *turn) begin(ctx context.Context, request *orchestratorv1.SessionRequest) (err error) {
	s, limits := t.session, t.session.limitsFor(request.GetPrompt())
	if err := s.checkLimits(limits); err != nil {
		return err
	}
	if err := s.history.AnswerOpenCalls(ctx); err != nil {
		return err
	}
	if t.takeover, err = s.newTakeover(ctx, t.deadline); err != nil {
		return err
	}
	isFirst, messages := s.lastTurn == nil, s.environment.notices(s.history.Context, limits)
	if request.GetPrompt().GetApprovesPlan() {
		messages = append(messages, s.approvedPlan())
	}
	number := s.history.Next() + int32(len(messages))
	messages = append(messages, t.promptMessage(ctx, request.GetPrompt(), number))
	if err := t.start(ctx, &transcriptv1.Turn{Prompt: number, Limits: limits}, spent{}, request.GetId(), messages); err != nil {
		return err
	}
	s.history.Session.Title = cmp.Or(s.history.Session.GetTitle(), transcript.Title(messages[len(messages)-1].GetText()))
	if model := s.history.Model(); isFirst && ctx.Err() == nil {
		s.background.start(func(ctx context.Context) { s.writeTitle(ctx, model, request.GetPrompt().GetText()) })
	}
	news, err := s.workspace.BeginTurn(ctx, t.state, request.GetPrompt().GetText())
	return cmp.Or(err, t.tell(ctx, news))
}

func (t *turn) start(ctx context.Context, state *transcriptv1.Turn, used spent, requestID string, messages []*transcriptv1.Message) error {
	s := t.session
	state.Takeover = t.takeover
	if err := s.history.StartTurn(ctx, state, requestID, messages...); err != nil {
		return err
	}
	t.state, s.lastTurn, t.steps.most = state, state, state.GetLimits().GetMaxSteps()
	t.steps.taken.Store(used.steps)
	if state.GetLimits().GetPlan() {
		for _, job := range s.tools.jobs.Running() {
			s.history.Events.Warn(fmt.Sprintf("a job of an earlier turn is still running, and may change files while the model plans: %q", job.GetCommand()))
		}
	}
	s.history.Bill.StartTurn(state.GetPrompt(), billing.Soft(state.GetLimits().GetMaxCostUsd()).Less(used.dollars))
	return nil
}

// tell gives the model news of its files, which an earlier answer does not account for.
func (t *turn) tell(ctx context.Context, news string) error {
	if news == "" {
		return nil
	}
	t.state.Answer = ""
	if err := t.session.history.AnswerOpenCalls(ctx); err != nil {
		return err
	}
	return t.session.history.Add(ctx, transcript.Notice(transcript.Clean(news)))
}

// update stores messages, and how the turn stands.
func (t *turn) update(ctx context.Context, messages ...*transcriptv1.Message) error {
	state := proto.CloneOf(t.state)
	state.Steps += t.loop.Steps
	return t.session.history.UpdateTurn(ctx, state, messages...)
}

// leaveWorkspace makes a turn incomplete whose work would be missing from its result.
// It fails only where a takeover would save that work.
func (t *turn) leaveWorkspace(ctx context.Context, end *orchestratorv1.TurnEnd) error {
	notices, err := t.session.workspace.EndTurn(ctx, t.state)
	if t.handsOver(ctx, err) && end.GetOutcome() == transcriptv1.Outcome_OUTCOME_DONE {
		return err
	} else if err != nil && end.GetOutcome() == transcriptv1.Outcome_OUTCOME_DONE {
		end.Outcome, end.Reason = transcriptv1.Outcome_OUTCOME_INCOMPLETE, transcript.Clean(rpc.Message(err))
	} else if err != nil {
		notices = append(notices, rpc.Message(err))
	}
	if isJudged(t.state.GetLimits()) {
		for _, job := range t.session.tools.jobs.Running() {
			notices = append(notices, fmt.Sprintf("a job is still running, and what it changes is not checked: %q", job.GetCommand()))
		}
	}
	for _, notice := range notices {
		t.session.history.Events.Notify(notice)
	}
	return nil
}

// finish stores the turn's end. If that fails, so does the turn, unless it is handed over.
func (t *turn) finish(ctx context.Context, end *orchestratorv1.TurnEnd) (err error) {
	s := t.session
	// Prompts that were waiting at an interrupt belong to this turn, and so does a resume of it.
	if end.GetOutcome() == transcriptv1.Outcome_OUTCOME_INTERRUPTED {
		err = t.steer(ctx)
		if errors.Is(context.Cause(ctx), outcome.ErrStopped) && len(t.takeover.GetNeeds()) > 0 && s.inbox.isDetached() {
			end.Outcome, end.Reason = transcriptv1.Outcome_OUTCOME_INCOMPLETE, errNeeds(t.takeover).Error()
		}
	}
	if err := t.leaveWorkspace(ctx, end); err != nil {
		return err
	}
	s.tools.noteRefused(t.state)
	if end.GetOutcome() != transcriptv1.Outcome_OUTCOME_DONE && s.inbox.stopShort() {
		if err = cmp.Or(err, t.steer(ctx)); err == nil {
			s.history.Events.Notify("the turn stopped before the model read what was sent to it; that is stored, and a resume reads it")
		}
	}
	t.state.Outcome, t.state.Reason, t.state.Steps = end.GetOutcome(), end.GetReason(), t.state.GetSteps()+end.GetSteps()
	unstored := s.history.EndTurn(ctx, t.state)
	if unstored != nil && t.takeover != nil && ctx.Err() != nil {
		s.history.Events.Notify("the turn's end is not stored yet; if this orchestrator stops before the store is back, another resumes the turn")
	}
	if err = cmp.Or(err, unstored); err != nil && end.GetOutcome() != transcriptv1.Outcome_OUTCOME_FAILED {
		end.Outcome, end.Reason = transcriptv1.Outcome_OUTCOME_FAILED, rpc.Message(err)
		t.state.Outcome, t.state.Reason = end.GetOutcome(), end.GetReason()
	}
	return unstored
}

func (t *turn) promptMessage(ctx context.Context, prompt *orchestratorv1.Prompt, number int32) *transcriptv1.Message {
	h := t.session.history
	message := userMessage(prompt.GetText())
	message.Images, message.Steers = prompt.GetImages(), t.state.GetPrompt()
	if h.Fit(ctx, message, number, h.Budget.GetUserMessage()); message.GetFullText() != "" {
		h.Events.Notify("the prompt is too long for the window: it is stored whole, and the model gets its start, its end and a way to read the rest")
	}
	return message
}

// steer carries out the requests that have come in during the turn.
func (t *turn) steer(ctx context.Context) (err error) {
	s := t.session
	for _, next := range s.inbox.steering(t.asked) {
		var refused error
		if prompt := next.request.GetPrompt(); prompt == nil {
			refused = s.handle(next)
		} else if refused = t.checkSteer(prompt); refused == nil {
			t.state.Answer, t.repeats = "", agent.RepeatDetector{}
			if refused = s.history.AnswerOpenCalls(ctx); refused == nil {
				refused = s.history.Append(ctx, &storev1.AppendRequest{Records: history.Records(t.promptMessage(ctx, prompt, s.history.Next()))}, next.request.GetId())
			}
			// The turn must not go on without the user's words.
			err = cmp.Or(err, refused)
		}
		if refused != nil {
			next.reject(refused)
		}
	}
	return err
}

// BeforeStep implements agent.Task.
func (t *turn) BeforeStep(ctx context.Context, _ int32) error {
	if err := cmp.Or(t.steer(ctx), t.steps.take()); err != nil {
		return err
	}
	t.warnOfUnknownCost()
	if t.session.environment == nil || ctx.Err() != nil {
		return nil
	}
	if t.state.GetLimits().GetPlan() {
		t.session.tools.readOnlyBox.Warm()
	} else {
		t.session.tools.box.Warm()
	}
	return t.listTools(ctx)
}

// Answer implements agent.Task.
func (t *turn) Answer(ctx context.Context, reply *transcriptv1.Message) (bool, error) {
	if err := t.session.history.Add(ctx, reply); err != nil {
		return false, err
	}
	t.state.Answer = agent.Answer(reply)
	return t.judge(ctx)
}

// judge reports whether an answer ends the turn: the check must pass, and then the review.
func (t *turn) judge(ctx context.Context) (bool, error) {
	limits := t.state.GetLimits()
	passed, err := t.check(ctx)
	if err != nil || passed && !limits.GetReview() {
		return passed, err
	}
	if err := t.update(ctx); err != nil || !passed {
		return false, err
	}
	return t.review(ctx)
}
