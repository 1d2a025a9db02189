package llm

import (
	"cmp"
	"encoding/json"
	"math"
	"slices"

	"github.com/tidwall/gjson"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	// These stand in where no tokenizer has measured the input.
	bytesPerToken  = 4
	tokensPerImage = 1500
	// hourWriteFactor is what Anthropic charges for a cache entry that lasts an hour, relative to plain input.
	hourWriteFactor = 2
)

// Cost is the price of one request, in US dollars. It is 0 if prices is nil.
func Cost(prices *transcriptv1.Prices, usage *transcriptv1.Usage) float64 {
	prices = tier(prices, usage.GetInputTokens())
	plain := usage.GetInputTokens() - usage.GetCachedTokens() - usage.GetCacheWriteTokens()
	return (float64(plain)*prices.GetInput() +
		float64(usage.GetCachedTokens())*prices.GetCachedInput() +
		float64(usage.GetCacheWriteTokens())*prices.GetCacheWrite() +
		float64(usage.GetOutputTokens())*prices.GetOutput()) / 1e6
}

// tier gives the prices that apply to a request of a size.
func tier(prices *transcriptv1.Prices, input int32) *transcriptv1.Prices {
	for prices.GetLong() != nil && input > prices.GetLongAbove() {
		prices = prices.GetLong()
	}
	return prices
}

// counts are what a provider has reported of one request.
type counts struct {
	input, cached, written, output, reasoning int32
	// forHour is set if the cache was asked to last an hour, at a higher price.
	// That applies to all that was written, except the part that the provider says is for minutes.
	forHour           bool
	writtenForMinutes int32
	// cost is the provider's own figure in dollars; 0 if it gave none.
	cost float64
}

// reportedCost is the part of a usage in which OpenRouter, and others like it, give the bill.
type reportedCost struct {
	// Cost is a number of dollars. Some servers have an object under this name.
	Cost    json.RawMessage `json:"cost"`
	OwnKey  bool            `json:"is_byok"`
	Details struct {
		Upstream json.RawMessage `json:"upstream_inference_cost"`
	} `json:"cost_details"`
}

// dollars is 0 if no cost is reported. With the user's own key, Cost is only the gateway's fee.
func (r reportedCost) dollars() float64 {
	fee, upstream := gjson.ParseBytes(r.Cost).Float(), gjson.ParseBytes(r.Details.Upstream).Float()
	if r.OwnKey && upstream == 0 {
		return 0
	}
	if r.OwnKey {
		fee += upstream
	}
	if math.IsInf(fee, 0) {
		return 0
	}
	return fee
}

// priced makes the counts consistent, and adds their cost where that is known.
func (c counts) priced(prices *transcriptv1.Prices) *transcriptv1.Usage {
	usage := &transcriptv1.Usage{InputTokens: max(c.input, 0), OutputTokens: max(c.output, 0), ReasoningTokens: max(c.reasoning, 0)}
	usage.CachedTokens = min(max(c.cached, 0), usage.InputTokens)
	usage.CacheWriteTokens = min(max(c.written, 0), usage.InputTokens-usage.CachedTokens)
	switch {
	case c.cost > 0:
		usage.CostUsd = new(c.cost)
	case prices != nil && usage.InputTokens > 0:
		cost := Cost(prices, usage)
		if applied := tier(prices, usage.InputTokens); c.forHour {
			surcharge := max(hourWriteFactor*applied.GetInput()-applied.GetCacheWrite(), 0)
			cost += float64(max(usage.CacheWriteTokens-max(c.writtenForMinutes, 0), 0)) * surcharge / 1e6
		}
		usage.CostUsd = &cost
	}
	return usage
}

// unfinished is the reply to a request that broke off. It has only the usage, with estimates for what was not counted.
func (d *draft) unfinished(sent *encoder) Reply {
	known, model := d.counts, sent.model
	if known.input == 0 {
		known.input, known.cached = estimateInput(sent.Request)
	}
	if !d.ended {
		known.output = max(known.output, int32(d.size()/bytesPerToken))
	}
	usage := known.priced(model.GetPrices())
	usage.Estimated = !d.ended || d.counts.input == 0
	return Reply{Message: &transcriptv1.Message{Role: transcriptv1.Role_ROLE_ASSISTANT, Model: model.GetName(), Api: apiOf(model), Usage: usage}}
}

// estimateInput starts from the provider's count of the latest request that this one extends.
// If that request used the cache, this one is taken to have found it there.
func estimateInput(request Request) (input, cached int32) {
	for _, message := range slices.Backward(request.Messages) {
		input += estimateMessage(message)
		if usage := message.GetUsage(); usage.GetInputTokens() > 0 && message.GetNumber() > request.RebasedAt {
			if usage.GetCachedTokens()+usage.GetCacheWriteTokens() > 0 {
				cached = usage.GetInputTokens()
			}
			return input + usage.GetInputTokens(), cached
		}
	}
	size := len(request.System)
	for _, tool := range request.Tools {
		size += len(tool.GetName()) + len(tool.GetDescription()) + len(tool.GetParameters())
	}
	return input + int32(size/bytesPerToken), 0
}

func estimateMessage(message *transcriptv1.Message) int32 {
	size := len(message.GetText())
	for _, call := range message.GetToolCalls() {
		size += len(call.GetArguments())
	}
	return cmp.Or(message.GetTokens(), int32(1+size/bytesPerToken+len(message.GetImages())*tokensPerImage))
}
