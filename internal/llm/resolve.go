package llm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"google.golang.org/protobuf/proto"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	// surveyTimeout is for answers that a run depends on; glanceTimeout, for those that it can do without.
	surveyTimeout = 10 * time.Second
	glanceTimeout = 200 * time.Millisecond

	cautiousWindow = 32_768
	// OpenAI and Anthropic have no current model with less.
	cautiousHostedWindow = 128_000
	// Ollama's smallest default. It truncates silently, so a guess that is too high loses messages.
	cautiousOllamaWindow = 4096
	maxNamesShown        = 8
)

// DefaultEffort asks for a model's own, in place of the one that a session had.
const DefaultEffort = "default"

// Efforts are the levels of reasoning, from the least. No model takes them all.
var Efforts = []string{"none", "minimal", "low", "medium", "high", "xhigh", "max"}

// Resolve fills in what want leaves open: from the server, then the catalogue, then a
// cautious default, of which it warns. want may be nil, and is not changed.
func Resolve(ctx context.Context, credentials Credentials, want *transcriptv1.Model) (*transcriptv1.Model, []string, error) {
	model, server, err := locate(credentials, want)
	if err != nil {
		return nil, nil, err
	}
	if effort := model.GetReasoningEffort(); effort != "" && !slices.Contains(Efforts, effort) {
		return nil, nil, fmt.Errorf("%q is no reasoning effort; use one of %s", effort, strings.Join(Efforts, ", "))
	}
	if model.GetContextWindow() > 0 {
		model.WindowSource = cmp.Or(model.GetWindowSource(), transcriptv1.WindowSource_WINDOW_SOURCE_FLAG)
	}
	if model.GetName() == "" && sameEndpoint(server.base, anthropicURL) {
		model.Name = defaultAnthropicModel
	} else if model.GetName() == "" && sameEndpoint(server.base, openAIURL) {
		model.Name = defaultOpenAIModel
	}

	found := surveyFor(ctx, server, model)
	if ctx.Err() != nil {
		return nil, nil, ctx.Err()
	}
	if model.GetName() == "" {
		if model.Name, err = onlyModel(server, found); err != nil {
			return nil, nil, err
		}
	}
	served, _ := found.about(model.GetName())
	if found.isOllama && served.window == 0 && model.GetContextWindow() == 0 {
		served.window = server.ollamaWindow(ctx, model.GetName())
	}
	model.SingleSlot = model.GetSingleSlot() || found.singleSlot(model.GetName())
	describe(model, served)

	var warnings []string
	if _, listed := find(found.models, model.GetName()); !listed && found.props.Settings.Window > 0 && len(found.models) > 0 {
		// llama.cpp answers under any name.
		warnings = append(warnings, fmt.Sprintf("%s has no model %q, and will answer with its own; for another server, give Model.base_url", server.host, model.GetName()))
	}
	switch window := model.GetContextWindow(); {
	case window == 0:
		model.ContextWindow, model.WindowSource = guessWindow(server, found), transcriptv1.WindowSource_WINDOW_SOURCE_DEFAULT
		warnings = append(warnings, fmt.Sprintf("the context window of %s is not known, so %d tokens are assumed; set it with Model.context_window",
			model.GetName(), model.GetContextWindow()))
	case served.window > 0 && window > served.window:
		warnings = append(warnings, fmt.Sprintf("the context window is set to %d tokens, but %s says that it has %d", window, server.host, served.window))
	}
	return model, warnings, nil
}

// locate settles the API and the base URL.
func locate(credentials Credentials, want *transcriptv1.Model) (*transcriptv1.Model, endpoint, error) {
	model := &transcriptv1.Model{}
	if want != nil {
		model = proto.CloneOf(want)
	}
	base := cmp.Or(strings.TrimSpace(model.GetBaseUrl()), credentials.named)
	hasOpenAI := reveal(credentials.openAIKey) != "" || credentials.openAIBase != ""
	hasAnthropic := reveal(credentials.anthropicKey) != "" || credentials.anthropicBase != ""
	unspecified := model.GetApi() == transcriptv1.Api_API_UNSPECIFIED
	if base == "" {
		wantsClaude := strings.HasPrefix(model.GetName(), "claude-") && (hasAnthropic || credentials.openAIBase == "")
		switch {
		case unspecified && !hasOpenAI && !hasAnthropic:
			return nil, endpoint{}, errors.New("no model to talk to: set OPENAI_API_KEY or ANTHROPIC_API_KEY, or name a local server with Model.base_url")
		case model.GetApi() == transcriptv1.Api_API_ANTHROPIC, unspecified && (wantsClaude || !hasOpenAI && !isOpenAIName(model.GetName())):
			model.Api, base = transcriptv1.Api_API_ANTHROPIC, cmp.Or(credentials.anthropicBase, anthropicURL)
		default:
			base = cmp.Or(credentials.openAIBase, openAIURL)
		}
	}
	model.BaseUrl = strings.TrimRight(base, "/")
	if err := checkBase(base); err != nil {
		return nil, endpoint{}, err
	}
	switch {
	case sameEndpoint(base, anthropicURL):
		model.Api = cmp.Or(model.GetApi(), transcriptv1.Api_API_ANTHROPIC)
	case sameEndpoint(base, openAIURL):
		model.Api = cmp.Or(model.GetApi(), transcriptv1.Api_API_RESPONSES)
	default:
		model.Api = apiOf(model)
	}
	if sameEndpoint(base, baseOf(&transcriptv1.Model{Api: model.GetApi()})) {
		model.BaseUrl = ""
	}
	server, err := newEndpoint(credentials, model)
	return model, server, err
}

