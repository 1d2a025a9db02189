package llm

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	fromFlag      = transcriptv1.WindowSource_WINDOW_SOURCE_FLAG
	fromServer    = transcriptv1.WindowSource_WINDOW_SOURCE_SERVER
	fromCatalogue = transcriptv1.WindowSource_WINDOW_SOURCE_CATALOGUE
	fromDefault   = transcriptv1.WindowSource_WINDOW_SOURCE_DEFAULT
)

func serve(t *testing.T, handler http.HandlerFunc) string {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	return server.URL + "/v1"
}

func servePages(t *testing.T, pages map[string]string) string {
	return serve(t, func(w http.ResponseWriter, r *http.Request) {
		if page, ok := pages[r.URL.Path]; ok {
			fmt.Fprint(w, page)
		} else {
			http.NotFound(w, r)
		}
	})
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) || strings.Contains(err.Error(), "\n") {
		t.Errorf("got %v, want one line with %q", err, part)
	}
}

func TestResolveAsksTheServer(t *testing.T) {
	for name, c := range map[string]struct {
		pages       map[string]string
		given, want *model
		warning     string
	}{
		"llama.cpp": {
			pages: map[string]string{
				"/v1/models": `{"data":[{"id":"tiny.gguf","meta":{"n_ctx_train":131072}}]}`,
				"/props":     `{"total_slots":1,"default_generation_settings":{"n_ctx":8192}}`,
			},
			want: &model{Name: "tiny.gguf", ContextWindow: 8192, WindowSource: fromServer, SingleSlot: true},
		},
		"llama.cpp as it ships": {
			pages: map[string]string{"/props": `{"total_slots":4,"default_generation_settings":{"n_ctx":8192}}`},
			given: &model{Name: "q"}, want: &model{Name: "q", ContextWindow: 8192, WindowSource: fromServer, SingleSlot: true},
		},
		"llama.cpp with slots of their own": {
			pages: map[string]string{"/props": `{"total_slots":2,"default_generation_settings":{"n_ctx":8192}}`},
			given: &model{Name: "q"}, want: &model{Name: "q", ContextWindow: 8192, WindowSource: fromServer},
		},
		"vLLM": {
			pages: map[string]string{"/v1/models": `{"data":[{"id":"q","max_model_len":4000,"meta":"odd"}]}`},
			want:  &model{Name: "q", ContextWindow: 4000, WindowSource: fromServer},
		},
		"Ollama": {
			pages: map[string]string{
				"/v1/models": `{"data":[{"id":"q:latest"},{"id":"r:8b"}]}`, "/api/ps": `{"models":[{"name":"q:latest","context_length":32000}]}`,
			},
			given: &model{Name: "q"}, want: &model{Name: "q", ContextWindow: 32000, WindowSource: fromServer, SingleSlot: true},
		},
		"Ollama that cannot load": {
			pages: map[string]string{"/api/ps": `{"models":[]}`},
			given: &model{Name: "q"}, want: &model{Name: "q", ContextWindow: 4096, WindowSource: fromDefault, SingleSlot: true}, warning: "Model.context_window",
		},
		"LM Studio": {
			pages: map[string]string{
				"/v1/models":     `{"data":[{"id":"q"},{"id":"r"},{"id":"text-embedding"}]}`,
				"/api/v1/models": `{"models":[{"key":"q","max_context_length":99999,"loaded_instances":[{"id":"q","config":{"context_length":4096}}]}]}`,
			},
			want: &model{Name: "q", ContextWindow: 4096, WindowSource: fromServer, SingleSlot: true},
		},
		"OpenRouter": {
			pages: map[string]string{"/v1/models": `{"data":[{"id":"a/b","context_length":9000,"top_provider":{"max_completion_tokens":500},
				"pricing":{"prompt":"0.000002","completion":"0.000008","input_cache_read":"0.000001"}}]}`},
			want: &model{Name: "a/b", ContextWindow: 9000, WindowSource: fromServer, MaxOutputTokens: 500,
				Prices: &transcriptv1.Prices{Input: 2, Output: 8, CachedInput: 1, CacheWrite: 2}},
		},
		"Anthropic": {
			pages: map[string]string{"/v1/models": `{"data":[{"id":"claude-haiku-4-5-20251001","max_input_tokens":150000,"max_tokens":900}]}`},
			given: &model{Name: "claude-haiku-4-5", Api: apiAnthropic},
			want: &model{Name: "claude-haiku-4-5", Api: apiAnthropic, ContextWindow: 150000, WindowSource: fromServer, MaxOutputTokens: 900,
				Prices: &transcriptv1.Prices{Input: 1, Output: 5, CachedInput: 0.1, CacheWrite: 1.25}},
		},
		"a gateway": {
			given: &model{Name: "gpt-5.4-mini"},
			want: &model{Name: "gpt-5.4-mini", ContextWindow: 272000, WindowSource: fromCatalogue, MaxOutputTokens: 128000,
				Prices: &transcriptv1.Prices{Input: 0.75, Output: 4.5, CachedInput: 0.075, CacheWrite: 0.75}},
		},
		"the flag wins": {
			pages: map[string]string{"/v1/models": `{"data":[{"id":"q","max_model_len":4000}]}`},
			given: &model{ContextWindow: 9000}, want: &model{Name: "q", ContextWindow: 9000, WindowSource: fromFlag}, warning: "it has 4000",
		},
		"nothing known": {given: &model{Name: "q"}, want: &model{Name: "q", ContextWindow: 32768, WindowSource: fromDefault}, warning: "Model.context_window"},
	} {
		base := servePages(t, c.pages)
		got, warnings, err := Resolve(t.Context(), Credentials{named: base + "/"}, c.given)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		c.want.BaseUrl, c.want.Api = base, apiOf(c.want)
		equal(t, name, got, c.want)
		if (len(warnings) > 0) != (c.warning != "") || !strings.Contains(strings.Join(warnings, ""), c.warning) {
			t.Errorf("%s warned %q", name, warnings)
		}
	}
}

