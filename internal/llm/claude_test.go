package llm

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func eachClaudeAPI(t *testing.T, test func(*testing.T, transcriptv1.Api)) {
	for _, api := range []transcriptv1.Api{apiChat, apiAnthropic} {
		t.Run(api.String(), func(t *testing.T) { test(t, api) })
	}
}

// summarize asks a new client, as the compactor does, for a summary of what a step was sent.
func (c *talk) summarize(api transcriptv1.Api, step Request) *transcriptv1.Usage {
	c.t.Helper()
	step.Purpose, step.Messages = PurposeSummary, append(slices.Clip(step.Messages), user("Summarize."))
	other := &talk{t: c.t, request: step}
	other.use(c.server.Model(api))
	return other.step().Message.GetUsage()
}

func TestClaudeIsKnownByItsName(t *testing.T) {
	for name, want := range map[string]string{
		"claude-sonnet-5-5": "binds", "anthropic/claude-fable-5.1": "binds", "sonnet": "binds", "bedrock-claude-opus-6": "binds",
		"claude-opus-5": "adaptive", "us.anthropic.claude-sonnet-4-6-v1:0": "adaptive", "claude-sonnet-5-20260601": "adaptive",
		"claude-sonnet-4-20250514": "budget", "claude-3-7-sonnet-latest": "budget", "claude-haiku-4-5@20251001": "budget",
		"gpt-6-sol": "", "someone/Qwen3.5-27B-Claude-4.6-Opus-Distilled": "", "claude-team/llama": "", "octopus": "",
	} {
		got := ""
		switch {
		case claudeBefore(name, 4, 6):
			got = "budget"
		case claudeBefore(name, 5, 1):
			got = "adaptive"
		case isClaude(name):
			got = "binds"
		}
		equal(t, name, got, want)
	}
}

func TestClaudeIsCachedThroughAnyGateway(t *testing.T) {
	// Each step adds more blocks than the cache looks back over.
	c := newTalk(t, apiChat, llmtest.Options{Model: "bedrock/claude-opus-5"}, answer{Calls: slices.Repeat(runLs, 16)})
	c.add(user(words(largeRequest)))
	wantWarnings(t, c.step())
	for i := range 3 {
		before := c.last().Tokens
		if i == 1 {
			c.request.Messages[len(c.request.Messages)-1].Images = []*transcriptv1.Image{picture(t, "a.png", 4, 4)}
		}
		step := c.request
		wantWarnings(t, c.step())
		sent := c.last()
		equal(t, "cached and written", []int{sent.Cached, sent.Written}, []int{before, sent.Tokens - before})
		if i == 2 {
			usage := c.summarize(apiChat, step)
			equal(t, "in a summary", []int32{usage.GetCachedTokens(), usage.GetCacheWriteTokens()}, []int32{int32(sent.Tokens), 0})
		}
	}
}

func TestAServerThatRefusesCacheMarksGetsNone(t *testing.T) {
	eachClaudeAPI(t, func(t *testing.T, api transcriptv1.Api) {
		c := scriptedTalk(t, api, llmtest.Options{Model: "claude-opus-5"}, func(r llmtest.Request) answer {
			if strings.Contains(string(r.Body), "cache_control") {
				return answer{Status: 400, Error: "Unknown parameter: 'cache_control'"}
			}
			return answer{Calls: runLs}
		})
		c.step()
		c.step()
		equal(t, "requests", len(c.server.Requests()), 3)
	})
}

func TestALargeClaudeRequestWithoutCachingIsWarnedOfOnce(t *testing.T) {
	eachClaudeAPI(t, func(t *testing.T, api transcriptv1.Api) {
		c := newTalk(t, api, llmtest.Options{Model: "claude-opus-5", DropsCacheMarks: true}, answer{Calls: runLs})
		wantWarnings(t, c.step())
		c.add(user(words(largeRequest)))
		wantWarnings(t, c.step(), "no prompt caching for claude-opus-5")
		wantWarnings(t, c.step())
	})
	other := newTalk(t, apiChat, llmtest.Options{}, answer{Calls: runLs})
	other.add(user(words(largeRequest)))
	wantWarnings(t, other.step())
}

