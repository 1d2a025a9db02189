package session

import (
	"cmp"
	"context"
	"errors"

	"google.golang.org/protobuf/proto"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/history"
)

// resume reports whether the turn is done without another step.
func (t *turn) resume(ctx context.Context) (done bool, err error) {
	s, last := t.session, t.session.lastTurn
	limits, wasDone := last.GetLimits(), last.GetOutcome() == transcriptv1.Outcome_OUTCOME_DONE
	if !t.takenOver {
		if limits, err = s.limitsToResume(); limits == nil {
			return err == nil, err
		}
	}
	if err := cmp.Or(s.checkLimits(limits), s.closeStep(ctx, s.history.Model())); err != nil {
		return false, err
	}
	state := reopened(last, s.history.Session)
	if state.Limits = limits; !limits.GetReview() {
		state.Review = nil
	}
	if !t.takenOver {
		if state.GetReview().GetRejections() >= maxRejections {
			state.Review.Rejections = 0
		}
		if t.takeover, err = s.newTakeover(ctx, t.deadline); err != nil {
			return false, err
		}
	}
	// An interrupt must find the turn started, or it would not be stored, and a takeover would undo it.
	used, err := t.resumeBudget(context.WithoutCancel(ctx), state, last)
	if err != nil {
		return false, err
	}
	if err := t.start(ctx, state, used, "", nil); err != nil {
		return false, err
	}
	news, err := s.workspace.BeginTurn(ctx, state, "")
	if err == nil && s.history.AwaitsChild() {
		_, err = t.loop.FinishStep(ctx, t)
	}
	if err == nil {
		err = s.history.Add(ctx, s.environment.notices(s.history.Context, limits)...)
	}
	// The workspace gives its news only once.
	if err = cmp.Or(err, t.tell(ctx, news)); err != nil || news != "" || !wasDone && state.GetAnswer() == "" {
		return false, err
	}
	return t.judge(ctx)
}

// limitsToResume are those of a turn that a client resumes. They are nil if nothing is left to do.
func (s *Session) limitsToResume() (*transcriptv1.Limits, error) {
	last, limits := s.lastTurn, limitsOf(s.options)
	switch {
	case last == nil:
		return nil, errors.New("the session has no turn to finish; give a prompt")
	case last.GetLimits().GetPlan() && isJudged(limits) && !s.options.GetInteractive():
		// Its being done would pass for a check that succeeded.
		return nil, errors.New("the last turn only plans, so it cannot be checked or reviewed; give a prompt, or go on with it in the chat")
	case last.GetLimits().GetPlan():
		asPlanning(limits)
	}
	if last.GetOutcome() == transcriptv1.Outcome_OUTCOME_DONE && !isJudged(limits) {
		return nil, nil
	}
	s.history.Events.Warn(keepCheck(limits, last.GetLimits(), s.options)...)
	return limits, nil
}

// reopened is a session's last turn as a resume takes it up.
func reopened(last *transcriptv1.Turn, session *transcriptv1.Session) *transcriptv1.Turn {
	state := proto.CloneOf(last)
	state.Outcome, state.Reason, state.Derived = transcriptv1.Outcome_OUTCOME_UNSPECIFIED, "", false
	state.Worked = history.Worked(last, session.GetUpdatedAt().AsTime())
	return state
}

// closeStep answers the calls that a kill left open, unless a resume can finish them.
func (s *Session) closeStep(ctx context.Context, model *transcriptv1.Model) error {
	if s.history.AwaitsChild() && s.canDelegate(model) {
		return nil
	}
	return s.history.AnswerOpenCalls(ctx)
}
