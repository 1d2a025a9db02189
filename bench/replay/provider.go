package main

import (
	"strings"
	"sync"

	"github.com/tiktoken-go/tokenizer/codec"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	perMessage, perImage = 4, 1000
	// Growth outside this range comes from what the recording lacks, such as reasoning, and not from its text.
	minWeight, maxWeight = 0.5, 3
)

var reference = sync.OnceValue(codec.NewO200kBase)

// provider counts requests without the compactor's help. It weights a message's o200k
// count so that its step grows the request as much as it did in the recording.
type provider struct {
	// weights has one for each of the recording's messages, and usual is for all other text.
	weights []float64
	usual   float64

	mu     sync.Mutex
	counts map[string]int
}

func newProvider(r recording) *provider {
	p := &provider{weights: make([]float64, len(r.messages)), usual: 1, counts: map[string]int{}}
	var known []float64
	for i := 1; i < len(r.counts); i++ {
		before, after := r.counts[i-1], r.counts[i]
		if !after.grewFrom(before) {
			continue
		}
		var tokens float64
		for _, message := range r.messages[before.message:after.message] {
			tokens += p.count(sentText(message))
		}
		weight := min(max(float64(after.Tokens-before.Tokens)/tokens, minWeight), maxWeight)
		for j := before.message; j < after.message; j++ {
			p.weights[j] = weight
		}
		known = append(known, weight)
	}
	if len(known) > 0 {
		p.usual = median(known)
	}
	return p
}

func (p *provider) count(text string) float64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	if _, ok := p.counts[text]; !ok {
		p.counts[text], _ = reference().Count(text) // It fails only on a timeout, and none is set.
	}
	return float64(perMessage + p.counts[text])
}

// sentText is the text and the calls of a message.
func sentText(message *transcriptv1.Message) string {
	var text strings.Builder
	text.WriteString(message.GetText())
	for _, call := range message.GetToolCalls() {
		text.WriteString("\n" + call.GetName() + " " + call.GetArguments())
	}
	return text.String()
}
