package agent

import (
	"context"
	"fmt"
	"strings"

	"github.com/longhaul/longhaul/internal/llm"
	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const goOnAdvice = "The output limit cut off your reply. Go on from there, in smaller pieces."

// flaw is why a reply that calls no tool is no answer either.
type flaw struct {
	// problem is for the user, and advice for the model.
	problem, advice string
	// keep is set if the reply is worth storing and sending back.
	keep bool
}

func (l *Loop) flawOf(reply llm.Reply) *flaw {
	text := reply.Message.GetText()
	empty := strings.TrimSpace(text) == ""
	switch tool := transcript.CallAsText(text, l.History.Settings().GetTools()); {
	case isRepetition(reply):
		return &flaw{"repeated itself up to the output limit", "Your reply repeated itself until it was cut off, and was discarded. Call a tool, or give your final answer once.", false}
	case reply.Finish == llm.FinishLength && (!empty || reply.CutOffCall != ""):
		return &flaw{"was cut off by the output limit (Model.output_cap)", cutOffAdvice(reply), !empty}
	case reply.Finish == llm.FinishLength:
		return &flaw{"was cut off by the output limit (Model.output_cap) while it was still thinking", "The output limit cut off your thinking. Think less, and take the next step.", false}
	case empty:
		return &flaw{"was empty", "Your reply was empty. Call a tool, or give your final answer.", false}
	case strings.HasPrefix(strings.TrimSpace(text), "<tool_response>"):
		// Many chat templates put results in this tag, and a small model goes on in their pattern.
		return &flaw{"imitated a tool's result", "You wrote a tool's result yourself, so it was discarded. Call a tool, or give your final answer.", false}
	case tool != "":
		return &flaw{
			"was a tool call written as text; check that the server parses this model's tool calls",
			fmt.Sprintf("You wrote a call of %s as text, so it was not run. Make it a real tool call, or give your final answer.", tool), true,
		}
	}
	return nil
}

func isRepetition(reply llm.Reply) bool {
	text := reply.Message.GetText()
	return reply.Finish == llm.FinishLength && transcript.Repetition(text) < len(text)
}

// askAgain stores the advice together with the reply, so that no resume takes that for an answer.
func (l *Loop) askAgain(ctx context.Context, reply *transcriptv1.Message, flaw *flaw) error {
	if flaw.keep {
		return l.History.Add(ctx, reply, transcript.Notice(flaw.advice))
	}
	l.History.Events.Retry("the reply "+flaw.problem, 0)
	return l.History.Add(ctx, transcript.Notice(flaw.advice))
}

func cutOffAdvice(reply llm.Reply) string {
	if reply.CutOffCall != "" {
		return fmt.Sprintf("The output limit cut off your call of %s, so it was not run. Try again in smaller pieces.", reply.CutOffCall)
	}
	return goOnAdvice
}
