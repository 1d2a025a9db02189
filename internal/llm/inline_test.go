package llm

import (
	"slices"
	"strings"
	"testing"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func TestInlineThinkingIsPartedHoweverItIsStreamed(t *testing.T) {
	for _, c := range []struct {
		text, thinking, answer string
		expected, cutOff       bool
	}{
		{text: "\n<think>\nIs a < b?\n</think>\n\nYes <b>.", thinking: "Is a < b?", answer: "Yes <b>."},
		{text: "<think></think>\n\nYes.", answer: "Yes."},
		{text: "[THINK]a[0][/THINK]Yes.", thinking: "a[0]", answer: "Yes."},
		{text: "<think>Only this</thi", thinking: "Only this</thi"},
		{text: "<think>Hm.</think>Close it with </think>\n", thinking: "Hm.", answer: "Close it with </think>\n"},
		{text: "Hm.\n</think>\n\nYes.", thinking: "Hm.", answer: "Yes."},
		{text: "Hm.</think>Yes.", thinking: "Hm.", answer: "Yes.", expected: true},
		{text: "No thinking <", answer: "No thinking <", expected: true},
		{text: "Hm, and", thinking: "Hm, and", expected: true, cutOff: true},
		{text: "<thi", answer: "<thi"},
		{text: "  <table>", answer: "  <table>"},
		{text: "It ends at `</think>`.", answer: "It ends at `</think>`."},
		{text: "It ends at </think> now.", answer: "It ends at </think> now."},
		{text: "See:\n```\n</think>\n```", answer: "See:\n```\n</think>\n```"},
		{text: "It writes <think>a</think>", answer: "It writes <think>a</think>"},
	} {
		for size := 1; size <= len(c.text); size++ {
			var shown string
			parts := inlineThinking{expected: c.expected, onDelta: func(d Delta) { shown += d.Text }}
			for piece := range slices.Chunk([]byte(c.text), size) {
				parts.add(string(piece))
			}
			thinking, answer := parts.finish(c.cutOff, false)
			equal(t, c.text, []string{thinking, answer}, []string{c.thinking, c.answer})
			if c.expected || !parts.unopened {
				equal(t, "streamed of "+c.text, shown, c.answer)
			}
		}
	}
}

func TestThinkingWithoutAnOpeningTagIsExpectedFromThenOn(t *testing.T) {
	eachAPI(t, func(t *testing.T, api transcriptv1.Api) {
		c := newTalk(t, api, llmtest.Options{}, answer{Text: "Pondering.\n</think>\n\nYes."})
		first := c.step().Message
		equal(t, "stored", []string{first.GetReasoning()[0].GetText(), first.GetText()}, []string{"Pondering.", "Yes."})
		c.add(user("Sure?"))
		var streamed Delta
		_, err := c.client.Stream(t.Context(), c.request, func(d Delta) { streamed = Delta{streamed.Text + d.Text, streamed.Reasoning + d.Reasoning} })
		equal(t, "streamed", []any{streamed, err}, []any{Delta{"Yes.", "Pondering.\n"}, nil})
		equal(t, "sent back", strings.Contains(string(c.last().Body), "Pondering"), false)

		parted := newTalk(t, api, llmtest.Options{}, answer{Reasoning: "Hm.", Text: "The tag is\n</think>\n"})
		equal(t, "from a server that parts them itself", parted.step().Message.GetText(), "The tag is\n</think>\n")
	})
}
