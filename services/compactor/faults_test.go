package compactor_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/longhaul/longhaul/internal/llm"
	"github.com/longhaul/longhaul/internal/llm/llmtest"
	pb "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// inForm is a summary under the headings that are asked for.
func inForm(done string) string {
	return "## Goal\nPort the parser to the new grammar, and keep its command line as it is.\n## Constraints\nLeave vendor/ alone, and use no network.\n" +
		"## Decisions\nThe lexer stays, because its tests pass and it is fast enough.\n## Done\n" + done +
		"\n## Current state\nTwo tests fail, both in the error messages.\n## Next steps\nMend those, then write the notes.\n## Errors to avoid\nThe generator needs -v."
}

// due is a session at its threshold, with a model that is asked without a connection.
func due(t *testing.T, model streamFunc) *session {
	s := newSession(t, directToStream(model), &pb.Model{Name: "m", ContextWindow: 16_000}, nil)
	s.prompt("Build it.")
	s.fill(s.budget.GetThreshold())
	return s
}

func (s *session) keepTrying() outcome {
	request := s.request(threshold)
	request.KeepTrying = true
	return s.ask(s.t.Context(), request)
}

func TestAnOverloadedSummaryIsTriedUntilItLands(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began, requests := time.Now(), 0
		s := due(t, func(context.Context, llm.Request, func(llm.Delta)) (llm.Reply, error) {
			if requests++; time.Since(began) < time.Hour {
				return llm.Reply{}, &llm.Error{Kind: llm.Transient, Message: "overloaded", RetryAfter: 90 * time.Second}
			}
			return says(inForm("It landed.")), nil
		})
		s.Compaction = &pb.Compaction{FailedSummaries: 20}
		got := s.keepTrying()
		if got.GetStrategy() != summary || len(got.GetFallbacks()) > 0 || len(got.charges) != 1 || len(got.retries) != requests-1 {
			t.Fatalf("got %v, %q, with %d charges and %d retries for %d requests", got.GetStrategy(), got.GetFallbacks(), len(got.charges), len(got.retries), requests)
		}
		if first := got.retries[0]; first.GetReason() != "overloaded" || first.GetWait().AsDuration() != 90*time.Second {
			t.Errorf("the first retry is %v", first)
		}
	})
}

func TestASummaryThatIsSlowToStartLands(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const silence = 2 * time.Hour
		s := due(t, func(ctx context.Context, request llm.Request, _ func(llm.Delta)) (llm.Reply, error) {
			if time.Sleep(silence); ctx.Err() != nil || request.IdleTimeout < silence {
				return llm.Reply{}, &llm.Error{Message: "given up"}
			}
			return says(inForm("It landed.")), nil
		})
		s.compact(threshold, summary)
	})
}

func TestRepliesThatBreakOffAreChargedAndBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := due(t, func(context.Context, llm.Request, func(llm.Delta)) (llm.Reply, error) {
			return llm.Reply{Message: &pb.Message{Usage: &pb.Usage{InputTokens: 9000, Estimated: true}}},
				&llm.Error{Kind: llm.Transient, Message: "cut", MayBeBilled: true}
		})
		if got := s.keepTrying(); len(got.charges) != 8 || !strings.Contains(got.skipped, "cut") {
			t.Errorf("while the context fits, got %v after %d charges", got.GetStrategy(), len(got.charges))
		}
		s.fill(s.budget.GetLimit() + 1)
		if got := s.keepTrying(); got.GetStrategy() != prune || got.GetTotals().GetEstimatedRequests() != 8 {
			t.Errorf("once it does not, got %v, and in all %v", got.GetStrategy(), got.GetTotals())
		}
	})
}

