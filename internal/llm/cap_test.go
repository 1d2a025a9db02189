package llm

import (
	"fmt"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func TestTheCapIsModestUnlessTheUserChoosesOne(t *testing.T) {
	eachAPI(t, func(t *testing.T, api transcriptv1.Api) {
		for _, c := range []struct{ room, chosen, most, want int32 }{
			{900_000, 0, 128_000, 32_000}, {0, 0, 0, 32_000}, {900_000, 100_000, 0, 100_000},
			{900_000, 200_000, 128_000, 128_000}, {900_000, 500, 0, 500}, {3000, 100_000, 0, 3000},
		} {
			talk := newTalk(t, api, llmtest.Options{}, answer{Text: "Hi."})
			m := talk.server.Model(api)
			m.OutputCap, m.MaxOutputTokens, talk.request.MaxOutput = c.chosen, c.most, c.room
			talk.use(m)
			talk.step()
			equal(t, fmt.Sprintf("%+v", c), int32(talk.last().MaxOutput), c.want)
		}
	})
}

func TestAGatewayThatCountsHigherIsRefusedOnce(t *testing.T) {
	const window = 20_000
	refusals := 0
	c := scriptedTalk(t, apiChat, llmtest.Options{Window: window}, func(r llmtest.Request) answer {
		if input := r.Tokens * 112 / 100; input+r.MaxOutput > window {
			refusals++
			return answer{Status: 400, Error: fmt.Sprintf("This endpoint's maximum context length is %d tokens. However, you requested about %d tokens "+
				"(%d of text input, 70 of tool input, %d in the output).", window, input+r.MaxOutput, input-70, r.MaxOutput)}
		}
		return answer{Calls: runLs}
	})
	for size := int32(1000); size <= 16_000; size += 1000 {
		c.add(user(words(980)))
		c.request.MaxOutput = transcript.OutputRoom(window, size)
		wantWarnings(t, c.step())
		if room := window - c.last().Tokens*112/100; c.last().MaxOutput < room-window/25 {
			t.Errorf("at %d tokens the cap is %d, with room for %d", size, c.last().MaxOutput, room)
		}
	}
	equal(t, "refusals", refusals, 1)

	c.add(user(words(1500)))
	equal(t, "with no room for a reply", c.fail().Kind, Overflow)
}

func TestASmallerWindowIsLeftForTheCallerToLearn(t *testing.T) {
	c := newTalk(t, apiChat, llmtest.Options{Window: 128_000},
		answer{Status: 400, Error: "maximum context length is 64000 tokens. However, you requested 82000 tokens (50000 in the messages, 32000 in the completion)"})
	failure := c.fail()
	equal(t, "failure", []int{int(failure.Window), int(failure.Sent), len(c.server.Requests())}, []int{64_000, 50_000, 1})
}

func TestTheCapIsLoweredWhenAServerSaysSo(t *testing.T) {
	const input = 2000
	for name, c := range map[string]struct {
		most, status int
		words        func(asked int) string
		warning      string
	}{
		"balance": {9000, 402, func(asked int) string {
			return fmt.Sprintf("This request requires more credits, or fewer max_tokens. You requested up to %d tokens, but can only afford 9000.", asked)
		}, "balance"},
		"Groq": {8000 - input, 413, func(asked int) string {
			return fmt.Sprintf("Request too large for model on tokens per minute (TPM): Limit 8000, Requested %d, please reduce your message size", input+asked)
		}, "rate limit"},
		"Cerebras": {10_000, 429, func(int) string { return "Tokens per minute limit exceeded - too many tokens processed." }, "rate limit"},
		"vLLM": {20_000, 400, func(asked int) string {
			return fmt.Sprintf("This model's maximum context length is 22000 tokens. However, you requested %d output tokens and your prompt contains at least 9 input tokens", asked)
		}, ""},
		"no figures": {10_000, 400, func(int) string { return "Please reduce the length of the messages or completion." }, ""},
	} {
		t.Run(name, func(t *testing.T) {
			talk := scriptedTalk(t, apiChat, llmtest.Options{}, func(r llmtest.Request) answer {
				if r.MaxOutput > c.most {
					return answer{Status: c.status, Error: c.words(r.MaxOutput)}
				}
				return answer{Calls: runLs}
			})
			talk.add(user(words(input - 50)))
			if reply := talk.step(); c.warning != "" {
				wantWarnings(t, reply, c.warning)
			}
			before := len(talk.server.Requests())
			wantWarnings(t, talk.step())
			equal(t, "requests for the next step", len(talk.server.Requests())-before, 1)
			if got := talk.last().MaxOutput; got < c.most/2 {
				t.Errorf("the cap is %d, where the server takes %d", got, c.most)
			}
		})
	}
}

func TestALoweredCapRisesOnceItCutsAReply(t *testing.T) {
	c := newTalk(t, apiChat, llmtest.Options{}, answer{Status: 402, Error: "You can only afford 4000."}, answer{Text: "And", Length: true}, answer{Text: "so."})
	c.step()
	c.add(user("Go on."))
	c.step()
	requests := c.server.Requests()
	equal(t, "caps", []int{requests[1].MaxOutput, requests[2].MaxOutput}, []int{3000, 32_000})
	equal(t, "a balance that pays for no reply", newTalk(t, apiChat, llmtest.Options{}, answer{Status: 402, Error: "You can only afford 222."}).fail().Lasting, true)
}

func TestACutReplyTellsWhetherTheWindowCutIt(t *testing.T) {
	for _, c := range []struct {
		room    int32
		written int
		want    bool
	}{{room: 50, written: 50, want: true}, {room: 900, written: 100}, {room: 900, written: 20, want: true}} {
		talk := newTalk(t, apiChat, llmtest.Options{}, answer{Text: words(c.written), Length: true})
		m := talk.server.Model(apiChat)
		m.OutputCap, talk.request.MaxOutput = 100, c.room
		talk.use(m)
		equal(t, fmt.Sprintf("%+v", c), talk.step().CutByWindow, c.want)
	}
}

func TestTheThinkingBudgetStaysWhileTheWindowFills(t *testing.T) {
	const window = 32_768
	c := newTalk(t, apiAnthropic, llmtest.Options{Model: "claude-haiku-4-5", Window: window}, answer{Reasoning: "Hm.", Calls: runLs})
	m := c.server.Model(apiAnthropic)
	m.ReasoningEffort = "high"
	c.use(m)
	c.step()
	for size := int32(2000); size < window*8/10; size += 4000 {
		before := c.last().Tokens
		c.request.MaxOutput = transcript.OutputRoom(window, size)
		c.step()
		equal(t, "budget and cached", []int{int(gjson.GetBytes(c.last().Body, "thinking.budget_tokens").Int()), c.last().Cached}, []int{3276, before})
	}
	// The server refuses a budget that is not below the cap.
	for _, c.request.MaxOutput = range []int32{3276, 1025, 1024} {
		c.step()
	}
}
