package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/rpc"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/branch"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
	"github.com/longhaul/longhaul/services/orchestrator/internal/history"
	"github.com/longhaul/longhaul/services/orchestrator/internal/sandbox"
)

const dropUploadWithin = 5 * time.Minute

// shellPlan is the sandbox that a shell gets.
type shellPlan struct {
	// id stands for a session's. With that of a real one, what the user does would count as its model's.
	id   string
	spec *sandboxv1.Spec
	host sandbox.Host
	// session is nil unless one was named.
	session  *transcriptv1.Session
	clone    *branch.Clone
	prepared *sandboxv1.PrepareResponse
	notices  []string
}

// run returns when all that the shell has held is free.
func (c *shellCall) run(ctx context.Context) error {
	plan, err := c.server.planShell(ctx, c.open)
	if err != nil {
		return err
	}
	if plan.session == nil && plan.spec.GetUpload() != "" {
		defer dropUpload(ctx, plan)
	}
	if err := c.server.acquireSlot(); err != nil {
		return err
	}
	defer c.server.releaseSlot()

	if plan.clone != nil && !plan.spec.GetReadOnly() && !plan.session.GetInUse() {
		// A turn, an undo or a landing could overwrite the user's edits.
		_, release, err := history.Hold(ctx, c.server.services.Store, plan.session.GetId())
		if err != nil {
			return err
		}
		defer release()
	}
	if plan.session.GetInUse() {
		c.tell(events.Notice(plan.standAside()))
	}
	if plan.prepared, err = sandbox.Prepare(ctx, plan.host.Sandboxes(), plan.spec, c.tell); err != nil {
		return err
	}
	if plan.prepared.GetHeedsEnvironment() || c.open.GetTerminal() == nil {
		return c.runIn(ctx, plan)
	}
	return status.Error(codes.FailedPrecondition, "the sandbox service is too old to give a terminal; upgrade it, or pipe the commands in")
}

func (c *shellCall) runIn(ctx context.Context, plan shellPlan) error {
	c.notify(append(plan.notices, plan.prepared.GetNotices()...))
	box := sandbox.New(plan.host.Sandboxes(), plan.id, plan.spec, plan.prepared)
	box.OnRefused = func(host string) {
		_ = c.send(&orchestratorv1.ShellResponse{Event: &orchestratorv1.ShellResponse_RefusedHost{RefusedHost: host}})
	}
	defer box.Close()
	if plan.clone != nil && !plan.spec.GetReadOnly() {
		notices, err := plan.clone.BeginShell(ctx, box, c.open.GetCheckout())
		if c.notify(notices); err != nil {
			return err
		}
		defer func() { c.exit.Notices = plan.clone.EndShell(ctx) }()
	}
	if !plan.session.GetInUse() {
		err := box.SetUp(ctx, plan.session == nil, c.tell)
		if failed, isCommand := errors.AsType[*sandbox.SetupError](err); isCommand {
			c.tell(events.Notice(failed.Error() + "; a run would stop here"))
		} else if err != nil {
			return err
		}
	}
	defer box.AwaitRefusals()
	return c.converse(ctx, box, plan)
}

func (c *shellCall) notify(notices []string) {
	for _, notice := range notices {
		c.tell(events.Notice(notice))
	}
}

func (s *Server) planShell(ctx context.Context, open *orchestratorv1.OpenShell) (plan shellPlan, err error) {
	given := open.GetSandbox()
	if given.GetBranch() != nil {
		return plan, status.Error(codes.InvalidArgument, "a shell makes no clone: leave out Spec.branch, and name the session that has one")
	}
	var stored *sandboxv1.Spec
	if open.GetSessionId() != "" {
		if plan.session, err = s.find(ctx, open.GetSessionId()); err != nil {
			return plan, err
		}
		if parent := plan.session.GetParent(); parent != nil {
			return plan, status.Errorf(codes.FailedPrecondition, "session %s is a sub-agent or a reviewer, which has no sandbox of its own; name %s", plan.session.GetId(), parent.GetSessionId())
		}
		if stored, err = s.specOf(ctx, plan.session.GetId()); err != nil {
			return plan, err
		}
	}
	plan.id = "shell-" + strings.ToLower(rand.Text()[:8])
	plan.spec, plan.notices = sandbox.Merge(stored, given)
	spec := plan.spec
	if !open.GetWorkspaceNamed() {
		spec.Workspace = cmp.Or(stored.GetWorkspace(), plan.session.GetWorkspace(), given.GetWorkspace())
	}
	if (stored.GetBranch() != nil || stored.GetUpload() != "") && (spec.GetWorkspace() != stored.GetWorkspace() || spec.GetUpload() != stored.GetUpload()) {
		return plan, status.Errorf(codes.InvalidArgument, "the session works in its own copy of %q; leave out Spec.workspace", stored.GetWorkspace())
	}
	if err := sandbox.CheckWorkspace(spec.GetWorkspace(), open.GetWorkspaceNamed() || stored != nil || spec.GetContainer() != ""); err != nil {
		return plan, err
	}
	if plan.host, err = s.services.Hosts.For(ctx, spec); err == nil && spec.GetBranch() != nil {
		plan.clone = branch.For(plan.host, plan.session.GetId(), spec)
	}
	return plan, err
}

// standAside keeps the shell out of the way of a session that is in use, and says how.
func (p shellPlan) standAside() string {
	p.spec.Publish = nil
	notice := fmt.Sprintf("session %s is in use, so this container has no set-up and no published port", p.session.GetId())
	if p.clone != nil {
		p.spec.ReadOnly, p.spec.GitWrite = new(true), nil
		notice += ", and the clone is read-only"
	}
	return notice
}

// dropUpload claims the upload, since only the end of a claim deletes one. Any sooner, a kill would leave it claimed for good.
func dropUpload(ctx context.Context, plan shellPlan) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), dropUploadWithin)
	defer cancel()
	// The claim holds even if the snapshot fails.
	_, _ = plan.host.Workspaces().Checkpoint(ctx, &sandboxv1.CheckpointRequest{SessionId: plan.id, Upload: plan.spec.GetUpload(), Turn: 1})
	if _, err := plan.host.Workspaces().Forget(ctx, &sandboxv1.ForgetRequest{SessionId: plan.id}); err != nil {
		slog.WarnContext(ctx, "a shell's upload is left", "upload", plan.spec.GetUpload(), "error", rpc.Message(err))
	}
}
