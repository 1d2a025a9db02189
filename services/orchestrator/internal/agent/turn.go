package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/telemetry"
	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
	"github.com/longhaul/longhaul/services/orchestrator/internal/tools"
)

const untilTimeout = 30 * time.Minute

// turn is the work on one prompt since it was given or resumed. Between turns it is zero.
type turn struct {
	// number is that of the prompt's record.
	number     int32
	steps      int32
	unfinished int
	totals     *transcriptv1.Totals
	answer     string
	// begun is the start of an answer that the output limit cut off.
	begun   string
	circles circles
	// saving gives the notices of the workspace's checkpoint, once that is done.
	saving <-chan []string
}

// runTurn works on a prompt or, with none, on the open turn, and tells how that ended.
func (s *Session) runTurn(ctx context.Context, prompt *orchestratorv1.Prompt) {
	ctx, recorded := telemetry.Turn(ctx)
	s.hub.TurnBegan()
	s.turn = turn{totals: &transcriptv1.Totals{}}
	defer func() { s.turn = turn{} }()

	// An earlier turn may have ended on a store that was down.
	err := s.answerOpenCalls(ctx)
	if err == nil && prompt != nil {
		err = s.begin(ctx, prompt)
	} else if err == nil {
		err = s.resume(ctx)
	}

	end := s.ending(ctx, err)
	if err := s.storeEnding(ctx, end); err != nil && end.GetOutcome() != transcriptv1.Outcome_OUTCOME_FAILED {
		end.Outcome, end.Reason = transcriptv1.Outcome_OUTCOME_FAILED, rpc.Message(err)
	}
	end.Totals = proto.CloneOf(s.turn.totals)
	recorded(end.GetOutcome(), end.GetSteps())
	s.inbox.rest()
	s.hub.Publish(&events.Event{Event: &orchestratorv1.SessionResponse_TurnEnd{TurnEnd: end}})
}

func (s *Session) begin(ctx context.Context, prompt *orchestratorv1.Prompt) error {
	s.turn.number = s.journal.Next()
	first := s.journal.Session.GetMessages() == 0
	if err := errors.Join(s.addPrompt(ctx, prompt), ctx.Err()); err != nil {
		return err
	}
	if first {
		s.writeTitle(prompt.GetText())
	}
	s.saveWorkspace()
	return s.work(ctx)
}

func (s *Session) resume(ctx context.Context) error {
	if s.turn.number = lastPrompt(s.journal.Context); s.turn.number == 0 && len(s.journal.Context.GetMessages()) == 0 {
		return errors.New("the session has no turn to finish; give a prompt")
	}
	answer, answered := finalAnswer(s.journal.Context.GetMessages(), s.journal.Session.GetOutcome())
	if !answered || s.options.GetUntil() != "" {
		// Whoever watches from elsewhere must not take the old ending for this one's.
		if err := s.append(ctx, &storev1.AppendRequest{Reopen: true}); err != nil {
			return err
		}
		s.saveWorkspace()
	}
	if answered {
		s.turn.answer = answer
		if passed, err := s.checkUntil(ctx); passed || err != nil {
			return err
		}
	}
	return s.work(ctx)
}

func lastPrompt(context *transcriptv1.Context) (number int32) {
	for _, words := range context.GetCompaction().GetCheckpoint().GetUserWords() {
		if !words.GetPinned() {
			number = words.GetNumber()
		}
	}
	for _, message := range context.GetMessages() {
		if message.GetRole() == transcriptv1.Role_ROLE_USER && message.GetOrigin() == transcriptv1.Origin_ORIGIN_UNSPECIFIED {
			number = max(number, message.GetNumber())
		}
	}
	return number
}

