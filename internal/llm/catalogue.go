package llm

import (
	"cmp"
	_ "embed"
	"net/url"
	"slices"
	"strconv"
	"strings"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	defaultOpenAIModel    = "gpt-6.2-sol"
	defaultAnthropicModel = "claude-sonnet-5-5"
)

// catalogue has one model in each line. Its second line names the columns.
//
//go:embed catalogue.csv
var catalogue string

// smallModels are the cheap models that write titles, by host.
var smallModels = map[string]string{
	"api.openai.com":                    "gpt-6-luna",
	"api.anthropic.com":                 "claude-haiku-5-5",
	"api.deepseek.com":                  "deepseek-flash",
	"generativelanguage.googleapis.com": "gemini-3.8-flash",
	"openrouter.ai":                     "anthropic/claude-haiku-5.5",
}

// entry is what a server or the catalogue knows of a model. Unknown numbers are 0.
type entry struct {
	name              string
	window, maxOutput int32
	prices            *transcriptv1.Prices
	// lowestEffort is empty for a model that does not reason.
	lowestEffort string
}

func hostOf(base string) string {
	parsed, err := url.Parse(base)
	if err != nil {
		return ""
	}
	return strings.ToLower(parsed.Host)
}

// cataloguedAt lists the models of the provider at a base URL.
func cataloguedAt(base string) (entries []entry) {
	prefix := hostOf(base) + ","
	for line := range strings.Lines(catalogue) {
		row, ok := strings.CutPrefix(strings.TrimSpace(line), prefix)
		if !ok {
			continue
		}
		fields := strings.Split(row, ",")
		known := entry{name: fields[0], window: number(fields[1]), maxOutput: number(fields[2]), lowestEffort: fields[3], prices: parsePrices(fields[4:8])}
		if known.prices != nil {
			known.prices.LongAbove, known.prices.Long = number(fields[8]), parsePrices(fields[9:13])
		}
		entries = append(entries, known)
	}
	return entries
}

// parsePrices gives nil for a model without a price, as under a subscription.
func parsePrices(fields []string) *transcriptv1.Prices {
	var prices [4]float64
	for i, field := range fields {
		prices[i], _ = strconv.ParseFloat(field, 64)
	}
	input := prices[0]
	if input <= 0 {
		return nil
	}
	// A provider that names no cache price bills plain input, and none writes its cache for less.
	return &transcriptv1.Prices{Input: input, CachedInput: cmp.Or(prices[1], input), CacheWrite: max(prices[2], input), Output: prices[3]}
}

// catalogued looks a model up under its provider. A gateway that serves one of
// OpenAI's or Anthropic's models under its own name is taken to pass it through.
func catalogued(model *transcriptv1.Model) (entry, bool) {
	name := model.GetName()
	if known, ok := find(cataloguedAt(baseOf(model)), name); ok {
		return known, true
	}
	switch {
	case strings.HasPrefix(name, "claude-"):
		return find(cataloguedAt(anthropicURL), name)
	case isOpenAIName(name):
		return find(cataloguedAt(openAIURL), name)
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
	known, ok := find(cataloguedAt(baseOf(model)), smallModels[hostOf(baseOf(model))])
	if !ok {
		return nil
	}
	small := &transcriptv1.Model{Name: known.name, Api: model.GetApi(), BaseUrl: model.GetBaseUrl()}
	fill(small, known, transcriptv1.WindowSource_WINDOW_SOURCE_CATALOGUE)
	return small
}
