package llm

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	maxListing = 16 << 20
	// loadTimeout is how long Ollama may take to load a model.
	loadTimeout = 3 * time.Minute
)

// listing is a server's /models, with the fields that each kind of server adds.
type listing struct {
	Data []listed `json:"data"`
}

type listed struct {
	ID               string `json:"id"`
	VLLMWindow       int32  `json:"max_model_len"`
	OpenRouterWindow int32  `json:"context_length"`
	GroqWindow       int32  `json:"context_window"`
	AnthropicWindow  int32  `json:"max_input_tokens"`
	AnthropicOutput  int32  `json:"max_tokens"`
	LlamaCpp         struct {
		Window int32 `json:"n_ctx"`
	} `json:"meta"`
	TopProvider struct {
		Window int32 `json:"context_length"`
		Output int32 `json:"max_completion_tokens"`
	} `json:"top_provider"`
	// Pricing is OpenRouter's, in dollars a token.
	Pricing struct {
		Prompt     json.Number `json:"prompt"`
		Completion json.Number `json:"completion"`
		CacheRead  json.Number `json:"input_cache_read"`
		CacheWrite json.Number `json:"input_cache_write"`
	} `json:"pricing"`
}

func (l listed) entry() entry {
	known := entry{
		name:      oneLine(l.ID),
		window:    cmp.Or(l.LlamaCpp.Window, l.VLLMWindow, l.TopProvider.Window, l.OpenRouterWindow, l.GroqWindow, l.AnthropicWindow),
		maxOutput: cmp.Or(l.TopProvider.Output, l.AnthropicOutput),
	}
	perMillion := func(price json.Number) float64 {
		value, err := cmp.Or(price, l.Pricing.Prompt).Float64()
		if err != nil {
			return -1
		}
		return value * 1e6
	}
	prices := &transcriptv1.Prices{
		Input: perMillion(l.Pricing.Prompt), Output: perMillion(l.Pricing.Completion),
		CachedInput: perMillion(l.Pricing.CacheRead), CacheWrite: perMillion(l.Pricing.CacheWrite),
	}
	// OpenRouter gives a negative price for a model that it picks itself.
	if min(prices.Input, prices.Output, prices.CachedInput, prices.CacheWrite) >= 0 {
		known.prices = prices
	}
	return known
}

type llamaProps struct {
	Slots    int `json:"total_slots"`
	Settings struct {
		Window int32 `json:"n_ctx"`
	} `json:"default_generation_settings"`
}

// nativeListing is Ollama's /api/ps or LM Studio's /api/v1/models.
type nativeListing struct {
	Models []struct {
		Name      string `json:"name"`
		Window    int32  `json:"context_length"`
		Instances []struct {
			ID     string `json:"id"`
			Config struct {
				Window int32 `json:"context_length"`
			} `json:"config"`
		} `json:"loaded_instances"`
	} `json:"models"`
}

// loaded lists the models in memory. Only these have a window: the rest give the one that they were trained for.
func (n nativeListing) loaded() (entries []entry) {
	for _, model := range n.Models {
		if model.Name != "" {
			entries = append(entries, entry{name: model.Name, window: model.Window})
		}
		for _, instance := range model.Instances {
			entries = append(entries, entry{name: instance.ID, window: instance.Config.Window})
		}
	}
	return entries
}

// fetch reads JSON from a server. With a body it posts.
func fetch[T any](ctx context.Context, e endpoint, base, path string, body []byte) (T, error) {
	var value T
	method := http.MethodGet
	if body != nil {
		method = http.MethodPost
	}
	response, err := e.call(ctx, method, base, path, body, "")
	if err != nil {
		return value, err
	}
	defer response.Body.Close()
	data, err := io.ReadAll(io.LimitReader(response.Body, maxListing))
	if err != nil {
		return value, err
	}
	if !json.Valid(data) {
		return value, &Error{Message: fmt.Sprintf("%s did not answer %s with JSON of at most %d MiB; check Model.base_url", e.host, path, maxListing>>20)}
	}
	// Servers disagree on the types of optional fields. Such a field is left unknown, and the rest is read.
	_ = json.Unmarshal(data, &value)
	return value, nil
}

