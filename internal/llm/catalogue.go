package llm

import (
	"cmp"
	"slices"
	"strings"
	"sync"

	"charm.land/catwalk/pkg/catwalk"
	"charm.land/catwalk/pkg/embedded"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	defaultOpenAIModel    = "gpt-5.6-sol"
	defaultAnthropicModel = "claude-sonnet-5"
	geminiURL             = "https://generativelanguage.googleapis.com/v1beta/openai"
	// GPT-5 models keep part of their window for output, and the catalogue gives only the whole.
	gpt5Window, gpt5Input = 400_000, 272_000
)

// entry is what a server or the catalogue knows of a model. Unknown numbers are 0.
type entry struct {
	name              string
	window, maxOutput int32
	prices            *transcriptv1.Prices
	// efforts run from the lowest to the highest.
	efforts []string
}

type provider struct {
	base, small string
	models      []entry
}

// catalogue takes some milliseconds to decode, so it is loaded only for a model that may be in it.
var catalogue = sync.OnceValue(loadCatalogue)

func loadCatalogue() (providers []provider) {
	bases := map[catwalk.InferenceProvider]string{
		catwalk.InferenceProviderOpenAI: openAIURL, catwalk.InferenceProviderAnthropic: anthropicURL, catwalk.InferenceProviderGemini: geminiURL,
	}
	for _, source := range embedded.GetAll() {
		known := provider{base: cmp.Or(bases[source.ID], source.APIEndpoint), small: source.DefaultSmallModelID}
		for _, model := range source.Models {
			known.models = append(known.models, catalogueEntry(model, known.base))
		}
		providers = append(providers, known)
	}
	return providers
}

func catalogueEntry(model catwalk.Model, base string) entry {
	known := entry{name: model.ID, window: int32(model.ContextWindow), efforts: model.ReasoningLevels}
	// For other providers the figure is a suggestion, often far below the limit.
	if isOfficial(base) {
		known.maxOutput = int32(model.DefaultMaxTokens)
	}
	if base == openAIURL && known.window == gpt5Window {
		known.window = gpt5Input
	}
	if model.CostPer1MIn > 0 {
		// The catalogue puts the two cache prices in either order. Reading is never dearer than plain input, nor writing cheaper.
		prices := &transcriptv1.Prices{Input: model.CostPer1MIn, CachedInput: model.CostPer1MIn, CacheWrite: model.CostPer1MIn, Output: model.CostPer1MOut}
		for _, price := range []float64{model.CostPer1MInCached, model.CostPer1MOutCached} {
			if price > 0 {
				prices.CachedInput, prices.CacheWrite = min(prices.CachedInput, price), max(prices.CacheWrite, price)
			}
		}
		known.prices = prices
	}
	return known
}

func providerAt(base string) provider {
	if !isLocal(base) {
		for _, known := range catalogue() {
			if sameEndpoint(known.base, base) {
				return known
			}
		}
	}
	return provider{}
}

// catalogued looks a model up under its provider. A gateway that serves one of
// OpenAI's or Anthropic's models under its own name is taken to pass it through.
func catalogued(model *transcriptv1.Model) (entry, bool) {
	name := model.GetName()
	if known, ok := find(providerAt(baseOf(model)).models, name); ok {
		return known, true
	}
	switch {
	case strings.HasPrefix(name, "claude-"):
		return find(providerAt(anthropicURL).models, name)
	case isOpenAIName(name):
		return find(providerAt(openAIURL).models, name)
	}
	return entry{}, false
}

func isOpenAIName(name string) bool {
	rest, _ := strings.CutPrefix(name, "gpt-")
	if rest == name {
		rest, _ = strings.CutPrefix(name, "o")
	}
	return rest != name && rest != "" && '0' <= rest[0] && rest[0] <= '9'
}

// find takes a dated snapshot and its alias for the same model, and likewise Ollama's default tag and Gemini's prefix.
func find(entries []entry, name string) (entry, bool) {
	at := slices.IndexFunc(entries, func(known entry) bool { return known.name == name })
	if at < 0 {
		at = slices.IndexFunc(entries, func(known entry) bool { return alias(known.name) == alias(name) })
	}
	if at < 0 {
		return entry{}, false
	}
	return entries[at], true
}

func alias(name string) string {
	name = strings.TrimPrefix(strings.TrimSuffix(name, ":latest"), "models/")
	if at := strings.LastIndex(name, "-20"); at > 0 && len(name)-at > len("20060102") && strings.Trim(name[at:], "-0123456789") == "" {
		return name[:at]
	}
	return name
}

// Small is a cheap model of the same provider, for titles. It is nil if none is known.
func Small(model *transcriptv1.Model) *transcriptv1.Model {
	source := providerAt(baseOf(model))
	known, ok := find(source.models, source.small)
	if !ok {
		return nil
	}
	small := &transcriptv1.Model{Name: known.name, Api: model.GetApi(), BaseUrl: model.GetBaseUrl()}
	fill(small, known, transcriptv1.WindowSource_WINDOW_SOURCE_CATALOGUE)
	return small
}
