package server

import (
	"context"

	"google.golang.org/grpc"

	analysisv1 "github.com/longhaul/longhaul/proto/longhaul/analysis/v1"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/analysis"
	"github.com/longhaul/longhaul/services/orchestrator/internal/models"
	"github.com/longhaul/longhaul/services/orchestrator/internal/outcome"
	"github.com/longhaul/longhaul/services/orchestrator/internal/sandbox"
)

// Analyzer implements AnalysisService. Each analysis counts as one of its server's open sessions.
type Analyzer struct {
	analysisv1.UnimplementedAnalysisServiceServer
	Server *Server
}

// Analyze implements AnalysisService.
func (a Analyzer) Analyze(request *analysisv1.AnalyzeRequest, stream grpc.ServerStreamingServer[analysisv1.AnalyzeResponse]) error {
	ctx, cancel := context.WithCancelCause(stream.Context())
	defer cancel(nil)
	defer context.AfterFunc(a.Server.serving, func() { cancel(outcome.ErrStopped) })()
	if err := a.Server.acquireSlot(); err != nil {
		return err
	}
	defer a.Server.releaseSlot()

	services, spec := a.Server.services, request.GetSandbox()
	if err := sandbox.CheckWorkspace(spec.GetWorkspace(), request.GetWorkspaceNamed()); err != nil {
		return err
	}
	chosen, warnings, err := models.Choose(ctx, services.Credentials, nil, &orchestratorv1.Options{Model: request.GetModel(), Policy: request.GetPolicy(), Prices: request.GetPrices()})
	if err != nil {
		return err
	}
	publish := func(event *analysis.Event) {
		_ = stream.Send(event) // A broken stream also cancels its context.
	}
	for _, warning := range warnings {
		publish(&analysis.Event{Event: &analysisv1.AnalyzeResponse_Notice{Notice: warning}})
	}
	result, err := analysis.Run(ctx, services, analysis.Job{
		Question: request.GetQuestion(), Model: chosen.GetModel(), Policy: chosen.GetPolicy(), Settings: request.GetSettings(),
		Spec: spec, Prices: request.GetPrices(), Publish: publish,
	})
	if err != nil {
		return err
	}
	return stream.Send(&analysis.Event{Event: &analysisv1.AnalyzeResponse_Result{Result: result}})
}