func TestEndlessThinkingIsCutAndCostsLessEachTime(t *testing.T) {
	thought := 0
	s := due(t, func(ctx context.Context, _ llm.Request, onDelta func(llm.Delta)) (llm.Reply, error) {
		for ; ctx.Err() == nil && thought < 100_000; thought++ {
			onDelta(llm.Delta{Reasoning: prose(50)})
		}
		return llm.Reply{Message: &pb.Message{Usage: &pb.Usage{Estimated: true}}}, ctx.Err()
	})
	s.resize(128_000)
	before := 100_000
	for range 3 {
		thought = 0
		s.fill(s.budget.GetThreshold())
		got := s.compact(threshold, prune)
		mentions(t, strings.Join(got.GetFallbacks(), "\n"), "thought for too long")
		if thought >= before || len(got.charges) != 2 {
			t.Fatalf("it thought %d pieces after %d, and %d requests were charged", thought, before, len(got.charges))
		}
		before = thought
	}
}

func TestAModelThatThinksUpItsRoomIsAskedToThinkLess(t *testing.T) {
	model := llmtest.Serve(t, llmtest.Options{Window: 16_000}, func(r llmtest.Request) llmtest.Reply {
		if r.Effort == "" {
			return llmtest.Reply{Reasoning: "Let me think.", Length: true}
		}
		return summaryOf("a summary")
	})
	s := newSession(t, ours, model.Model(pb.Api_API_CHAT), nil)
	s.prompt("Build it.")
	s.fill(s.budget.GetThreshold())
	s.compact(threshold, chained)
}

func TestWhatIsNoSummaryNeverReplacesTheOneBefore(t *testing.T) {
	plan := "\n- The loader opens the file and checks its header.\n- The index is built from the offsets.\n- Each record is then decoded, lazily.\n" +
		"- Errors carry the line and the column.\n- A cache holds the last hundred records.\n- The writer goes through a temporary file.\n- Tests cover both byte orders."
	for name, c := range map[string]struct {
		reply    llmtest.Reply
		reason   string
		requests int
	}{
		"OK":              {llmtest.Reply{Text: "OK."}, "too little", 3},
		"nothing":         {llmtest.Reply{Text: " \n"}, "empty", 3},
		"a call":          {callsBash, "called a tool", 3},
		"a call as text":  {llmtest.Reply{Text: "The plan:" + plan + "\n<tool_call>{\"name\": \"bash\", \"arguments\": {}}</tool_call>"}, "written as text", 3},
		"the next step":   {llmtest.Reply{Text: "Good. Now I'll write the loader." + plan}, "went on with the task", 3},
		"a narrated step": {llmtest.Reply{Text: "That file was fine, so the loader comes next." + plan}, "nor the content", 3},
		"code":            {llmtest.Reply{Text: "Hier ist der Lader:\n```go\n" + plan + plan + "\n```"}, "too little", 3},
		"a final answer":  {llmtest.Reply{Text: "## Changes\nThe parser is ported, and its tests pass."}, "much less", 3},
		"a loop":          {llmtest.Reply{Text: strings.Repeat("The file was read. ", 60)}, "too little", 3},
		"a later loop":    {llmtest.Reply{Text: inForm("")[:strings.Index(inForm(""), "## Current")] + prose(300)}, "repeated itself", 3},
		"bare headings":   {llmtest.Reply{Text: "## Goal\n## Constraints\n## Decisions\n## Done\n## Current state\n## Next steps\n## Errors to avoid" + plan}, "nothing under", 3},
		"cut off":         {llmtest.Reply{Text: inForm("Half."), Length: true}, "cut off", 1},
		"too long":        {llmtest.Reply{Text: inForm(prose(9000))}, "far past", 1},
		"a server fault":  {llmtest.Reply{Status: 500, Error: "on fire"}, "on fire", 3},
		"a long pause":    {llmtest.Reply{Status: 429, Error: "slow down", RetryAfter: time.Minute}, "slow down", 1},
		"a refusal":       {refusal, "no credit", 1},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			earlier := inForm("THE EARLIER SUMMARY")
			s, model := start(t, 16_000, nil, llmtest.Reply{Text: earlier}, c.reply)
			s.prompt("Build it.")
			s.fill(s.budget.GetThreshold())
			s.compact(threshold, summary)
			s.fill(s.budget.GetThreshold())
			got := s.compact(threshold, prune)
			mentions(t, strings.Join(got.GetFallbacks(), "\n"), c.reason)
			s.shows(earlier)
			if asked := len(model.Requests()) - 1; asked != c.requests || got.GetFailedSummaries() != 1 {
				t.Errorf("%d requests, %d failed summaries", asked, got.GetFailedSummaries())
			}
		})
	}
}

