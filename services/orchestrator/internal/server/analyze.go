package server

import (
	"context"

	"google.golang.org/grpc"

	analysisv1 "github.com/longhaul/longhaul/proto/longhaul/analysis/v1"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/agent"
	"github.com/longhaul/longhaul/services/orchestrator/internal/analysis"
)

// Analyzer implements AnalysisService. Each analysis counts as one of its server's open sessions.
type Analyzer struct {
	analysisv1.UnimplementedAnalysisServiceServer
	Server *Server
}

// Analyze implements AnalysisService.
func (a Analyzer) Analyze(request *analysisv1.AnalyzeRequest, stream grpc.ServerStreamingServer[analysisv1.AnalyzeResponse]) error {
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	defer context.AfterFunc(a.Server.serving, cancel)()
	if err := a.Server.takePlace(); err != nil {
		return err
	}
	defer a.Server.freePlace()

	services, spec := a.Server.services, request.GetSandbox()
	if err := agent.CheckWorkspace(spec.GetWorkspace(), request.GetWorkspaceNamed()); err != nil {
		return err
	}
	host, err := services.Hosts.For(ctx, spec)
	if err != nil {
		return err
	}
	spec.Host = host.Address
	chosen, warnings, err := services.Choose(ctx, &transcriptv1.Settings{}, &orchestratorv1.Options{Model: request.GetModel(), Policy: request.GetPolicy(), Prices: request.GetPrices()})
	if err != nil {
		return err
	}
	publish := func(event *analysis.Event) {
		_ = stream.Send(event) // A broken stream also cancels its context.
	}
	for _, warning := range warnings {
		publish(&analysis.Event{Event: &analysisv1.AnalyzeResponse_Notice{Notice: warning}})
	}
	result, err := analysis.Run(ctx, services.Analysis(), analysis.Job{
		Question: request.GetQuestion(), Model: chosen.GetModel(), Policy: chosen.GetPolicy(), Settings: request.GetSettings(),
		Spec: spec, Sandboxes: host.Sandboxes(), Publish: publish,
	})
	if err != nil {
		return err
	}
	return stream.Send(&analysis.Event{Event: &analysisv1.AnalyzeResponse_Result{Result: result}})
}