// surveyFor waits for the server only if the run needs its answer.
func surveyFor(ctx context.Context, server endpoint, model *transcriptv1.Model) survey {
	timeout := surveyTimeout
	if model.GetName() != "" && model.GetContextWindow() > 0 {
		timeout = glanceTimeout
	}
	// OpenAI's list has no windows, and only a nearby server answers at a glance.
	if sameEndpoint(server.base, openAIURL) || timeout == glanceTimeout && !isLocal(server.base) {
		return survey{}
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return server.survey(ctx)
}

func onlyModel(server endpoint, found survey) (string, error) {
	names := found.chatModels()
	switch {
	case len(names) == 1:
		return names[0], nil
	case len(names) > 1:
		return "", fmt.Errorf("%s has %d models; choose one with Model.name: %s", server.host, len(names), someOf(names))
	case found.err != nil && !lacksListing(found.err):
		return "", server.failure(found.err)
	}
	return "", fmt.Errorf("%s lists no models; name one with Model.name, and check Model.base_url, which usually ends in /v1", server.host)
}

func someOf(names []string) string {
	if len(names) > maxNamesShown {
		return strings.Join(names[:maxNamesShown], ", ") + ", and more that OrchestratorService.ListModels lists"
	}
	return strings.Join(names, ", ")
}

func lacksListing(err error) bool {
	refused, ok := errors.AsType[*refusal](err)
	return ok && slices.Contains([]int{http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusNotImplemented}, refused.status)
}

func guessWindow(server endpoint, found survey) int32 {
	switch {
	case found.isOllama:
		return cautiousOllamaWindow
	case isOfficial(server.base):
		return cautiousHostedWindow
	}
	return cautiousWindow
}

// describe fills a model in from what its server said, and then from the catalogue.
func describe(model *transcriptv1.Model, served entry) {
	fill(model, served, transcriptv1.WindowSource_WINDOW_SOURCE_SERVER)
	if model.GetContextWindow() == 0 || model.GetPrices() == nil || model.GetMaxOutputTokens() == 0 {
		known, _ := catalogued(model)
		fill(model, known, transcriptv1.WindowSource_WINDOW_SOURCE_CATALOGUE)
	}
}

func fill(model *transcriptv1.Model, known entry, source transcriptv1.WindowSource) {
	if model.GetContextWindow() == 0 && known.window > 0 {
		model.ContextWindow, model.WindowSource = known.window, source
	}
	model.MaxOutputTokens = cmp.Or(model.GetMaxOutputTokens(), max(known.maxOutput, 0))
	if model.GetPrices() == nil && known.prices != nil {
		model.Prices = proto.CloneOf(known.prices)
	}
}

// List gives the models of the server that want names, with what is known of each.
// A window that is not known is 0.
func List(ctx context.Context, credentials Credentials, want *transcriptv1.Model) ([]*transcriptv1.Model, error) {
	located, server, err := locate(credentials, want)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	found := server.survey(ctx)
	entries := found.models
	if lacksListing(found.err) {
		entries = cataloguedAt(server.base)
	}
	if found.err != nil && len(entries) == 0 {
		return nil, server.failure(found.err)
	}
	var models []*transcriptv1.Model
	for _, known := range entries {
		model := &transcriptv1.Model{Name: known.name, Api: located.GetApi(), BaseUrl: located.GetBaseUrl(), SingleSlot: found.singleSlot(known.name)}
		served, _ := found.about(known.name)
		describe(model, served)
		models = append(models, model)
	}
	slices.SortFunc(models, func(a, b *transcriptv1.Model) int { return strings.Compare(a.GetName(), b.GetName()) })
	return models, nil
}

// Verify checks, without spending tokens, that a server answers, takes the key and has the model.
// Of a server that lists no models it can check only the first.
func Verify(ctx context.Context, credentials Credentials, model *transcriptv1.Model) error {
	server, err := newEndpoint(credentials, model)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	found := server.survey(ctx)
	if lacksListing(found.err) {
		return nil
	}
	if err := cmp.Or(found.err, server.checkKey(ctx)); err != nil {
		return server.failure(err)
	}
	if _, ok := found.about(model.GetName()); !ok && len(found.models) > 0 {
		return &Error{Message: fmt.Sprintf("%s has no model %q; it has %s", server.host, model.GetName(), someOf(survey{models: found.models}.chatModels()))}
	}
	return nil
}
