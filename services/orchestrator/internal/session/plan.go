package session

import (
	"cmp"
	"context"

	"golang.org/x/sync/errgroup"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/agent"
	"github.com/longhaul/longhaul/services/orchestrator/internal/branch"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
	"github.com/longhaul/longhaul/services/orchestrator/internal/history"
	"github.com/longhaul/longhaul/services/orchestrator/internal/models"
	"github.com/longhaul/longhaul/services/orchestrator/internal/sandbox"
)

// plan is the model and the sandbox that an opening has settled on.
type plan struct {
	settings *transcriptv1.Settings
	host     sandbox.Host
	// prepared is nil for an opening without a sandbox.
	prepared *sandboxv1.PrepareResponse
}

// newPlan lays the options over what the session had, and checks that it can all be had. The log is nil for a new session.
func newPlan(ctx context.Context, services agent.Services, open *orchestratorv1.Open, log *history.Log, send func(*events.Event)) (p plan, err error) {
	options, workspace := open.GetOptions(), open.GetOptions().GetSandbox().GetWorkspace()
	var stored *transcriptv1.Settings
	var last *transcriptv1.Turn
	if log != nil {
		last = log.Session.GetLastTurn()
		if stored = log.Context.GetSettings(); !options.GetWorkspaceNamed() {
			workspace = cmp.Or(stored.GetSandbox().GetWorkspace(), log.Session.GetWorkspace())
		}
	}
	if !open.GetWithoutSandbox() && len(options.GetProtect()) > 0 && likelyLimits(options, last).GetUntil() == "" {
		return p, status.Error(codes.InvalidArgument, errProtectAlone.Error())
	}
	if err := sandbox.CheckWorkspace(workspace, options.GetWorkspaceNamed() || stored.GetSandbox() != nil); err != nil {
		return p, err
	}
	if err := branch.CheckOptions(stored.GetSandbox(), options); err != nil {
		return p, err
	}
	spec := mergeSpec(stored.GetSandbox(), options.GetSandbox())
	if old := stored.GetSandbox(); old.GetUpload() != "" && (workspace != old.GetWorkspace() || spec.GetUpload() != old.GetUpload()) {
		return p, status.Errorf(codes.FailedPrecondition,
			"the session works on an uploaded copy of %s, which a move would delete; leave out Spec.workspace, or pull it and start a new session", old.GetWorkspace())
	}
	spec.Workspace = workspace
	if p.host, err = services.Hosts.For(ctx, spec); err != nil {
		return p, err
	}
	spec.Host = p.host.Address

	var warnings []string
	checks, ctx := errgroup.WithContext(ctx)
	checks.Go(func() (err error) {
		p.settings, warnings, err = models.Choose(ctx, services.Credentials, stored, options)
		return err
	})
	if !open.GetWithoutSandbox() {
		checks.Go(func() (err error) {
			p.prepared, err = sandbox.Prepare(ctx, p.host.Sandboxes(), spec, send)
			return err
		})
	}
	if err := checks.Wait(); err != nil {
		return p, err
	}
	for _, warning := range warnings {
		send(events.Notice(warning))
	}
	if spec.GetDockerfile() == "" {
		// The files that the model writes must not change the choice on a resume.
		spec.Image = cmp.Or(p.prepared.GetImage(), spec.GetImage())
	}
	p.settings.Sandbox = spec
	return p, nil
}

// readOnly is the sandbox of the children that only read. It runs beside the session's own, which holds the ports.
func readOnly(spec *sandboxv1.Spec) *sandboxv1.Spec {
	spec = proto.CloneOf(spec)
	spec.ReadOnly, spec.GitWrite, spec.Publish = new(true), nil, nil
	for _, mount := range spec.GetMounts() {
		mount.ReadOnly = true
	}
	return spec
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
	if len(given.GetHidden()) > 0 {
		spec.Hidden = nil
	}
	if len(given.GetPublish()) > 0 {
		spec.Publish = nil
	}
	proto.Merge(spec, given)
	return spec
}
