package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/llm"
	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

type finding = orchestratorv1.Finding

// Diagnose reports on every part, whichever fails first.
func (s *Server) Diagnose(ctx context.Context, request *orchestratorv1.DiagnoseRequest) (*orchestratorv1.DiagnoseResponse, error) {
	findings := append(s.diagnoseSandbox(ctx, request.GetOptions().GetSandbox()), s.diagnoseModel(ctx, request.GetOptions().GetModel())...)
	_, err := s.services.Store.ListSessions(ctx, &storev1.ListSessionsRequest{Limit: 1})
	return &orchestratorv1.DiagnoseResponse{Findings: append(findings, found("database", "it opens, and can be read", err))}, nil
}

func found(subject, detail string, err error) *finding {
	if err != nil {
		detail = rpc.Message(err)
	}
	return &finding{Subject: subject, Ok: err == nil, Detail: transcript.Clean(detail)}
}

func (s *Server) diagnoseSandbox(ctx context.Context, spec *sandboxv1.Spec) []*finding {
	var checked *sandboxv1.CheckResponse
	host, err := s.services.Hosts.For(ctx, spec)
	if err == nil {
		checked, err = host.Sandboxes().Check(ctx, &sandboxv1.CheckRequest{Spec: spec})
	}
	engine := found("engine", fmt.Sprintf("%s %s at %s", cmp.Or(checked.GetEngineName(), "Docker"), checked.GetEngineVersion(), checked.GetEngineHost()), err)
	image := &finding{Subject: "image", Ok: true, Detail: fmt.Sprintf("%s (%s)", cmp.Or(checked.GetImage(), "to be built"), checked.GetImageReason())}
	subject := "image"
	if spec.GetContainer() != "" {
		subject = "container"
	}
	switch {
	case status.Code(err) == codes.InvalidArgument:
		return []*finding{found(subject, "", err)}
	case status.Code(err) == codes.PermissionDenied && len(spec.GetMounts()) == 0:
		return []*finding{found("engine", "not checked: the sandbox service answers, and a run would upload the workspace to it", nil)}
	case err != nil && spec.GetContainer() != "":
		// The error says whether the engine or the container is at fault.
		return []*finding{found(subject, "", err)}
	case err != nil:
		image.Ok, image.Detail = false, "not checked: mend the engine first"
	case checked.GetImageProblem() != "":
		image.Ok, image.Detail = false, checked.GetImageProblem()
	case checked.GetImage() == "" && checked.GetImagePresent():
		image.Detail = checked.GetImageReason()
	case checked.GetImage() != "" && !checked.GetImagePresent():
		// Some are pulled, and some are built.
		image.Detail += "; the first run will get it"
	}
	findings := []*finding{engine, image}
	if name := spec.GetContainer(); name != "" && err == nil {
		findings = append(findings, diagnoseContainer(name, checked.GetContainer()))
	}
	for _, notice := range checked.GetNotices() {
		findings = append(findings, found("notice", notice, nil))
	}
	return findings
}

func diagnoseContainer(name string, container *sandboxv1.ExistingContainer) *finding {
	if container == nil {
		return found("container", "", errors.New("the sandbox service is too old for Spec.container; upgrade it"))
	}
	undo := "which is no mount of the workspace, so diff and undo do not work"
	if container.GetSharesWorkspace() {
		undo = "which is the workspace"
	}
	return found("container", fmt.Sprintf("%s runs; commands are by %s, in %s, %s", name, cmp.Or(container.GetUser(), "root"), container.GetFolder(), undo), nil)
}

func (s *Server) diagnoseModel(ctx context.Context, want *transcriptv1.Model) []*finding {
	model, warnings, err := llm.Resolve(ctx, s.services.Credentials, want)
	if err != nil {
		return []*finding{found("model", "", err)}
	}
	apis := map[transcriptv1.Api]string{
		transcriptv1.Api_API_CHAT: "Chat Completions", transcriptv1.Api_API_RESPONSES: "Responses", transcriptv1.Api_API_ANTHROPIC: "Anthropic Messages",
	}
	sources := map[transcriptv1.WindowSource]string{
		transcriptv1.WindowSource_WINDOW_SOURCE_FLAG:      "from Model.context_window",
		transcriptv1.WindowSource_WINDOW_SOURCE_SERVER:    "from the server",
		transcriptv1.WindowSource_WINDOW_SOURCE_CATALOGUE: "from the catalogue",
		transcriptv1.WindowSource_WINDOW_SOURCE_DEFAULT:   "a cautious default, as neither the server nor the catalogue knows it; set Model.context_window",
	}
	described := fmt.Sprintf("%s, through %s at %s", model.GetName(), apis[model.GetApi()], cmp.Or(model.GetBaseUrl(), "its provider"))
	window := fmt.Sprintf("%d tokens, %s", model.GetContextWindow(), sources[model.GetWindowSource()])
	if len(warnings) > 0 && model.GetWindowSource() != transcriptv1.WindowSource_WINDOW_SOURCE_DEFAULT {
		window += "; but " + strings.Join(warnings, "; ")
	}
	return []*finding{
		found("model", described, llm.Verify(ctx, s.services.Credentials, model)),
		found("window", window, nil),
	}
}

// ListModels asks the server or the provider.
func (s *Server) ListModels(ctx context.Context, request *orchestratorv1.ListModelsRequest) (*orchestratorv1.ListModelsResponse, error) {
	models, err := llm.List(ctx, s.services.Credentials, request.GetModel())
	if err != nil {
		return nil, status.Error(codes.FailedPrecondition, err.Error())
	}
	return &orchestratorv1.ListModelsResponse{Models: models}, nil
}