// With -v, this prints the bills that the documentation gives.
func TestTheCacheOutlivesASlowCommand(t *testing.T) {
	const steps, tokensAStep = 50, 2000
	prices := &transcriptv1.Prices{Input: 2, CachedInput: 0.1, CacheWrite: 2.5, Output: 10}
	bill := func(t *testing.T, api transcriptv1.Api, short bool, slowCommands int) (total float64) {
		c := newTalk(t, api, llmtest.Options{Model: "claude-sonnet-5", Prices: prices, NoLongCache: short, AllowMalformed: short}, answer{Calls: runLs})
		// A test's own count is quick only for a text that it has seen.
		output := words(tokensAStep)
		for step := 1; step <= steps; step++ {
			c.add(user(output))
			usage, sent := c.step().Message.GetUsage(), c.last()
			owed := 0.1*float64(sent.Cached) + 2.5*float64(sent.Written-sent.WrittenForHour) + 4*float64(sent.WrittenForHour) + 10*float64(usage.GetOutputTokens())
			near(t, "a step's cost", usage.GetCostUsd(), owed/1e6, 1e-9)
			total += usage.GetCostUsd()
			c.server.Advance(20 * time.Second)
			if slowCommands > 0 && step < steps && step%(steps/(slowCommands+1)+1) == 0 {
				c.server.Advance(20 * time.Minute)
			}
		}
		return total
	}
	eachClaudeAPI(t, func(t *testing.T, api transcriptv1.Api) {
		t.Parallel()
		counts := []int{0, 4}
		if testing.Verbose() {
			counts = []int{0, 1, 2, 4, 9}
		}
		hour := bill(t, api, false, 0)
		near(t, "the bill with slow commands", bill(t, api, false, 9), hour, 1e-9)
		for _, slow := range counts {
			minutes := bill(t, api, true, slow)
			t.Logf("%d slow commands: $%.2f with the cache for five minutes, $%.2f for an hour", slow, minutes, hour)
			equal(t, fmt.Sprint("the hour is cheaper with ", slow), hour < minutes, slow > 1)
		}
	})
}

func TestOnlyWhatWillBeExtendedIsCachedForAnHour(t *testing.T) {
	c := newTalk(t, apiAnthropic, llmtest.Options{}, answer{Text: "Hi."})
	c.summarize(apiAnthropic, c.request)
	equal(t, "a summary that misses", []bool{c.last().Written > 0, c.last().WrittenForHour > 0}, []bool{true, false})
}

func TestReasoningAfterACompactionInAToolRound(t *testing.T) {
	for name, wantKept := range map[string]string{llmtest.BindingModel: "", "claude-sonnet-5": "Hm."} {
		eachClaudeAPI(t, func(t *testing.T, api transcriptv1.Api) {
			// The server fails the test if it has to refuse a signature, or misses one.
			c := newTalk(t, api, llmtest.Options{Model: name}, answer{Reasoning: "Hm.", Text: "Next.", Calls: runLs})
			for range 3 {
				c.step()
			}
			c.request.Messages = append([]*message{user("Checkpoint.")}, c.request.Messages[3:]...)
			c.rebase()
			first := c.request
			c.step()
			after := c.last()
			for _, kept := range []llmtest.Message{after.Messages[1], after.Messages[3]} {
				equal(t, name+": a kept reply", []any{kept.Role, len(kept.Calls), kept.Reasoning}, []any{"assistant", 1, wantKept})
			}
			c.step()
			sent := c.last()
			equal(t, "cached", sent.Cached, after.Tokens)
			equal(t, "new reasoning", sent.Messages[len(sent.Messages)-2].Reasoning, "Hm.")
			equal(t, "cached in a summary", int(c.summarize(api, first).GetCachedTokens()), after.Tokens)
		})
	}
}

func TestAnAliasThatBindsItsReasoningKeepsItsSummariesCached(t *testing.T) {
	const alias = "team2-" + llmtest.BindingModel
	c := newTalk(t, apiAnthropic, llmtest.Options{Model: alias, AllowMalformed: true}, answer{Reasoning: "Hm.", Calls: runLs})
	c.step()
	c.request.Messages = append([]*message{user("Checkpoint.")}, c.request.Messages[1:]...)
	c.rebase()
	c.step()
	step := c.request
	c.step()
	sent := c.last()
	equal(t, "requests, of which one is refused", len(c.server.Requests()), 4)
	equal(t, "cached in a summary", int(c.summarize(apiAnthropic, step).GetCachedTokens()), sent.Tokens)
}
