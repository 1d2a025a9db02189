package analysis

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/longhaul/longhaul/internal/llm"
	analysisv1 "github.com/longhaul/longhaul/proto/longhaul/analysis/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/models"
)

const (
	maxDepth          = 4
	maxConcurrency    = 64
	maxSubpromptChars = 4_000_000
)

// check refuses settings that are out of range, and names the first.
func check(settings *analysisv1.Settings) error {
	const unbounded = math.MaxFloat64
	for _, setting := range []struct {
		name        string
		value, most float64
	}{
		{"depth", float64(settings.GetDepth()), maxDepth},
		{"iterations", float64(settings.GetIterations()), unbounded},
		{"concurrency", float64(settings.GetConcurrency()), maxConcurrency},
		{"subprompt_chars", float64(settings.GetSubpromptChars()), maxSubpromptChars},
		{"cell_timeout", settings.GetCellTimeout().AsDuration().Seconds(), unbounded},
		{"consecutive_errors", float64(settings.GetConsecutiveErrors()), unbounded},
		{"max_subcalls", float64(settings.GetMaxSubcalls()), unbounded},
		{"max_cost_usd", settings.GetMaxCostUsd(), unbounded},
		{"max_tokens", float64(settings.GetMaxTokens()), unbounded},
		{"max_time", settings.GetMaxTime().AsDuration().Seconds(), unbounded},
		{"worker_model.context_window", float64(settings.GetWorkerModel().GetContextWindow()), unbounded},
		{"root.temperature", settings.GetRoot().GetTemperature(), 2},
		{"root.top_p", settings.GetRoot().GetTopP(), 1},
		{"root.max_output_tokens", float64(settings.GetRoot().GetMaxOutputTokens()), unbounded},
		{"worker.temperature", settings.GetWorker().GetTemperature(), 2},
		{"worker.top_p", settings.GetWorker().GetTopP(), 1},
		{"worker.max_output_tokens", float64(settings.GetWorker().GetMaxOutputTokens()), unbounded},
	} {
		if setting.value >= 0 && setting.value <= setting.most {
			continue
		}
		mend := "0 or more"
		if setting.most != unbounded {
			mend = fmt.Sprintf("from 0 to %.0f", setting.most)
		}
		return status.Errorf(codes.InvalidArgument, "Settings.%s is %.10g; it must be %s", setting.name, setting.value, mend)
	}
	return nil
}

// completeSettings fills in the defaults, and looks up the worker model. It may give warnings.
func completeSettings(ctx context.Context, credentials llm.Credentials, job Job) (*analysisv1.Settings, []string, error) {
	if err := check(job.Settings); err != nil {
		return nil, nil, err
	}
	sampling := func() *analysisv1.Sampling { return &analysisv1.Sampling{MaxOutputTokens: 16_000} }
	settings := &analysisv1.Settings{
		Image: "python:3-slim", Root: sampling(), Worker: sampling(),
		Depth: 1, Iterations: 30, Concurrency: 4, ConsecutiveErrors: 5, MaxSubcalls: 1000,
	}
	proto.Merge(settings, job.Settings)
	settings.CellTimeout = durationpb.New(cmp.Or(settings.GetCellTimeout().AsDuration(), time.Minute))

	worker, warnings, err := models.Beside(ctx, credentials, job.Model, settings.GetWorkerModel(), job.Prices)
	if err != nil {
		return nil, nil, status.Errorf(codes.FailedPrecondition, "Settings.worker_model: %v", err)
	}
	for i, warning := range warnings {
		warnings[i] = strings.ReplaceAll(warning, "Model.context_window", "Settings.worker_model.context_window")
	}
	settings.WorkerModel = cmp.Or(worker, job.Model)
	settings.SubpromptChars = cmp.Or(settings.GetSubpromptChars(), 2*min(settings.GetWorkerModel().GetContextWindow(), maxSubpromptChars/2))

	for _, model := range []*transcriptv1.Model{job.Model, settings.GetWorkerModel(), job.Policy.GetSummaryModel()} {
		if settings.GetMaxCostUsd() > 0 && model != nil && model.GetPrices() == nil {
			return nil, nil, status.Errorf(codes.FailedPrecondition,
				"a budget in dollars needs the price of %s; add Options.prices[%[1]q], or use Settings.max_tokens", model.GetName())
		}
	}
	return settings, warnings, nil
}
