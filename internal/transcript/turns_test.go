package transcript_test

import (
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func TestLastTurnIsDerivedFromAContext(t *testing.T) {
	type (
		messages = []*transcriptv1.Message
		turn     = transcriptv1.Turn
	)
	const done, stopped = transcriptv1.Outcome_OUTCOME_DONE, transcriptv1.Outcome_OUTCOME_INTERRUPTED
	ask := func(steers int32) *transcriptv1.Message {
		return &transcriptv1.Message{Role: transcriptv1.Role_ROLE_USER, Text: "do it", Steers: steers}
	}
	say := func(text string, calls ...*transcriptv1.ToolCall) *transcriptv1.Message {
		return &transcriptv1.Message{Role: transcriptv1.Role_ROLE_ASSISTANT, Text: text, ToolCalls: calls}
	}
	pin := func() *transcriptv1.Message {
		return &transcriptv1.Message{Role: transcriptv1.Role_ROLE_USER, Origin: transcriptv1.Origin_ORIGIN_PIN, Text: "no tabs"}
	}
	part := func(earlier, text string, cutOff bool) *transcriptv1.Message {
		return &transcriptv1.Message{Role: transcriptv1.Role_ROLE_ASSISTANT, Text: text, EarlierParts: earlier, CutOff: cutOff}
	}
	environment := transcript.Notice("It is Monday.")
	environment.Environment = true
	const goOn = "The output limit cut off your reply. Go on from there, in smaller pieces."
	call, notice := &transcriptv1.ToolCall{Id: "c"}, transcript.Notice

	for name, test := range map[string]struct {
		words    []*transcriptv1.UserWords
		messages messages
		outcome  transcriptv1.Outcome
		want     *turn
	}{
		"no prompt":       {messages: messages{pin(), say("hello")}},
		"the second turn": {messages: messages{ask(0), say("a"), ask(0), say("b"), pin()}, outcome: done, want: &turn{Prompt: 13, Steps: 1, Answer: "b"}},
		"an answer in three parts": {
			messages: messages{ask(0), say("a"), notice(goOn), say("b"), notice(goOn), say("c")}, outcome: done,
			want: &turn{Prompt: 11, Steps: 3, Answer: "abc"},
		},
		"parts that say so themselves": {
			messages: messages{ask(0), part("", "a", true), notice(goOn), part("a", "b", true), notice("go on"), part("ab", "c", false)},
			want:     &turn{Prompt: 11, Steps: 3, Answer: "abc"},
		},
		"stopped after such a part": {messages: messages{ask(0), part("", "a", true)}, want: &turn{Prompt: 11, Steps: 1}},
		"a new date":                {messages: messages{ask(0), say("a"), environment}, want: &turn{Prompt: 11, Steps: 1, Answer: "a"}},
		"a part is no answer":       {messages: messages{ask(0), say("a"), notice(goOn)}, outcome: stopped, want: &turn{Prompt: 11, Steps: 1}},
		"a call drops the part before it": {
			messages: messages{ask(0), say("a"), notice(goOn), say("", call), say("b")}, want: &turn{Prompt: 11, Steps: 3, Answer: "b"},
		},
		"stopped in the check":   {messages: messages{ask(0), say("a")}, outcome: stopped, want: &turn{Prompt: 11, Steps: 1, Answer: "a"}},
		"sent back by a notice":  {messages: messages{ask(0), say("a"), notice("try again")}, outcome: stopped, want: &turn{Prompt: 11, Steps: 1}},
		"undone after its end":   {messages: messages{ask(0), say("a"), notice("undid"), notice("redid")}, outcome: done, want: &turn{Prompt: 11, Steps: 1, Answer: "a"}},
		"steered":                {messages: messages{ask(0), say("a"), ask(11)}, outcome: stopped, want: &turn{Prompt: 11, Steps: 1}},
		"a prompt after a break": {messages: messages{ask(0), say("", call), ask(0)}, want: &turn{Prompt: 13}},
		"a compacted prompt": {
			words:    []*transcriptv1.UserWords{{Number: 2}, {Number: 4}, {Number: 6, Pinned: true}, {Number: 8, Question: "which?"}},
			messages: messages{say("a")}, outcome: done, want: &turn{Prompt: 4, Steps: 1, Answer: "a"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			for i, message := range test.messages {
				message.Number = int32(11 + i)
			}
			if test.want != nil {
				test.want.Outcome, test.want.Reason, test.want.Derived = test.outcome, "why", true
			}
			compaction := &transcriptv1.Compaction{Checkpoint: &transcriptv1.Checkpoint{UserWords: test.words}}
			got := transcript.LastTurn(&transcriptv1.Context{Compaction: compaction, Messages: test.messages}, test.outcome, "why")
			if !proto.Equal(got, test.want) {
				t.Errorf("got %v, want %v", got, test.want)
			}
		})
	}
}
