package cli

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/config"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/remote"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/taskbranch"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

func (a *app) shellCommand() *cobra.Command {
	var to target
	command := &cobra.Command{
		Use:   "shell [flags] [-- COMMAND...]",
		Short: "Open a shell in the sandbox that a run would get",
		Long: `Open a shell, or run a command, in the sandbox that a run with the same flags
would get, after its set-up. It needs no model, and stores no session.
The exit status is that of the shell or the command.

With --continue or --session, the sandbox has that session's settings and files.
What you change in a task's clone is committed to its branch when you leave.`,
		Example: `  agentctl shell
  agentctl shell -- go test ./...
  echo 'make lint' | agentctl shell --continue`,
		Args:              shellArguments,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.action(func(ctx context.Context, args []string) error {
			if a.flags.Changed("branch") || a.settings.Branch != "" {
				return usagef("shell makes no clone, so it takes no --branch; to enter a task's, give --continue or --session ID")
			}
			return a.dial(func(conn grpc.ClientConnInterface) error { return a.shell(ctx, conn, to, args) })
		}),
	}
	a.addTargetFlags(command, &to)
	config.AddFlags(command.Flags(), config.Workspace, config.Image, config.Sandbox)
	command.Flags().Lookup("continue").Usage = "use the settings and files of the folder's latest session"
	command.Flags().Lookup("session").Usage = "use those of the session of this `ID`"
	command.Flags().Lookup("branch-file").Usage = "give the session's clone an ignored `FILE`, such as .env (repeatable)"
	command.Flags().Lookup("branch").Hidden = true
	return command
}

func shellArguments(command *cobra.Command, args []string) error {
	switch {
	case len(args) == 0:
	case command.ArgsLenAtDash() != 0:
		return usagef("put -- before a command, or --session before a session's ID; usage: %s", command.UseLine())
	case args[0] == "":
		return usagef("the command is empty; usage: %s", command.UseLine())
	case slices.ContainsFunc(args, func(word string) bool { return !utf8.ValidString(word) }):
		return usagef("the command is not UTF-8; pipe it in instead")
	}
	return nil
}

func (a *app) shell(ctx context.Context, conn grpc.ClientConnInterface, to target, command []string) (err error) {
	client, shells := a.client(conn), orchestratorv1.NewShellServiceClient(conn)
	if to.latest {
		if to.id, err = a.idOrLatest(ctx, client, nil); err != nil {
			return err
		}
	}
	open, onBranch, err := a.shellOpen(ctx, client, to)
	if err != nil {
		return err
	}
	open.Command = command
	code, err := a.runShell(ctx, shells, open)
	if status.Code(err) == codes.PermissionDenied && to.id == "" {
		code, err = a.runShellInCopy(ctx, client, shells, open)
	}
	switch {
	case status.Code(err) == codes.Unimplemented:
		return errors.New("the orchestrator is too old for 'agentctl shell'; upgrade it")
	case onBranch && errors.Is(err, errInterrupted):
		a.notify([]string{"what was changed in the clone is kept, and " + a.commandFor("pull", to.id) + " brings it back"})
	case onBranch && err == nil:
		err = a.fetchEdits(ctx, a.branches(conn), to.id)
	}
	if err == nil && code != exitDone {
		return exitError{status: code}
	}
	return err
}

// shellOpen gives what a run would open a session with.
func (a *app) shellOpen(ctx context.Context, client orchestrator, to target) (_ *orchestratorv1.OpenShell, onBranch bool, _ error) {
	open, err := a.baseOpen(to)
	if err != nil {
		return nil, false, err
	}
	options := open.GetOptions()
	if err := a.addHostSettings(ctx, options.GetSandbox()); err != nil {
		return nil, false, err
	}
	onBranch, warnings, err := client.Branches.Prepare(ctx, open)
	if err == nil && warnings != nil {
		a.notify(warnings())
	}
	return &orchestratorv1.OpenShell{
		Sandbox: options.GetSandbox(), WorkspaceNamed: options.GetWorkspaceNamed(), SessionId: to.id, Checkout: options.GetCheckout(),
	}, onBranch, err
}

func (a *app) runShellInCopy(ctx context.Context, client orchestrator, shells orchestratorv1.ShellServiceClient, open *orchestratorv1.OpenShell) (int, error) {
	spec := open.GetSandbox()
	a.notify([]string{fmt.Sprintf(
		"the sandbox cannot mount %s, so it gets a copy, without .git and ignored files; what you change there is deleted when you leave", spec.GetWorkspace())})
	notices, err := client.Upload(ctx, spec)
	if a.notify(notices); err != nil {
		return 0, err
	}
	a.warn(remote.Forget(a.settings.DataDir, spec.GetUpload()))
	return a.runShell(ctx, shells, open)
}

// fetchEdits brings back what was committed in a task's clone, and names what was not.
func (a *app) fetchEdits(ctx context.Context, branches taskbranch.Client, id string) error {
	task, err := branches.Find(ctx, id)
	if err != nil {
		return err
	}
	notices, err := task.Fetch(ctx)
	a.notify(append(notices, task.LeftBehind()...))
	return err
}