func TestSummariesInOtherFormsAreTaken(t *testing.T) {
	const body = "The user wants the parser ported to the new grammar, with its command line unchanged and vendor/ left alone. The lexer stays, since it is fast " +
		"enough. The grammar and the tree builder are ported. Two tests still fail, both in the error messages; they come next, and then the notes. The generator needs -v."
	for name, text := range map[string]string{
		"short":            "## Goal\nPort it.\n## Done\nAll.\n## Current state\nGreen.\n## Next steps\nNone.",
		"bold":             "Sure.\n**Goal:** Port it.\n**Done**: All.\n3. Current State: Green.\n### Next Steps\r\nNone.",
		"prose":            body,
		"with an opening":  "Let me summarize.\n" + body,
		"another language": "## 目标\n把解析器移植到新语法，命令行保持不变，不要改动 vendor 目录。\n## 已完成\n词法分析器保留，因为它足够快；语法和语法树构建器已经移植。\n## 下一步\n还有两个测试失败，都与错误消息有关；先修复它们，再写说明。生成器需要加上 -v 参数。",
		"about calls":      inForm("The server leaves <tool_call>bash{ unparsed."),
		"a repeated list":  "## Progress\n" + body + "\n" + strings.Repeat("- One more file was read, and needs no change.\n", 20),
	} {
		t.Run(name, func(t *testing.T) {
			s, _ := start(t, 16_000, nil, llmtest.Reply{Text: inForm("Little.")}, llmtest.Reply{Text: text})
			s.prompt("Build it.")
			s.age()
			s.shows(strings.TrimSpace(text))
		})
	}
}

func TestASummaryIsAskedForAgain(t *testing.T) {
	for _, first := range []llmtest.Reply{callsBash, {Text: "OK."}, {Status: 500}, {Text: "NOT A SUMMARY", Cut: true}} {
		s, model := start(t, 16_000, nil, first, summaryOf("the second try"))
		s.prompt("Build it.")
		s.fill(s.budget.GetThreshold())
		got := s.compact(threshold, summary)
		if want := summaryOf("the second try").Text; got.GetCheckpoint().GetSummary() != want || got.streamed != want || len(model.Requests()[1].Tools) == 0 {
			t.Errorf("got %q, and streamed %q", got.GetCheckpoint().GetSummary(), got.streamed)
		}
		if billed := 2 - first.Status/500; len(got.charges) != billed {
			t.Errorf("after %+v there are %d charges, want %d", first, len(got.charges), billed)
		}
	}
}

func TestSummariesLandOnAServerWithOneSlot(t *testing.T) {
	var written atomic.Int32
	model := llmtest.Serve(t, llmtest.Options{Window: 8000, Slots: 1}, thinkingAgent(func(r llmtest.Request) llmtest.Reply {
		text := inForm(fmt.Sprint("Round ", written.Add(1), ". ", prose(400)))
		return llmtest.Reply{Text: text, Length: r.MaxOutput < len(text)/4}
	}))
	s := newSession(t, ours, model.Model(pb.Api_API_CHAT), nil)
	s.prompt("Build it.")
	for round := range 4 {
		// Such a server is asked in the foreground, when the window is at its fullest.
		for s.size() < s.budget.GetThreshold() {
			s.step(prose(400))
		}
		s.compact(threshold, summary)
		if asked := model.Requests("summary")[round]; asked.Tokens-asked.Cached > 400 {
			t.Errorf("round %d: %d of %d tokens were cached", round, asked.Cached, asked.Tokens)
		}
	}
}