func TestOllamaIsAskedToLoadTheModel(t *testing.T) {
	var loaded atomic.Bool
	base := serve(t, func(w http.ResponseWriter, r *http.Request) {
		loaded.CompareAndSwap(false, r.Method+r.URL.Path == "POST/api/generate")
		if r.URL.Path == "/api/ps" && loaded.Load() {
			fmt.Fprint(w, `{"models":[{"name":"q:8b","context_length":16000}]}`)
		} else if r.URL.Path == "/api/ps" {
			fmt.Fprint(w, `{"models":[]}`)
		} else {
			fmt.Fprint(w, `{}`)
		}
	})
	got, _, err := Resolve(t.Context(), Credentials{}, &model{Name: "q:8b", BaseUrl: base})
	equal(t, "window", []any{got.GetContextWindow(), err}, []any{int32(16000), nil})
}

func TestResolveDoesNotWaitForWhatItWasGiven(t *testing.T) {
	base := serve(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	got, warnings, err := Resolve(t.Context(), Credentials{}, &model{Name: "q", ContextWindow: 9000, BaseUrl: base})
	equal(t, "result", []any{got.GetWindowSource(), len(warnings), err}, []any{fromFlag, 0, nil})
}

// locate makes no request, so it can be asked about the real providers.
func TestTheEnvironmentChoosesTheProvider(t *testing.T) {
	key, gateway := new("key"), "http://127.0.0.1/v1"
	for name, c := range map[string]struct {
		credentials Credentials
		given, want *model
	}{
		"OpenAI":            {Credentials{openAIKey: key}, nil, &model{Api: apiResponses}},
		"Anthropic":         {Credentials{anthropicKey: key}, nil, &model{Api: apiAnthropic}},
		"both":              {Credentials{openAIKey: key, anthropicKey: key}, nil, &model{Api: apiResponses}},
		"both, and Claude":  {Credentials{openAIKey: key, anthropicKey: key}, &model{Name: "claude-x"}, &model{Name: "claude-x", Api: apiAnthropic}},
		"gateway":           {Credentials{openAIBase: gateway}, &model{Name: "claude-x"}, &model{Name: "claude-x", Api: apiChat, BaseUrl: gateway}},
		"Anthropic gateway": {Credentials{anthropicBase: gateway}, nil, &model{Api: apiAnthropic, BaseUrl: gateway}},
		"OpenAI by its URL": {Credentials{openAIKey: key, named: openAIURL + "/"}, nil, &model{Api: apiResponses}},
	} {
		got, _, err := locate(c.credentials, c.given)
		equal(t, name, []any{got, err}, []any{c.want, nil})
	}
	_, _, err := locate(Credentials{}, nil)
	wantError(t, err, "set OPENAI_API_KEY or ANTHROPIC_API_KEY")
	_, _, err = locate(Credentials{openAIKey: key}, &model{Name: "claude-x"})
	wantError(t, err, "set ANTHROPIC_API_KEY")
}

func TestDefaultModelsAreInTheCatalogue(t *testing.T) {
	for _, m := range []*model{{Name: defaultOpenAIModel, Api: apiResponses}, {Name: defaultAnthropicModel, Api: apiAnthropic}} {
		describe(m, entry{})
		small := Small(m)
		if m.GetContextWindow() == 0 || small.GetApi() != m.GetApi() || small.GetPrices().GetInput() >= m.GetPrices().GetInput() {
			t.Errorf("the default is %v, and its small model %v", m, small)
		}
	}
	equal(t, "local", Small(&model{Name: defaultOpenAIModel, BaseUrl: "http://localhost:8080/v1"}), nil)
}

func TestTheCatalogueIsWellFormed(t *testing.T) {
	for line := range strings.Lines(catalogue) {
		if fields := strings.Split(line, ","); line[0] != '#' && (len(fields) != 14 || number(fields[2]) == 0 || strings.Contains(line, `"`)) {
			t.Errorf("a line has no window, or not 14 plain fields: %s", line)
		}
	}
	for host, name := range smallModels {
		equal(t, "the small model of "+host, Small(&model{BaseUrl: "https://" + host + "/v1"}).GetName(), name)
	}
	known, _ := catalogued(&model{Name: defaultOpenAIModel, BaseUrl: "http://localhost:4000/v1"})
	if prices := known.prices; known.window <= prices.GetLongAbove() || prices.GetLong().GetInput() <= prices.GetInput() {
		t.Errorf("behind a gateway, the default model has the window %d and the prices %v", known.window, prices)
	}
}

func TestResolveRefusesWhatCannotWork(t *testing.T) {
	closed := httptest.NewServer(nil)
	closed.Close()
	for part, given := range map[string]*model{
		"should look like":          {BaseUrl: "localhost:8080"},
		"no password or query":      {BaseUrl: strings.Replace(closed.URL, "//", "//me:secret@", 1)},
		"use one of none":           {BaseUrl: closed.URL, ReasoningEffort: "hard"},
		"the server is running":     {BaseUrl: closed.URL},
		"name one with Model.name":  {BaseUrl: servePages(t, nil)},
		"with Model.name: one, two": {BaseUrl: servePages(t, map[string]string{"/v1/models": `{"data":[{"id":"one"},{"id":"two"}]}`})},
	} {
		_, _, err := Resolve(t.Context(), Credentials{}, given)
		wantError(t, err, part)
	}
	c := &talk{t: t}
	c.use(&model{Name: "m", BaseUrl: closed.URL})
	failure := c.fail()
	equal(t, "unreachable", []any{failure.Kind, failure.Unreachable}, []any{Transient, true})
}

func TestListAndVerify(t *testing.T) {
	eachAPI(t, func(t *testing.T, api transcriptv1.Api) {
		server := llmtest.Serve(t, llmtest.Options{Key: "the-right-key", Window: 9000}, nil)
		with := func(key string) Credentials {
			return Credentials{openAIKey: &key, anthropicKey: &key, named: server.URL}
		}
		models, err := List(t.Context(), with("the-right-key"), &model{Api: api})
		equal(t, "models", []any{models, err},
			[]any{[]*model{{Name: llmtest.ModelName, Api: api, BaseUrl: server.URL, ContextWindow: 9000, WindowSource: fromServer}}, nil})
		equal(t, "verify", Verify(t.Context(), with("the-right-key"), models[0]), nil)
		wantError(t, Verify(t.Context(), with("the-wrong-key"), models[0]), "Incorrect API key provided: [key]")
		wantError(t, Verify(t.Context(), with("the-right-key"), &model{Name: "nope", Api: api, BaseUrl: server.URL}), "it has "+llmtest.ModelName)
		equal(t, "model requests", len(server.Requests()), 0)
	})
}
