package session

import (
	"cmp"
	"context"
	"fmt"
	"slices"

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
	spec, notices := sandbox.Merge(stored.GetSandbox(), options.GetSandbox())
	// A running container gets no folder from us.
	inContainer := spec.GetContainer() != ""
	if inContainer && !open.GetWithoutSandbox() && len(likelyLimits(options, last).GetProtect()) > 0 {
		return p, status.Error(codes.InvalidArgument, "Options.protect runs the check in a fresh container, which Spec.container cannot give: leave out one of the two")
	}
	if err := sandbox.CheckWorkspace(workspace, options.GetWorkspaceNamed() || stored.GetSandbox() != nil || inContainer); err != nil {
		return p, err
	}
	if err := branch.CheckOptions(stored.GetSandbox(), options); err != nil {
		return p, err
	}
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
	if p.prepared != nil {
		warnings = slices.Concat(warnings, notices, sandboxNotices(stored.GetSandbox(), spec, p.prepared))
	}
	for _, warning := range warnings {
		send(events.Notice(warning))
	}
	switch {
	case p.prepared == nil, inContainer:
	case spec.GetDockerfile() != "":
		spec.BuiltImage = p.prepared.GetImage()
	default:
		// The files that the model writes must not change the choice on a resume.
		spec.Image, spec.BuiltImage = p.prepared.GetImage(), ""
	}
	if spec.GetDevcontainer() && p.prepared != nil {
		spec.DevcontainerSettings = &sandboxv1.DevcontainerSettings{Env: p.prepared.GetEnv(), Setup: p.prepared.GetSetup()}
	}
	p.settings.Sandbox = spec
	return p, nil
}

// sandboxNotices is what the user should know of a sandbox. What they have been told in this session is left out.
func sandboxNotices(stored, spec *sandboxv1.Spec, prepared *sandboxv1.PrepareResponse) (notices []string) {
	if stored == nil || stored.GetDevcontainer() != spec.GetDevcontainer() {
		notices = prepared.GetNotices()
	}
	if name := spec.GetContainer(); name != stored.GetContainer() {
		undo := "Its folder is this one, so OrchestratorService.GetDiff and OrchestratorService.Undo cover that, and nothing else in it"
		if !prepared.GetContainer().GetSharesWorkspace() {
			undo = "Its folder is no mount of this one, so OrchestratorService.GetDiff and OrchestratorService.Undo do not work"
		}
		notices = append(notices, fmt.Sprintf("the hardening of %q is its owner's: commands have its rights, mounts and network, and .git is not guarded. %s", name, undo))
	}
	if len(spec.GetAllowHosts()) > 0 && prepared.GetNetwork() == "none" {
		notices = append(notices, "the sandbox's network is none, so it reaches no host of Spec.allow_hosts")
	}
	return notices
}

// readOnly is the sandbox of the children that only read. It runs beside the session's own, which holds the ports.
// A container that is not ours has no read-only view.
func readOnly(spec *sandboxv1.Spec) *sandboxv1.Spec {
	if spec = proto.CloneOf(spec); spec.GetContainer() != "" {
		return spec
	}
	spec.ReadOnly, spec.GitWrite, spec.Publish = new(true), nil, nil
	for _, mount := range spec.GetMounts() {
		mount.ReadOnly = true
	}
	return spec
}
