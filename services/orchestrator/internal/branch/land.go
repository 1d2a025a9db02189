package branch

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/transcript"
	"github.com/longhaul/longhaul/internal/workspace"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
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
	return response, c.withGitIn(ctx, override(c.spec, request.GetSandbox()), func(e *editor) (err error) {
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
		response.Notices = append(protected.GetNotices(), response.GetNotices()...)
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
		return e.check(ctx, response.GetCheck())
	})
}

// override applies MergeBranchRequest.sandbox.
func override(stored, given *sandboxv1.Spec) *sandboxv1.Spec {
	spec := proto.CloneOf(stored)
	if given.GetImage() != "" || given.GetDockerfile() != "" {
		spec.Image, spec.Dockerfile = given.GetImage(), given.GetDockerfile()
	}
	if len(given.GetMounts()) > 0 {
		spec.Mounts = given.GetMounts()
	}
	spec.Network, spec.Env = cmp.Or(given.GetNetwork(), spec.GetNetwork()), given.GetEnv()
	return spec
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

// check runs a check's command, and fills in its result. What the command leaves in the files is dropped.
func (e *editor) check(ctx context.Context, check *transcriptv1.Check) (err error) {
	if len(e.work.GetProtect()) > 0 {
		check.NotCounted, err = e.box.InProtectedCopy(func(fresh *sandbox.Box) error { return runCheck(ctx, fresh, check) })
		return err
	}
	e.work.NeedsCheckout = true
	if err := e.store(ctx); err != nil {
		return err
	}
	if err := runCheck(ctx, e.box, check); err != nil {
		return err
	}
	return e.checkout(ctx)
}

func runCheck(ctx context.Context, box *sandbox.Box, check *transcriptv1.Check) error {
	var output string
	err := box.Use(ctx, func(id string) error {
		stream, err := box.Client.Exec(ctx, &sandboxv1.ExecRequest{SandboxId: id, Command: check.GetCommand(), Timeout: durationpb.New(checkWithin)})
		if err != nil {
			return err
		}
		for response, err := range rpc.Each(stream) {
			if err != nil {
				return err
			}
			output = transcript.Tail(output+string(response.GetOutput()), maxCheckOutputBytes)
			if exit := response.GetExit(); exit.GetTimedOut() {
				output += "\n[timed out after 30 minutes]"
			} else if exit != nil {
				check.Passed = exit.GetCode() == 0
			}
		}
		return nil
	})
	check.Output = transcript.Clean(output)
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
