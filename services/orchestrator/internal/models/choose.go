// Package models chooses the models that a session uses, and makes requests to them.
package models

import (
	"cmp"
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/llm"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// Choose gives the stored settings with the model and the policy that the options ask for. It may give warnings.
func Choose(ctx context.Context, credentials llm.Credentials, stored *transcriptv1.Settings, options *orchestratorv1.Options) (*transcriptv1.Settings, []string, error) {
	switch strategy := options.GetPolicy().GetStrategy(); {
	case options.GetModel().GetContextWindow() < 0 || options.GetModel().GetOutputCap() < 0:
		return nil, nil, status.Error(codes.InvalidArgument, "Model.context_window and Model.output_cap cannot be negative")
	case strategy == transcriptv1.Strategy_STRATEGY_CHAINED, strategy == transcriptv1.Strategy_STRATEGY_DIGEST:
		return nil, nil, status.Error(codes.InvalidArgument, "Policy.strategy must be summary, prune or delete")
	}
	model, warnings, err := resolve(ctx, credentials, stored.GetModel(), options.GetModel())
	if err == nil {
		_, err = llm.New(credentials, model)
	}
	if err != nil {
		return nil, nil, status.Error(codes.FailedPrecondition, err.Error())
	}
	Prices(options.GetPrices()).apply(model)
	settings := proto.CloneOf(cmp.Or(stored, &transcriptv1.Settings{}))
	settings.Model, settings.Policy = model, cmp.Or(settings.GetPolicy(), &transcriptv1.Policy{})
	proto.Merge(settings.GetPolicy(), options.GetPolicy())

	writer := options.GetPolicy().GetSummaryModel()
	if sameServer(model, stored.GetModel()) {
		writer = cmp.Or(writer, stored.GetPolicy().GetSummaryModel())
	}
	writer, more, err := Beside(ctx, credentials, model, writer, options.GetPrices())
	if err != nil {
		return nil, nil, status.Error(codes.FailedPrecondition, "Policy.summary_model: "+err.Error())
	}
	settings.Policy.SummaryModel = writer
	return settings, append(warnings, more...), nil
}

// Prices are the user's own, by model name. They override any other.
type Prices map[string]*transcriptv1.Prices

func (p Prices) apply(model *transcriptv1.Model) {
	model.Prices = cmp.Or(p[model.GetName()], model.GetPrices())
}

// Beside looks up a second model on the server of the main one. It gives nil if no other model is wanted.
func Beside(ctx context.Context, credentials llm.Credentials, main, want *transcriptv1.Model, prices Prices) (*transcriptv1.Model, []string, error) {
	if want.GetName() == "" || want.GetName() == main.GetName() {
		return nil, nil, nil
	}
	model, warnings, err := llm.Resolve(ctx, credentials, &transcriptv1.Model{
		Name: want.GetName(), ContextWindow: want.GetContextWindow(), WindowSource: want.GetWindowSource(), Prices: want.GetPrices(),
		Api: main.GetApi(), BaseUrl: main.GetBaseUrl(),
	})
	if err == nil {
		prices.apply(model)
	}
	return model, warnings, err
}

// resolve looks a model up anew, and keeps what the session has been told or has learned of it.
func resolve(ctx context.Context, credentials llm.Credentials, stored, given *transcriptv1.Model) (*transcriptv1.Model, []string, error) {
	want := mergeModel(stored, given, credentials.NamesServer(stored.GetApi()))
	if want.GetReasoningEffort() == llm.DefaultEffort {
		want.ReasoningEffort = ""
	}
	model, warnings, err := llm.Resolve(ctx, credentials, want)
	if err != nil {
		return nil, nil, err
	}
	model.BaseUrlImplied = model.GetBaseUrl() != "" && given.GetBaseUrl() == "" && (want.GetBaseUrl() == "" || stored.GetBaseUrlImplied())
	if model.GetName() != stored.GetName() {
		return model, warnings, nil
	}
	learned := stored.GetWindowSource() == transcriptv1.WindowSource_WINDOW_SOURCE_LEARNED
	guessed := model.GetWindowSource() == transcriptv1.WindowSource_WINDOW_SOURCE_DEFAULT
	if learned && (guessed || model.GetContextWindow() == stored.GetAssumedWindow()) ||
		guessed && stored.GetWindowSource() != transcriptv1.WindowSource_WINDOW_SOURCE_DEFAULT {
		model.ContextWindow, model.WindowSource, model.AssumedWindow = stored.GetContextWindow(), stored.GetWindowSource(), stored.GetAssumedWindow()
		warnings = nil
	}
	return model, warnings, nil
}

// mergeModel is what to look up. What the session knows of one model or server says nothing of another.
func mergeModel(stored, given *transcriptv1.Model, hasOwnServer bool) *transcriptv1.Model {
	want := proto.CloneOf(cmp.Or(given, &transcriptv1.Model{}))
	want.WindowSource, want.AssumedWindow = transcriptv1.WindowSource_WINDOW_SOURCE_UNSPECIFIED, 0
	hosted := stored.GetBaseUrl() == ""
	leavesProvider := hosted && (want.GetBaseUrl() != "" || want.GetApi() != stored.GetApi() &&
		(want.GetApi() == transcriptv1.Api_API_ANTHROPIC || want.GetApi() != 0 && stored.GetApi() == transcriptv1.Api_API_ANTHROPIC))
	bothNew := want.GetBaseUrl() != "" && want.GetBaseUrl() != stored.GetBaseUrl() && want.GetName() != "" && want.GetName() != stored.GetName()
	if stored == nil || leavesProvider || bothNew {
		return want
	}
	want.Name = cmp.Or(want.GetName(), stored.GetName())
	sameModel := want.GetName() == stored.GetName()
	if !hosted || sameModel {
		want.Api = cmp.Or(want.GetApi(), stored.GetApi())
	}
	if !stored.GetBaseUrlImplied() || !hasOwnServer {
		want.BaseUrl = cmp.Or(want.GetBaseUrl(), stored.GetBaseUrl())
	}
	if !sameModel {
		return want
	}
	want.ReasoningEffort = cmp.Or(want.GetReasoningEffort(), stored.GetReasoningEffort())
	want.OutputCap = cmp.Or(want.GetOutputCap(), stored.GetOutputCap())
	want.Prices = cmp.Or(want.GetPrices(), stored.GetPrices())
	switch source := stored.GetWindowSource(); {
	case want.GetContextWindow() > 0:
	case source == transcriptv1.WindowSource_WINDOW_SOURCE_FLAG:
		want.ContextWindow = stored.GetContextWindow()
	case source == transcriptv1.WindowSource_WINDOW_SOURCE_LEARNED:
		want.ContextWindow = stored.GetAssumedWindow()
	}
	return want
}

func sameServer(a, b *transcriptv1.Model) bool {
	return a.GetApi() == b.GetApi() && a.GetBaseUrl() == b.GetBaseUrl()
}
