package agent

import (
	"context"
	"errors"
	"fmt"

	"github.com/longhaul/longhaul/internal/llm"
	"github.com/longhaul/longhaul/internal/transcript"
)

const (
	defaultMaxSteps = 1000
	// maxUnfinished is how many replies in a row may be empty or cut off.
	maxUnfinished = 3
	goOnAdvice    = "The output limit cut off your reply. Go on from there, in smaller pieces."
)

// incomplete is a limit that ends a turn which can be resumed.
type incomplete string

func (i incomplete) Error() string { return string(i) }

// work is the agent loop. It returns nil when the turn is done.
func (s *Session) work(ctx context.Context) error {
	for {
		for _, request := range s.inbox.steering(ctx) {
			if err := s.handle(ctx, request); err != nil {
				return err
			}
		}
		if err := errors.Join(ctx.Err(), s.limitReached()); err != nil {
			return err
		}

		reply, err := s.step(ctx)
		if err != nil {
			return err
		}
		switch {
		case reply.Finish == llm.FinishOther:
			return fmt.Errorf("the model's reply ended with %s", reply.Reason)

		case len(reply.Message.GetToolCalls()) > 0:
			err = s.runCalls(ctx, reply)

		case reply.Finish == llm.FinishLength || isEmpty(reply.Message):
			err = s.askToFinish(ctx, reply)

		default:
			s.turn.answer, s.turn.begun, s.turn.unfinished = s.turn.begun+reply.Message.GetText(), "", 0
			if err := s.add(ctx, reply.Message); err != nil {
				return err
			}
			var passed bool
			if passed, err = s.checkUntil(ctx); passed {
				return nil
			}
		}
		if err != nil {
			return err
		}
	}
}

func (s *Session) limitReached() error {
	maxSteps, maxCost := int32(defaultMaxSteps), s.options.GetMaxCostUsd()
	if s.options.MaxSteps != nil {
		maxSteps = s.options.GetMaxSteps()
	}
	switch {
	case maxSteps > 0 && s.turn.steps >= maxSteps:
		return incomplete(fmt.Sprintf("the limit of %d steps was reached (--max-steps)", maxSteps))
	case maxCost > 0 && s.turn.totals.GetCostUsd() >= maxCost:
		return incomplete(fmt.Sprintf("the turn has cost $%.4f, and its limit is $%g (--max-cost)", s.turn.totals.GetCostUsd(), maxCost))
	case maxCost > 0 && (s.model().GetPrices() == nil || s.turn.totals.GetUnpricedRequests() > 0):
		s.warn("--max-cost cannot be enforced, because the model's price or its token count is unknown")
	}
	return nil
}

// askToFinish answers a reply that neither calls a tool nor ends the turn. The
// notice is stored with the reply, so that no resume takes that for an answer.
func (s *Session) askToFinish(ctx context.Context, reply llm.Reply) error {
	problem, advice := "empty", "Your reply was empty. Call a tool, or give your final answer."
	if reply.Finish == llm.FinishLength {
		problem, advice = "cut off by the output limit", cutOffAdvice(reply)
	}
	if advice == goOnAdvice {
		s.turn.begun += reply.Message.GetText()
	}
	var err error
	if isEmpty(reply.Message) {
		err = s.add(ctx, transcript.Notice(advice))
	} else {
		err = s.add(ctx, reply.Message, transcript.Notice(advice))
	}
	if s.turn.unfinished++; err == nil && s.turn.unfinished >= maxUnfinished {
		return fmt.Errorf("%d replies in a row were unfinished; the last was %s", maxUnfinished, problem)
	}
	return err
}

func cutOffAdvice(reply llm.Reply) string {
	if reply.CutOffCall != "" {
		return fmt.Sprintf("The output limit cut off your call of %s, so it was not run. Try again in smaller pieces.", reply.CutOffCall)
	}
	return goOnAdvice
}
