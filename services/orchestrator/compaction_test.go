package orchestrator_test

import (
	"bytes"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
	"github.com/longhaul/longhaul/internal/rpc"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const task = "Port the parser, and never touch vendor/."

func TestLongTurnOnEveryAPI(t *testing.T) {
	t.Parallel()
	for _, api := range llmtest.APIs {
		t.Run(api.String(), func(t *testing.T) {
			t.Parallel()
			play := working(50, 800, summarizing())
			w := newWorld(t, llmtest.Options{Window: 16000}, func(sent llmtest.Request) reply {
				answer := play(sent)
				answer.Reasoning = "let me think"
				return answer
			})
			w.options.Model.Api, w.options.Model.ContextWindow = api, 16000
			c := w.open()
			equal(t, "answer", c.turn(task, done).GetAnswer(), "finished")
			equal(t, "overflows", w.overflows(), 0)
			compactions, follows := c.all("compaction"), int32(0)
			if len(compactions) < 3 {
				t.Fatalf("only %d compactions", len(compactions))
			}
			for _, e := range compactions {
				equal(t, "strategy", e.GetCompaction().GetStrategy(), transcriptv1.Strategy_STRATEGY_SUMMARY)
				equal(t, "follows", e.GetCompaction().GetFollows(), follows)
				follows = e.GetRecord()
			}
			for _, sent := range w.model.Requests("step") {
				equal(t, "the task is in view", sent.Contains(task), true)
			}
			for i, sent := range w.model.Requests("summary") {
				equal(t, "the summary before is in view", i == 0 || sent.Contains(fmt.Sprintf("summary-%d.", i)), true)
				// All but the instruction is a request that was sent before.
				if sent.Cached < sent.Tokens-600 {
					t.Errorf("summary %d had %d of %d tokens cached", i, sent.Cached, sent.Tokens)
				}
			}
		})
	}
}

func TestBadSummariesFallBack(t *testing.T) {
	t.Parallel()
	for name, bad := range map[string]reply{
		"error": {Status: http.StatusInternalServerError, Error: "down"}, "silence": {Hang: true}, "empty": {Text: " "},
		"cut off": {Text: "BROKEN", Length: true}, "a call": call("bash", "command", "BROKEN"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, llmtest.Options{Window: 16000}, working(30, 800, llmtest.InOrder(bad)))
			w.config.SummaryPatience = 300 * time.Millisecond
			w.restart()
			c := w.open()
			c.turn(task, done)
			equal(t, "overflows", w.overflows(), 0)
			first := c.all("compaction")[0].GetCompaction()
			if first.GetStrategy() == transcriptv1.Strategy_STRATEGY_SUMMARY || len(first.GetFallbacks()) == 0 {
				t.Errorf("it ran %v, after %q", first.GetStrategy(), first.GetFallbacks())
			}
			equal(t, "the task is in view", w.lastStep().Contains(task), true)
			equal(t, "the bad summary is in view", w.lastStep().Contains("BROKEN"), false)
		})
	}
}

func TestWhatCausesNoSummary(t *testing.T) {
	t.Parallel()
	t.Run("three tiny steps", func(t *testing.T) {
		w := newWorld(t, llmtest.Options{Window: 16000}, working(3, 20, summarizing()))
		w.open().turn(task, done)
		equal(t, "requests", len(w.model.Requests()), 4)
	})
	t.Run("a final answer past the threshold", func(t *testing.T) {
		w := newWorld(t, llmtest.Options{Window: 16000}, llmtest.InOrder(bulky(1, 7000), reply{Text: filler(6000)}))
		c := w.open()
		c.turn(task, done)
		c.leave()
		equal(t, "requests", len(w.model.Requests()), 2)
	})
	t.Run("a prefix larger than the window", func(t *testing.T) {
		w := newWorld(t, llmtest.Options{Window: 8000}, summarizing())
		w.options.Instructions = []*orchestratorv1.Instructions{{Name: "AGENTS.md", Text: filler(9000)}}
		_, err := w.tryOpen()
		contains(t, rpc.Message(err), "8000", "system prompt")
		equal(t, "requests", len(w.model.Requests()), 0)
		listed, err := w.ListSessions(t.Context(), &orchestratorv1.ListSessionsRequest{})
		check(t, err)
		equal(t, "sessions left behind", len(listed.GetSessions()), 0)
	})
}

func TestManualCompaction(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{Window: 32000}, working(20, 900, summarizing()))
	w.options.Policy = &transcriptv1.Policy{SummaryInstructions: "keep the ticket numbers"}
	w.options.Instructions = []*orchestratorv1.Instructions{{Name: "AGENTS.md", Text: "Indent with tabs."}}
	c := w.open()
	c.compact("")
	c.await("compaction_skipped")
	c.send(&request{Request: &orchestratorv1.SessionRequest_Pin{Pin: &orchestratorv1.Pin{Text: "The port is 8123."}}})
	c.turn(task, done)
	c.compact("the lexer")
	equal(t, "trigger", c.await("compaction").GetCompaction().GetTrigger(), transcriptv1.Trigger_TRIGGER_MANUAL)
	c.turn("thanks", done)

	summaries := w.model.Requests("summary")
	equal(t, "summaries", len(summaries), 1)
	contains(t, summaries[0].Last().Text, "the lexer", "keep the ticket numbers")
	contains(t, string(w.lastStep().Body), task, "The port is 8123.", "Indent with tabs.", "summary-1.")
	equal(t, "the summary streamed", len(c.all("summary_text")) > 0, true)
}

