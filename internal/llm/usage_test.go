package llm

import (
	"context"
	"errors"
	"math"
	"strings"
	"testing"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

var testPrices = &transcriptv1.Prices{Input: 2, CachedInput: 0.2, CacheWrite: 2.5, Output: 10}

func near(t *testing.T, what string, got, want, share float64) {
	t.Helper()
	if math.Abs(got-want) > share*want {
		t.Errorf("%s is %v, want %v within %v%%", what, got, want, 100*share)
	}
}

func TestARequestThatBreaksOffCanBeCharged(t *testing.T) {
	text := strings.Repeat("the cat ", 500)
	eachAPI(t, func(t *testing.T, api transcriptv1.Api) {
		for name, fault := range map[string]answer{"cut": {Text: text, Cut: true}, "cancelled": {Text: text, Hang: true}} {
			c := newTalk(t, api, llmtest.Options{Prices: testPrices}, answer{Calls: runLs}, answer{Calls: runLs}, fault)
			c.add(user(strings.Repeat(text, 10)))
			c.step()
			c.step()
			ctx, cancel := context.WithCancel(t.Context())
			streamed := 0
			reply, err := c.client.Stream(ctx, c.request, func(d Delta) {
				if streamed += len(d.Text); fault.Hang && streamed == len(text) {
					cancel()
				}
			})
			cancel()
			usage := reply.Message.GetUsage()
			equal(t, name, []any{err != nil, usage.GetEstimated(), reply.Message.GetText()}, []any{true, true, ""})
			near(t, name+" input", float64(usage.GetInputTokens()), float64(c.last().Tokens), 0.01)
			near(t, name+" cached", float64(usage.GetCachedTokens()), float64(c.last().Cached), 0.01)
			near(t, name+" cost", usage.GetCostUsd(), (10_000*0.2+1000*10)/1e6, 0.05)
		}
	})
}

func TestOnlyARequestThatWasTakenIsCharged(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	c := newTalk(t, apiChat, llmtest.Options{}, answer{Status: 500})
	refused, _ := c.client.Stream(ctx, c.request, nil)

	c.use(llmtest.Serve(t, llmtest.Options{}, func(llmtest.Request) answer {
		cancel()
		return answer{Wait: make(chan struct{})}
	}).Model(apiChat))
	waiting, err := c.client.Stream(ctx, c.request, nil)
	unsent, _ := c.client.Stream(ctx, c.request, nil)
	equal(t, "refused, cancelled before the first byte, never sent",
		[]bool{refused.Message != nil, waiting.Message.GetUsage().GetInputTokens() > 0, unsent.Message != nil, errors.Is(err, context.Canceled)},
		[]bool{false, true, false, true})
}

func TestTheProvidersOwnFigureIsTheCost(t *testing.T) {
	for reported, want := range map[string]float64{
		`"cost":0.5,"cost_details":{"upstream_inference_cost":0.5}`:                  0.5,
		`"cost":0.05,"is_byok":true,"cost_details":{"upstream_inference_cost":1}`:    1.05,
		`"cost":0.05,"is_byok":true,"cost_details":{"upstream_inference_cost":null}`: 2,
		`"cost":{"total_cost":1}`: 2,
	} {
		for api, event := range map[transcriptv1.Api]string{
			apiChat:      `{"choices":[{"finish_reason":"stop"}],"usage":{"prompt_tokens":1000000,` + reported + `}}`,
			apiResponses: `{"type":"response.completed","response":{"usage":{"input_tokens":1000000,` + reported + `}}}`,
			apiAnthropic: `{"type":"message_delta","delta":{"stop_reason":"end_turn"},"usage":{"input_tokens":1000000,` + reported + `}}`,
		} {
			reply := newTalk(t, api, llmtest.Options{Prices: testPrices}, answer{Events: []string{event}}).step()
			near(t, api.String()+" "+reported, reply.Message.GetUsage().GetCostUsd(), want, 1e-9)
		}
	}
}

func TestALongRequestIsPricedWhollyAtItsTier(t *testing.T) {
	prices := &transcriptv1.Prices{Input: 1, Output: 10, LongAbove: 200_000, Long: &transcriptv1.Prices{Input: 2, CachedInput: 1, Output: 15}}
	near(t, "at the limit", Cost(prices, &transcriptv1.Usage{InputTokens: 200_000, OutputTokens: 1000}), 0.21, 1e-9)
	near(t, "past it", Cost(prices, &transcriptv1.Usage{InputTokens: 300_000, CachedTokens: 100_000, OutputTokens: 1000}), 0.515, 1e-9)
	equal(t, "no prices", Cost(nil, &transcriptv1.Usage{InputTokens: 1}), 0)
}
