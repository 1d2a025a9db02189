package orchestrator_test

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func TestStepsGoOnWhileTheSummaryIsWritten(t *testing.T) {
	t.Parallel()
	release, late := make(chan struct{}), summary("late")
	late.Wait = release
	w := newWorld(t, llmtest.Options{Window: 32000}, working(70, 500, llmtest.InOrder(late)))
	c := w.open()
	c.say(task)
	waiting := c.await("compaction_started").GetCompactionStarted()
	if waiting.GetContextTokens() <= c.budget().GetLimit() {
		t.Errorf("work waited at %d tokens, which fit in %d", waiting.GetContextTokens(), c.budget().GetLimit())
	}
	w.awaitRequests("summary", 1)
	if steps := (len(w.lastStep().Messages) - len(w.model.Requests("summary")[0].Messages)) / 2; steps < 3 {
		t.Errorf("%d steps were taken after the summary was asked for", steps)
	}
	c.say("first aside")
	c.say("second aside")
	c.sync()
	close(release)
	c.ends(done)
	equal(t, "summaries", len(w.model.Requests("summary")), 1)
	body := string(w.lastStep().Body)
	equal(t, "each aside once", strings.Count(body, "first aside")+strings.Count(body, "second aside"), 2)
	equal(t, "in order", strings.Index(body, "first aside") < strings.Index(body, "second aside"), true)
}

func TestAReadySummaryIsSwappedInAtTheThreshold(t *testing.T) {
	t.Parallel()
	var w *world
	var start atomic.Int32
	play := working(60, 500, summarizing())
	w = newWorld(t, llmtest.Options{Window: 32000}, func(sent llmtest.Request) reply {
		answer := play(sent)
		if sent.Purpose == "step" && sent.Tokens > int(start.Load()) {
			// These steps are slow enough for the summary to be ready in time.
			w.awaitRequests("summary", 1)
			answer.Delay = 400 * time.Millisecond
		}
		return answer
	})
	c := w.open()
	start.Store(c.budget().GetStart() + 600)
	c.turn(task, done)
	equal(t, "waits", len(c.all("compaction_started")), 0)
	swapped := c.all("compaction")[0].GetCompaction()
	if size := swapped.GetTokensBefore(); size < c.budget().GetThreshold() || size > c.budget().GetLimit() {
		t.Errorf("it was swapped in at %d tokens; the budget is %v", size, c.budget())
	}
	equal(t, "strategy", swapped.GetStrategy(), transcriptv1.Strategy_STRATEGY_SUMMARY)
}

func TestAnOverloadedSummaryIsAskedForAgain(t *testing.T) {
	t.Parallel()
	busy := reply{Status: http.StatusTooManyRequests, Error: "overloaded", RetryAfter: time.Second}
	w := newWorld(t, llmtest.Options{Window: 16000}, working(20, 800, llmtest.InOrder(busy, busy, busy, summary("at last"))))
	c := w.open()
	c.turn(task, done)
	for _, e := range c.all("compaction") {
		equal(t, "strategy", e.GetCompaction().GetStrategy(), transcriptv1.Strategy_STRATEGY_SUMMARY)
	}
	equal(t, "the summary is in view", w.lastStep().Contains("at last"), true)
}

func TestASummaryThatIsSlowToStartIsWaitedFor(t *testing.T) {
	t.Parallel()
	slow := summary("slow")
	slow.Delay = 2 * time.Second
	w := newWorld(t, llmtest.Options{Window: 16000}, working(20, 800, llmtest.InOrder(slow)))
	c := w.open()
	c.turn(task, done)
	equal(t, "work waited", len(c.all("compaction_started")) > 0, true)
	equal(t, "the summary is in view", w.lastStep().Contains("slow"), true)
}

func TestACancelledSummaryIsCharged(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{Window: 32000}, working(20, 900, llmtest.InOrder(reply{Text: "## Goal\nPort", Hang: true})))
	w.options.Model.Prices = &transcriptv1.Prices{Input: 10, CachedInput: 10, Output: 10}
	c := w.open()
	c.turn(task, done)
	before := w.session(c.id).GetSession().GetTotals()
	c.compact("")
	c.await("summary_text")
	c.interrupt()
	c.await("rejected")
	c.leave()
	after := w.session(c.id).GetSession().GetTotals()
	equal(t, "estimated requests", after.GetEstimatedRequests(), 1)
	if cost := after.GetCostUsd() - before.GetCostUsd(); cost < 0.15 {
		t.Errorf("a summary of 20,000 tokens at $10 a million was charged $%v", cost)
	}
}

func TestTheResultsOfAStepShareItsRoom(t *testing.T) {
	t.Parallel()
	big, small := call("history_read", "message", 2).Calls[0], call("todo", "items", []string{}).Calls[0]
	w := newWorld(t, llmtest.Options{Window: 32000}, llmtest.InOrder(
		reply{Calls: []llmtest.Call{big, big, big, big, big, big, big, big}}, reply{Text: "ok"},
		reply{Calls: []llmtest.Call{small, small, small, small, small, small, small, big}}, reply{Text: "ok"}))
	c := w.open()
	c.turn(filler(9000), done)
	c.turn("again", done)
	results, room := c.all("tool_result"), c.budget().GetStepResults()
	var together int32
	for _, e := range results[:8] {
		together += e.GetToolResult().GetTokens()
	}
	if together > room+room/10 || together < room/2 {
		t.Errorf("eight large results have %d tokens, and the step has room for %d", together, room)
	}
	if alone := results[15].GetToolResult().GetTokens(); alone < 2*room/8 {
		t.Errorf("beside seven small results, a large one has only %d of the step's %d tokens", alone, room)
	}
}