// finalAnswer is the reply that ended the last turn, with its parts that were cut off. It reports false if that turn is open.
func finalAnswer(messages []*transcriptv1.Message, outcome transcriptv1.Outcome) (string, bool) {
	for i, message := range slices.Backward(messages) {
		switch origin := message.GetOrigin(); {
		case transcript.IsAnswer(message):
			answer := message.GetText()
			for ; i >= 2 && messages[i-1].GetText() == goOnAdvice && transcript.IsAnswer(messages[i-2]); i -= 2 {
				answer = messages[i-2].GetText() + answer
			}
			return answer, true
		case origin == transcriptv1.Origin_ORIGIN_PIN:
		case origin == transcriptv1.Origin_ORIGIN_NOTICE && outcome == transcriptv1.Outcome_OUTCOME_DONE:
		default:
			return "", false
		}
	}
	return "", false
}

// checkUntil reports whether the user's check passes, and hands a failure back to the model.
func (s *Session) checkUntil(ctx context.Context) (bool, error) {
	command := s.options.GetUntil()
	if command == "" {
		return true, nil
	}
	s.notify("checking: " + command)
	result, err := s.useSandbox(ctx, func() (tools.Result, error) {
		return tools.Shell(ctx, s.call(ctx, &transcriptv1.ToolCall{Id: "until"}, 0), command, untilTimeout)
	})
	if err != nil || !result.Failed {
		return err == nil, err
	}
	s.turn.answer = ""
	s.notify("the check failed, so the work goes on")
	failure := transcript.Notice(fmt.Sprintf("The task is not done until this command succeeds, and it failed:\n$ %s\n%s", command, transcript.Clean(result.Text)))
	s.fit(ctx, failure, s.budget.GetResult())
	if err := s.add(ctx, failure); err != nil {
		return false, err
	}
	return false, s.watchForCircles(ctx, nil, []*transcriptv1.Message{failure})
}

func (s *Session) ending(ctx context.Context, err error) *orchestratorv1.TurnEnd {
	end := &orchestratorv1.TurnEnd{Steps: s.turn.steps, Answer: s.turn.answer}
	_, limited := errors.AsType[incomplete](err)
	switch {
	case err == nil:
		end.Outcome = transcriptv1.Outcome_OUTCOME_DONE
	case s.inbox.service.Err() != nil:
		end.Outcome, end.Reason = transcriptv1.Outcome_OUTCOME_INTERRUPTED, "the orchestrator was stopped"
	case ctx.Err() != nil:
		end.Outcome, end.Reason = transcriptv1.Outcome_OUTCOME_INTERRUPTED, "interrupted by the user"
	case limited:
		end.Outcome, end.Reason = transcriptv1.Outcome_OUTCOME_INCOMPLETE, transcript.Clean(err.Error())
	default:
		end.Outcome, end.Reason = transcriptv1.Outcome_OUTCOME_FAILED, transcript.Clean(rpc.Message(err))
	}
	return end
}

// StoredEnding is how a log's last turn ended, when no one works on it.
func StoredEnding(session *transcriptv1.Session, context *transcriptv1.Context) *orchestratorv1.TurnEnd {
	end := &orchestratorv1.TurnEnd{Outcome: session.GetOutcome(), Reason: session.GetOutcomeReason()}
	switch end.GetOutcome() {
	case transcriptv1.Outcome_OUTCOME_DONE:
		end.Answer, _ = finalAnswer(context.GetMessages(), end.GetOutcome())
	case transcriptv1.Outcome_OUTCOME_UNSPECIFIED:
		end.Outcome, end.Reason = transcriptv1.Outcome_OUTCOME_INCOMPLETE, "no orchestrator is working on the turn"
	default:
	}
	return end
}

func (s *Session) storeEnding(ctx context.Context, end *orchestratorv1.TurnEnd) error {
	if err := s.keepReadySummary(ctx); err != nil {
		return err
	}
	return s.append(ctx, &storev1.AppendRequest{Outcome: end.GetOutcome(), OutcomeReason: end.GetReason()})
}

func isEmpty(reply *transcriptv1.Message) bool {
	return strings.TrimSpace(reply.GetText()) == "" && len(reply.GetToolCalls()) == 0
}