// survey is what a server says of itself.
type survey struct {
	models, loaded []entry
	// err is why there is no list of models.
	err      error
	props    llamaProps
	isOllama bool
	isStudio bool
}

// singleSlot reports whether the server, as it ships, has room for only one full request. llama.cpp's
// default slots share one pool, and each advertises all of it; a number that the user chose gives
// each its own, but /props does not tell which. LM Studio's slots share too, and Ollama has one.
func (s survey) singleSlot(name string) bool {
	const llamaDefaultSlots = 4
	return s.props.Slots == 1 || s.props.Slots == llamaDefaultSlots || s.isStudio || s.isOllama && !strings.HasSuffix(name, "cloud")
}

// survey asks in every server's way at once. OpenAI and Anthropic have only their list.
func (e endpoint) survey(ctx context.Context) survey {
	var found survey
	var ollama, studio nativeListing
	var probes sync.WaitGroup
	if root := rootOf(e.base); !isOfficial(e.base) {
		// Most servers lack most of these, so their errors mean nothing.
		probes.Go(func() { found.props, _ = fetch[llamaProps](ctx, e, root, "props", nil) })
		probes.Go(func() { ollama, _ = fetch[nativeListing](ctx, e, root, "api/ps", nil) })
		probes.Go(func() { studio, _ = fetch[nativeListing](ctx, e, root, "api/v1/models", nil) })
	}
	base, path := e.base, "models"
	if e.api == transcriptv1.Api_API_ANTHROPIC {
		base, path = rootOf(e.base), "v1/models?limit=1000"
	}
	list, err := fetch[listing](ctx, e, base, path, nil)
	probes.Wait()
	for _, model := range list.Data {
		found.models = append(found.models, model.entry())
	}
	found.err, found.isOllama, found.loaded = err, ollama.Models != nil, append(ollama.loaded(), studio.loaded()...)
	found.isStudio = studio.Models != nil
	return found
}

// about is what the server said of one model. llama.cpp serves its only model under any name.
func (s survey) about(name string) (entry, bool) {
	known, ok := find(s.models, name)
	if loaded, isLoaded := find(s.loaded, name); isLoaded {
		known.window, ok = cmp.Or(loaded.window, known.window), true
	}
	if s.props.Settings.Window > 0 {
		known.window, ok = s.props.Settings.Window, true
	}
	return known, ok
}

// chatModels names the models that could do the work, and of those only the loaded ones if there are any.
func (s survey) chatModels() (names []string) {
	for _, models := range [][]entry{s.loaded, s.models} {
		for _, model := range models {
			if !strings.Contains(strings.ToLower(model.name), "embed") {
				names = append(names, model.name)
			}
		}
		if len(names) > 0 {
			break
		}
	}
	return names
}

// ollamaWindow loads a model, as the first request would, because Ollama tells its window only then.
func (e endpoint) ollamaWindow(ctx context.Context, name string) int32 {
	ctx, cancel := context.WithTimeout(ctx, loadTimeout)
	defer cancel()
	type load struct {
		Model  string `json:"model"`
		Stream bool   `json:"stream"`
	}
	body, _ := json.Marshal(load{Model: name}) // A string and a bool always encode.
	if _, err := fetch[struct{}](ctx, e, rootOf(e.base), "api/generate", body); err != nil {
		return 0
	}
	running, _ := fetch[nativeListing](ctx, e, rootOf(e.base), "api/ps", nil) // A failure leaves the window unknown.
	loaded, _ := find(running.loaded(), name)
	return loaded.window
}

// checkKey is for OpenRouter, whose list of models is public and so proves nothing of a key.
func (e endpoint) checkKey(ctx context.Context) error {
	if !sameEndpoint(e.base, openRouterURL) {
		return nil
	}
	_, err := fetch[struct{}](ctx, e, e.base, "key", nil)
	return err
}
