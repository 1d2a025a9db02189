package cli

import (
	"cmp"
	"context"
	"os"
	"path/filepath"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/hostgit"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/sessionclient"
	"github.com/longhaul/longhaul/internal/demo"
	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/shellquote"
	"github.com/longhaul/longhaul/internal/stack"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

// demoProtection tells the second story, in a temporary folder with a repository and a database of its own.
// It needs git, here and in the image, and the demo does not fail for the lack of that.
func (a *app) demoProtection(ctx context.Context) error {
	folder, err := os.MkdirTemp("", "longhaul-demo-")
	if err != nil {
		return err
	}
	repository, s := filepath.Join(folder, "leap"), a.settings
	skip := func(cause error) error {
		a.stderr.say("! the second story was left out: " + rpc.Message(cause))
		return os.RemoveAll(folder)
	}
	if err := os.CopyFS(repository, demo.LeapFiles()); err != nil {
		return err
	}
	if err := hostgit.Create(ctx, repository, "Add leap.sh and its tests"); err != nil {
		return cmp.Or(ctx.Err(), skip(err))
	}
	s.Workspace, s.DataDir, s.Model = repository, filepath.Join(folder, "data"), demo.LeapModel
	s.Branch, s.Until, s.Protect = "fix/leap", demo.LeapCheck, []string{demo.LeapTests}
	open, err := a.baseOpen(target{})
	if err == nil {
		err = a.addHostSettings(ctx, open.GetOptions().GetSandbox())
	}
	if err != nil {
		return err
	}
	a.stderr.say("\nA second story: this model changes a test to make it pass.")
	a.stderr.sayf("\n$ agentctl run --branch %s --until %s --protect %s %s", s.Branch, shellquote.IfNeeded(s.Until), demo.LeapTests, shellquote.IfNeeded(demo.LeapTask))
	shown := &progress{out: a.stderr}
	err = embed(stack.Config{DataDir: s.DataDir}, func(conn grpc.ClientConnInterface) error {
		if err := a.runTurn(ctx, a.client(conn), open, sessionclient.Prompt(&orchestratorv1.Prompt{Text: demo.LeapTask}), shown); err != nil {
			return err
		}
		a.stderr.say("\n$ agentctl land")
		s.Branch = ""
		return a.land(ctx, conn, []string{shown.session.GetId()}, false)
	})
	switch {
	case shown.session == nil && status.Code(err) == codes.FailedPrecondition:
		return skip(err)
	case err == nil:
		a.stderr.sayf("\nTo see what landed:\n  git -C %s log -p -1", shellquote.IfNeeded(repository))
	}
	return err
}
