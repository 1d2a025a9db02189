package llm

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func TestReplyIsStreamedStoredAndSentBack(t *testing.T) {
	eachAPI(t, func(t *testing.T, api transcriptv1.Api) {
		c := newTalk(t, api, llmtest.Options{}, answer{Reasoning: "Let me see…", Text: "Looking 世界", Calls: slices.Concat(runLs, runLs)}, answer{Text: "Done."})
		m := c.server.Model(api)
		m.ReasoningEffort, m.MaxOutputTokens = "high", 900
		c.use(m)
		c.request.MaxOutput = 5000
		var streamed Delta
		reply, err := c.client.Stream(t.Context(), c.request, func(d Delta) { streamed = Delta{streamed.Text + d.Text, streamed.Reasoning + d.Reasoning} })
		if err != nil {
			t.Fatal(err)
		}
		calls := reply.Message.GetToolCalls()
		equal(t, "deltas", streamed, Delta{"Looking 世界", "Let me see…"})
		equal(t, "author", []any{reply.Message.GetModel(), reply.Message.GetApi(), len(calls)}, []any{llmtest.ModelName, api, 2})

		c.add(reply.Message, result(calls[0].GetId(), "a"), result(calls[1].GetId(), ""))
		equal(t, "finish", c.step().Finish, FinishDone)
		sent := c.last()
		equal(t, "request", []any{sent.Purpose, sent.System, sent.Tools, sent.MaxOutput, sent.Effort}, []any{"step", "Be brief.", []string{"bash"}, 900, "high"})
		equal(t, "reply", []string{sent.Messages[1].Reasoning, sent.Messages[1].Text, sent.Messages[1].Calls[1].Arguments},
			[]string{"Let me see…", "Looking 世界", `{"command":"ls"}`})
		equal(t, "empty result", sent.Last().Text, noOutput)
		if !strings.Contains(string(sent.Body), bash.GetParameters()) {
			t.Errorf("the schema was not sent as it was written: %s", sent.Body)
		}
	})
}

func TestUsageIsCountedAndPriced(t *testing.T) {
	eachAPI(t, func(t *testing.T, api transcriptv1.Api) {
		c := newTalk(t, api, llmtest.Options{Prices: &transcriptv1.Prices{Input: 4, CachedInput: 1, CacheWrite: 5, Output: 20}}, answer{Calls: runLs})
		first := c.step().Message.GetUsage()
		usage := c.step().Message.GetUsage()
		equal(t, "input and cached", []int32{usage.GetInputTokens(), usage.GetCachedTokens()}, []int32{int32(c.last().Tokens), first.GetInputTokens()})
		fresh, freshPrice := usage.GetInputTokens()-usage.GetCachedTokens(), int32(4)
		if api == apiAnthropic {
			equal(t, "written", usage.GetCacheWriteTokens(), fresh)
			freshPrice = 5
		}
		want := float64(fresh*freshPrice+usage.GetCachedTokens()+20*usage.GetOutputTokens()) / 1e6
		if usage.GetOutputTokens() == 0 || math.Abs(usage.GetCostUsd()-want) > 1e-12 {
			t.Errorf("usage is %v, want a cost of %v", usage, want)
		}

		uncounted := newTalk(t, api, llmtest.Options{NoUsage: true, Prices: &transcriptv1.Prices{Input: 1}}, answer{Text: "Hi."})
		equal(t, "usage without a count", uncounted.step().Message.GetUsage(), &transcriptv1.Usage{})
		if newTalk(t, api, llmtest.Options{}, answer{Text: "Hi."}).step().Message.GetUsage().CostUsd != nil {
			t.Error("a model without prices has a cost")
		}
	})
}

func TestStepsAndSummariesHitTheCache(t *testing.T) {
	eachAPI(t, func(t *testing.T, api transcriptv1.Api) {
		// Each step adds more blocks than Anthropic looks back over.
		c := newTalk(t, api, llmtest.Options{}, answer{Reasoning: "Hm.", Calls: slices.Repeat(runLs, 16)})
		var requests []Request
		for range 5 {
			requests = append(requests, c.request)
			c.step()
		}
		steps := c.server.Requests()
		for i, summary := range requests {
			if i > 0 {
				equal(t, "cached in a step", steps[i].Cached, steps[i-1].Tokens)
			}
			summary.Purpose, summary.Messages = PurposeSummary, append(slices.Clip(summary.Messages), user("Summarize."))
			c.use(c.server.Model(api))
			reply, err := c.client.Stream(t.Context(), summary, nil)
			if err != nil {
				t.Fatal(err)
			}
			usage := reply.Message.GetUsage()
			equal(t, "cached and written in a summary", []int32{usage.GetCachedTokens(), usage.GetCacheWriteTokens()}, []int32{int32(steps[i].Tokens), 0})
		}
	})
}

func TestRefusedReasoningIsLeftOut(t *testing.T) {
	for _, api := range []transcriptv1.Api{apiResponses, apiAnthropic} {
		c := newTalk(t, api, llmtest.Options{AllowMalformed: true}, answer{Reasoning: "Hm.", Calls: runLs})
		c.step().Message.Reasoning[0].ProviderData = `{"id":"rs_1","signature":"of another account"}`
		if api == apiResponses {
			c.request.Messages[1].Reasoning[0].ProviderData = `{"id":"rs_1","encrypted":"of another account"}`
		}
		c.step()
		c.step()
		equal(t, "requests, of which one is refused", len(c.server.Requests()), 4)
	}
}

