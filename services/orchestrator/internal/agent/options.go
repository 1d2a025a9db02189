package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/llm"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const maxInstructionBytes, maxSkills = 256 << 10, 200

func checkOptions(options *orchestratorv1.Options) error {
	instructions := 0
	for _, file := range options.GetInstructions() {
		instructions += len(file.GetText())
	}
	switch cost := options.GetMaxCostUsd(); {
	case options.GetMaxSteps() < 0:
		return errors.New("--max-steps cannot be negative; give 0 for no limit")
	case cost < 0 || math.IsNaN(cost):
		return errors.New("--max-cost must be an amount of dollars; give 0 for no limit")
	case options.GetModel().GetContextWindow() < 0:
		return errors.New("--context-window cannot be negative")
	case options.GetPolicy().GetStrategy() == transcriptv1.Strategy_STRATEGY_CHAINED, options.GetPolicy().GetStrategy() == transcriptv1.Strategy_STRATEGY_DIGEST:
		return errors.New("--strategy must be summary, prune or delete")
	case instructions > maxInstructionBytes:
		return fmt.Errorf("the instruction files have %d bytes, and the limit is 256 KiB; move some of their text into skills", instructions)
	case len(options.GetSkills()) > maxSkills:
		return fmt.Errorf("there are %d skills, and the limit is %d; remove some", len(options.GetSkills()), maxSkills)
	}
	return nil
}

// Choose is the stored settings with the model and the policy that the options ask for.
func (services Services) Choose(ctx context.Context, stored *transcriptv1.Settings, options *orchestratorv1.Options) (*transcriptv1.Settings, []string, error) {
	settings := proto.CloneOf(stored)
	model, warnings, err := services.resolve(ctx, stored.GetModel(), options.GetModel())
	if err != nil {
		return nil, nil, err
	}
	model.Prices = cmp.Or(options.GetPrices()[model.GetName()], model.GetPrices())
	settings.Model, settings.Policy = model, cmp.Or(settings.GetPolicy(), &transcriptv1.Policy{})
	proto.Merge(settings.GetPolicy(), options.GetPolicy())

	writer := options.GetPolicy().GetSummaryModel()
	if sameServer(model, stored.GetModel()) {
		writer = cmp.Or(writer, stored.GetPolicy().GetSummaryModel())
	}
	settings.Policy.SummaryModel = nil
	if name := writer.GetName(); name != "" && name != model.GetName() {
		want := &transcriptv1.Model{Name: name, Api: model.GetApi(), BaseUrl: model.GetBaseUrl(), ContextWindow: writer.GetContextWindow(), WindowSource: writer.GetWindowSource(), Prices: writer.GetPrices()}
		resolved, more, err := llm.Resolve(ctx, services.Credentials, want)
		if err != nil {
			return nil, nil, status.Error(codes.FailedPrecondition, "--summary-model: "+err.Error())
		}
		resolved.Prices = cmp.Or(options.GetPrices()[name], resolved.GetPrices())
		settings.Policy.SummaryModel, warnings = resolved, append(warnings, more...)
	}
	return settings, warnings, nil
}

// resolve looks a model up anew, and keeps what the session has been told or has learned of it.
func (services Services) resolve(ctx context.Context, stored, given *transcriptv1.Model) (*transcriptv1.Model, []string, error) {
	want := mergeModel(stored, given, services.Credentials.NamesServer(stored.GetApi()))
	model, warnings, err := llm.Resolve(ctx, services.Credentials, want)
	if err != nil {
		return nil, nil, status.Error(codes.FailedPrecondition, err.Error())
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

// mergeSpec replaces each list that is given, so that a repeated flag does not pile up.
func mergeSpec(stored, given *sandboxv1.Spec) *sandboxv1.Spec {
	spec := proto.CloneOf(cmp.Or(stored, &sandboxv1.Spec{}))
	if given.GetImage() != "" || given.GetDockerfile() != "" {
		spec.Image, spec.Dockerfile = "", ""
	}
	if len(given.GetMounts()) > 0 {
		spec.Mounts = nil
	}
	if len(given.GetPublish()) > 0 {
		spec.Publish = nil
	}
	proto.Merge(spec, given)
	return spec
}
