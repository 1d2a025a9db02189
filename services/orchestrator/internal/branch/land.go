package branch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/transcript"
	"github.com/longhaul/longhaul/internal/workspace"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
	"github.com/longhaul/longhaul/services/orchestrator/internal/sandbox"
)

const (
	checkWithin         = 30 * time.Minute
	maxCheckOutputBytes = 2000
)

// Merge is BranchService.MergeBranch.
func (c *Clone) Merge(ctx context.Context, request *orchestratorv1.MergeBranchRequest) (*orchestratorv1.MergeBranchResponse, error) {
	checkout := cmp.Or(request.GetCheckout(), &sandboxv1.Checkout{})
	if err := cmp.Or(checkCheckout(checkout), checkCheckout(request.GetBranch())); err != nil {
		return nil, err
	}
	response := &orchestratorv1.MergeBranchResponse{}
	spec, notices := override(c.spec, request.GetSandbox())
	return response, c.withGitIn(ctx, spec, func(e *editor) (err error) {
		if err := e.recover(ctx); err != nil {
			return err
		}
		protected, err := e.protect(ctx, workspace.AddPatterns(e.work.GetProtect(), request.GetProtect()))
		if err != nil {
			return err
		}
		if response.Notices, err = e.follow(ctx, request.GetBranch()); err != nil {
			return err
		}
		response.Notices = slices.Concat(notices, protected.GetNotices(), response.GetNotices())
		if err := e.mergeForLanding(ctx, checkout, request.GetName()); err != nil {
			return err
		}
		if command := cmp.Or(request.GetCheck(), e.work.GetCheck()); command != "" {
			response.Check = &transcriptv1.Check{Command: command}
		}
		if response.Unfinished = e.work.GetUnfinished(); response.GetUnfinished() != "" {
			return nil
		}
		if response.Tip = e.work.GetTip(); response.GetCheck() == nil {
			return nil
		}
		err = e.check(ctx, response.GetCheck())
		response.Notices = append(response.GetNotices(), e.box.RefusedNotices()...)
		return err
	})
}

// override applies MergeBranchRequest.sandbox.
func override(stored, given *sandboxv1.Spec) (_ *sandboxv1.Spec, notices []string) {
	given = cmp.Or(given, &sandboxv1.Spec{})
	return sandbox.Merge(stored, &sandboxv1.Spec{
		Image: given.GetImage(), Dockerfile: given.GetDockerfile(), Mounts: given.GetMounts(), Env: given.GetEnv(),
		Network: given.GetNetwork(), NetworkIsDefault: given.GetNetworkIsDefault(),
		AllowHosts: given.GetAllowHosts(), AddHosts: given.GetAddHosts(), Setup: given.Setup,
	})
}

func (e *editor) mergeForLanding(ctx context.Context, checkout *sandboxv1.Checkout, name string) error {
	if err := e.save(ctx); err != nil || e.work.GetUnfinished() != "" {
		return err
	}
	if err := e.fetch(ctx, checkout); err != nil {
		return err
	}
	if err := e.acceptLanding(ctx, commitOf(checkout)); err != nil {
		return err
	}
	before := e.work.GetTip()
	if err := e.merge(ctx, commitOf(checkout), name); err != nil {
		return err
	}
	if e.work.GetTip() != before {
		e.work.News = fmt.Sprintf("The user's branch %s has been merged into this one. Read files again before you rely on them.", name)
	}
	// The user's own commits are no part of the session's diff.
	e.work.Base = commitOf(checkout)
	return e.store(ctx)
}

// check runs the set-up, which a merge may have outdated, and a check's command, and fills in its result.
// What they leave in the files is dropped.
func (e *editor) check(ctx context.Context, check *transcriptv1.Check) error {
	e.work.NeedsCheckout = true
	if err := e.store(ctx); err != nil {
		return err
	}
	err := e.box.SetUp(ctx, false, func(*events.Event) {})
	if failed, isCommand := errors.AsType[*sandbox.SetupError](err); isCommand {
		// The model may be able to mend it, as after a merge that outdates a lock file.
		check.Output, err = transcript.Clean(failed.Output+"\n[the check did not run, as "+failed.Error()+"]"), nil
	} else if err == nil && len(e.work.GetProtect()) > 0 {
		check.NotCounted, err = e.box.InProtectedCopy(func(fresh *sandbox.Box) error { return runCheck(ctx, fresh, check) })
	} else if err == nil {
		err = runCheck(ctx, e.box, check)
	}
	return cmp.Or(err, e.checkout(ctx))
}

func runCheck(ctx context.Context, box *sandbox.Box, check *transcriptv1.Check) error {
	var output strings.Builder
	exit, err := box.Exec(ctx, check.GetCommand(), checkWithin, &output)
	if exit.GetTimedOut() {
		output.WriteString("\n[timed out after 30 minutes]")
	}
	check.Passed = exit != nil && exit.GetCode() == 0 && !exit.GetTimedOut()
	check.Output = transcript.Clean(transcript.Tail(output.String(), maxCheckOutputBytes))
	return err
}

// Bundle is BranchService.FetchBundle.
func (c *Clone) Bundle(ctx context.Context, request *orchestratorv1.FetchBundleRequest, out io.Writer) error {
	commits := append([]string{request.GetCommit()}, request.GetHave()...)
	if err := checkHashes(commits...); err != nil {
		return err
	}
	return c.withGit(ctx, func(e *editor) error {
		if request.GetPath() != "." && !slices.Contains(e.work.GetSubmodules(), request.GetPath()) {
			return status.Errorf(codes.InvalidArgument, "the clone has no submodule %.200q", request.GetPath())
		}
		return e.stream(ctx, strings.NewReader(""), out, append([]string{"bundle", request.GetPath()}, commits...)...)
	})
}