func TestServersThatMisleadAboutTheWindow(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		server    llmtest.Options
		assumed   int32
		overflows int
	}{
		"no usage":   {llmtest.Options{Window: 16000, NoUsage: true}, 0, 0},
		"refuses":    {llmtest.Options{Window: 16000, HideWindow: true}, 64000, 1},
		"truncates":  {llmtest.Options{Window: 16384, HideWindow: true, Truncate: true}, 64000, -1},
		"has a slot": {llmtest.Options{Window: 16000, Slots: 1}, 0, 0},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, test.server, working(60, 800, summarizing()))
			w.options.Model.ContextWindow, w.options.MaxSteps = test.assumed, proto.Int32(35)
			c := w.open()
			c.turn(task, incomplete)
			c.leave()
			w.restart()
			again := w.open(c.id)
			again.resume().ends(done)
			if window := again.all("opened")[0].GetOpened().GetModel().GetContextWindow(); int(window) > test.server.Window {
				t.Errorf("the session resumed with a window of %d", window)
			}
			if test.overflows >= 0 {
				equal(t, "overflows", w.overflows(), test.overflows)
			}
			equal(t, "compacted", len(c.all("compaction")) > 0, true)
			equal(t, "warned", strings.Contains(c.notices(), "window is smaller"), test.assumed > 0)
		})
	}
}

func TestMovingToASmallerModelOnAnotherAPI(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{Window: 64000}, working(30, 1200, summarizing()))
	c := w.open()
	c.turn(task, done)
	small := llmtest.Serve(t, llmtest.Options{Window: 12000, Model: "small"}, working(0, 0, summarizing()))
	c.send(&request{Request: &orchestratorv1.SessionRequest_Configure{Configure: &orchestratorv1.Options{
		Model: &transcriptv1.Model{Name: "small", BaseUrl: small.URL, Api: transcriptv1.Api_API_ANTHROPIC, ContextWindow: 12000},
	}}})
	c.await("configured")
	c.turn("go on", done)
	equal(t, "strategy", c.all("compaction")[0].GetCompaction().GetStrategy(), transcriptv1.Strategy_STRATEGY_CHAINED)
	w.model = small
	equal(t, "overflows", w.overflows(), 0)
	equal(t, "the task is in view", w.lastStep().Contains(task), true)
}

func TestHugePromptIsStoredWholeAndCanBeRead(t *testing.T) {
	t.Parallel()
	prompt := "START " + filler(15000) + "the needle is 4417 " + filler(15000) + " END"
	w := newWorld(t, llmtest.Options{Window: 16000}, llmtest.InOrder(
		call("history_search", "query", `needle" OR (`), call("history_read", "message", 2, "offset", strings.Index(prompt, "the needle")), reply{Text: "ok"}))
	c := w.open()
	c.turn(prompt, done)
	contains(t, w.model.Requests("step")[0].Last().Text, "START", "END", "history_read")
	contains(t, c.results()[0], "message 2", "4417")
	contains(t, c.results()[1], "the needle is 4417", "read on with offset")
	equal(t, "stored whole", w.log(c.id)[1].GetMessage().GetFullText() == prompt, true)
	equal(t, "overflows", w.overflows(), 0)
}

// A session that is rebuilt from the store sends the bytes that one which never stopped would have sent.
func TestResumeSendsTheSameBytes(t *testing.T) {
	t.Parallel()
	var refuse atomic.Bool
	play := working(1000, 700, summarizing())
	w := newWorld(t, llmtest.Options{Window: 16000, Slots: 1}, func(sent llmtest.Request) reply {
		if sent.Purpose == "step" && refuse.Load() {
			return reply{Status: http.StatusUnauthorized, Error: "not now"}
		}
		return play(sent)
	})
	w.options.MaxSteps = proto.Int32(7)
	c := w.open()
	c.turn(task, incomplete)
	for range 6 {
		refuse.Store(true)
		c.resume().ends(failed)
		live := w.lastStep().Body
		c.leave()
		w.restart()
		c = w.open(c.id)
		c.resume().ends(failed)
		if rebuilt := w.lastStep().Body; !bytes.Equal(live, rebuilt) {
			t.Fatalf("the requests differ:\n%.2000s\n%.2000s", live, rebuilt)
		}
		refuse.Store(false)
		c.resume().ends(incomplete)
	}
	equal(t, "compacted", len(w.model.Requests("summary")) > 1, true)
}
