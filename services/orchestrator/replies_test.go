package orchestrator_test

import (
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func TestAReplyThatTheWindowStarvedGetsRoom(t *testing.T) {
	t.Parallel()
	const window, needed = 32000, 7000
	var starved atomic.Int32
	play := working(40, 700, summarizing())
	w := newWorld(t, llmtest.Options{Window: window, Slots: 1}, func(sent llmtest.Request) reply {
		if sent.Purpose == "step" && window-sent.Tokens < needed {
			starved.Add(1)
			return reply{Reasoning: "let me see", Length: true}
		}
		return play(sent)
	})
	w.options.Policy = &transcriptv1.Policy{CompactAt: &transcriptv1.Policy_CompactAtShare{CompactAtShare: 0.9}}
	equal(t, "answer", w.open().turn(task, done).GetAnswer(), "finished")
	equal(t, "starved replies", starved.Load(), 1)
}

func TestNoReplyToACutPromptIsActedOn(t *testing.T) {
	t.Parallel()
	for _, window := range []int{4096, 8192} {
		t.Run(fmt.Sprint(window), func(t *testing.T) {
			t.Parallel()
			var cut atomic.Int32
			play := working(30, 400, summarizing())
			w := newWorld(t, llmtest.Options{Window: window, HideWindow: true, Truncate: true}, func(sent llmtest.Request) reply {
				if sent.Tokens > window {
					cut.Add(1)
				}
				// A cut of less than half a step is lost in the difference between tokenizers.
				if sent.Purpose == "step" && sent.Tokens > window+220 {
					return reply{Text: "What would you like me to do with this text?"}
				}
				return play(sent)
			})
			w.options.Model.ContextWindow = 64000
			c := w.open()
			equal(t, "answer", c.turn(task, done).GetAnswer(), "finished")
			equal(t, "a prompt was cut", cut.Load() > 0, true)
			contains(t, c.notices(), "window is smaller")
		})
	}
}

func TestABrokenStreamCountsAgainstTheCostLimit(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{}, llmtest.InOrder(reply{Text: "half of an", Cut: true}))
	w.options.Model.Prices, w.options.MaxCostUsd = &transcriptv1.Prices{Input: 1000, CachedInput: 1000, Output: 1000}, 0.5
	c := w.open()
	end := c.turn("go", incomplete)
	contains(t, end.GetReason(), "Options.max_cost_usd")
	equal(t, "estimated requests", w.session(c.id).GetSession().GetTotals().GetEstimatedRequests(), 1)
	equal(t, "requests", len(w.model.Requests()), 1)
}

func TestInlineThinkingIsNoAnswer(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{}, llmtest.InOrder(reply{Text: "<think>I should list the files.</think>"}, reply{Text: "<think>That is all.</think>\n\nDone."}))
	equal(t, "answer", strings.TrimSpace(w.open().turn("go", done).GetAnswer()), "Done.")
}