func TestCutOffAndBrokenCalls(t *testing.T) {
	eachAPI(t, func(t *testing.T, api transcriptv1.Api) {
		c := newTalk(t, api, llmtest.Options{},
			answer{Length: true, Calls: []llmtest.Call{runLs[0], {Name: "write_file", Arguments: `{"path":"a`}}},
			answer{Length: true, Reasoning: "Hm.", Calls: []llmtest.Call{{Name: "write_file", Arguments: `{`}}},
			answer{Calls: []llmtest.Call{{ID: "same", Name: "bash", Arguments: `{"a":`}, {ID: "same", Name: "bash"}}})
		reply := c.step()
		equal(t, "cut", []any{reply.Finish, reply.CutOffCall, len(reply.Message.GetToolCalls())}, []any{FinishLength, "write_file", 1})
		equal(t, "calls", len(c.step().Message.GetToolCalls()), 0)
		c.add(user("Try again in smaller pieces."))
		reply = c.step()
		equal(t, "broken", reply.BrokenArguments, map[string]string{"same": `{"a":`})
		// The server refuses IDs that repeat and arguments that are no object.
		c.step()
		c.step()
	})
}

func TestImagesAreSent(t *testing.T) {
	eachAPI(t, func(t *testing.T, api transcriptv1.Api) {
		c := newTalk(t, api, llmtest.Options{}, answer{Calls: slices.Concat(runLs, runLs)})
		images := []*transcriptv1.Image{{Name: "a.png", MediaType: "image/png", Data: []byte("PNG")}}
		c.request.Messages[0].Images = images
		c.step()
		c.request.Messages[2].Images = images
		c.step()
		total := 0
		for _, m := range c.last().Messages {
			total += m.Images
		}
		equal(t, "images", []int{total, strings.Count(string(c.last().Body), "UE5H")}, []int{2, 2})
	})
}

func TestFaults(t *testing.T) {
	eachAPI(t, func(t *testing.T, api transcriptv1.Api) {
		for name, fault := range map[string]answer{"cut": {Text: "Nex", Cut: true}, "500": {Status: 500}, "no end": {Events: []string{"{}"}}, "junk": {Events: []string{"{"}}} {
			equal(t, name, newTalk(t, api, llmtest.Options{}, fault).fail().Kind, Transient)
		}
		for _, silence := range []answer{{Text: "Nex", Hang: true}, {Wait: make(chan struct{})}} {
			c := newTalk(t, api, llmtest.Options{}, silence)
			c.request.IdleTimeout = 50 * time.Millisecond
			if failure := c.fail(); failure.Kind != Transient || !strings.Contains(failure.Message, "silent") {
				t.Errorf("silence gave %+v", failure)
			}
		}
		equal(t, "pause", newTalk(t, api, llmtest.Options{}, answer{Status: 429, RetryAfter: 7 * time.Second}).fail().RetryAfter, 7*time.Second)

		failure := newTalk(t, api, llmtest.Options{Window: 10}, answer{}).fail()
		equal(t, "overflow", []any{failure.Kind, failure.Window == 10}, []any{Overflow, api != apiResponses})
		equal(t, "no room for a reply", newTalk(t, api, llmtest.Options{}, answer{Length: true}).fail().Kind, Overflow)

		c := newTalk(t, api, llmtest.Options{}, answer{Text: "Nex", Hang: true})
		ctx, cancel := context.WithCancel(t.Context())
		if _, err := c.client.Stream(ctx, c.request, func(Delta) { cancel() }); !errors.Is(err, context.Canceled) {
			t.Errorf("a cancelled request gave %v", err)
		}
	})
}

// The server fails the test for any request that breaks a rule of its API.
func TestAnyConversationCanChangeModelAndBeCompacted(t *testing.T) {
	ids := []string{"", "", "same", "functions.bash:0", strings.Repeat("long", 20)}
	var next answer
	server := llmtest.Serve(t, llmtest.Options{}, func(llmtest.Request) answer { return next })
	seeded := rapid.Custom(func(r *rapid.T) int {
		c := &talk{t: t, server: server, request: Request{Purpose: PurposeStep, Tools: []*transcriptv1.Tool{bash}}}
		c.use(server.Model(rapid.SampledFrom(llmtest.APIs).Draw(r, "api")))
		c.add(user("Start."))
		for range 12 {
			switch rapid.IntRange(0, 5).Draw(r, "event") {
			case 0:
				m := server.Model(rapid.SampledFrom(llmtest.APIs).Draw(r, "api"))
				m.Name = rapid.SampledFrom([]string{"one", "devstral", llmtest.BindingModel, "claude-sonnet-5"}).Draw(r, "name")
				c.use(m)
				c.rebase()
			case 1:
				at := rapid.IntRange(0, len(c.request.Messages)).Draw(r, "cut")
				for at < len(c.request.Messages) && c.request.Messages[at].GetRole() == transcriptv1.Role_ROLE_TOOL {
					at++
				}
				c.request.Messages = append([]*message{user("Checkpoint.")}, c.request.Messages[at:]...)
				c.rebase()
			}
			next = answer{Text: rapid.SampledFrom([]string{"", "\n", "Text."}).Draw(r, "text"), Reasoning: rapid.SampledFrom([]string{"", "Hm."}).Draw(r, "reasoning")}
			for range rapid.IntRange(0, 2).Draw(r, "calls") {
				next.Calls = append(next.Calls, llmtest.Call{ID: rapid.SampledFrom(ids).Draw(r, "id"), Name: "bash", Arguments: `{}`})
			}
			if c.step(); len(next.Calls) == 0 || rapid.Bool().Draw(r, "steer") {
				c.add(user("Go on."))
			}
		}
		return 0
	})
	for seed := range 60 {
		seeded.Example(seed)
	}
}
