package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/config"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/flagnames"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/hostgit"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/sessionclient"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/taskbranch"
	"github.com/longhaul/longhaul/internal/workspace"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func (a *app) branches(conn grpc.ClientConnInterface) taskbranch.Client {
	return taskbranch.Client{
		Orchestrator: orchestratorv1.NewOrchestratorServiceClient(conn),
		Branches:     orchestratorv1.NewBranchServiceClient(conn),
		Locate:       a.locateRepository,
		Files:        a.settings.BranchFiles,
	}
}

// locateRepository prefers the current worktree. An orchestrator elsewhere never chooses which repository is read or written.
func (a *app) locateRepository(ctx context.Context, workspace string) (*hostgit.Repository, error) {
	folder, err := a.settings.Folder()
	if err != nil {
		return nil, asUsage(err)
	}
	here, hereErr := hostgit.Open(ctx, folder)
	if a.flags.Changed("workspace") {
		return here, hereErr
	}
	there, err := hostgit.Open(ctx, workspace)
	switch {
	case err == nil && hereErr == nil && here.CommonDir == there.CommonDir:
		return here, nil
	case err == nil && a.settings.Addr == "":
		return there, nil
	}
	return nil, fmt.Errorf("the session's branch belongs to the repository at %q; go there, or name a clone of it with 'agentctl pull --workspace'", workspace)
}

// addHostSettings tells a sandbox what only the client knows: the task's branch, who commits, and what to keep from the model.
func (a *app) addHostSettings(ctx context.Context, spec *sandboxv1.Spec) error {
	if name := a.settings.Branch; name != "" {
		spec.Branch = &sandboxv1.Branch{Name: name}
	} else if a.flags.Changed("branch") {
		return usagef("--branch is empty; give the name of the branch that the work should come back as")
	}
	if spec.GetBranch() != nil || spec.GetGitWrite() {
		spec.GitUser = hostgit.User(ctx, spec.GetWorkspace())
	}
	spec.Hidden = a.privatePaths()
	return nil
}

func (a *app) landCommand() *cobra.Command {
	var force bool
	command := &cobra.Command{
		Use:   "land [ID]",
		Short: "Merge a task's branch into yours, if its check passes",
		Long: `Merge your current branch into the task's, in the sandbox, run the session's
check there, and only then fast-forward your branch. A conflict or a failing
check goes back to the model as a turn. Nothing that the task wrote runs here.
A branch that has changed files under --protect, or fails its --review, is refused.`,
		Example:           "  agentctl land\n  agentctl land 3f9a --until 'make test' --max-cost 2",
		Args:              arguments(0, 1),
		ValidArgsFunction: a.completeFirstID,
		RunE: a.action(func(ctx context.Context, args []string) error {
			if len(args) > 0 {
				if err := a.adopt(ctx, args[0]); err != nil {
					return err
				}
			}
			return a.dial(func(conn grpc.ClientConnInterface) error { return a.land(ctx, conn, args, force) })
		}),
	}
	config.AddFlags(command.Flags(), sessionFlags...)
	command.Flags().Lookup("until").Usage = "the `COMMAND` that must succeed (default: the session's latest --until)"
	command.Flags().Lookup("protect").Usage = "protect files that match `GLOB`, besides those that the session does (repeatable)"
	command.Flags().BoolVar(&force, "force", false, "land changes to protected files, and work that its reviewer has not approved; the check must still pass")
	for _, name := range []string{"branch", "workspace", "read-only", "git-write"} {
		command.Flags().Lookup(name).Hidden = true
	}
	return command
}

func (a *app) land(ctx context.Context, conn grpc.ClientConnInterface, args []string, force bool) error {
	if a.flags.Changed("branch") {
		return usagef("land takes a session's ID, not --branch; 'agentctl sessions list' shows the IDs")
	}
	if err := workspace.CheckPatterns(a.settings.Protect); err != nil {
		return usagef("%s", flagnames.Replace(err.Error()))
	}
	client := a.client(conn)
	id, err := a.idOrLatest(ctx, client, args)
	if err != nil {
		return err
	}
	task, err := a.branches(conn).Find(ctx, id)
	if err != nil {
		return err
	}
	options, err := a.settings.Options()
	if err != nil {
		return asUsage(err)
	}
	check, err := a.landingCheck(ctx, conn, task.ID)
	if err != nil {
		return err
	}
	merged, err := task.Land(ctx, taskbranch.Landing{
		Check: check, Protect: a.settings.Protect, Sandbox: options.GetSandbox(), Force: force,
		Notify: func(notices ...string) { a.notify(notices) },
		Turn: func(ctx context.Context, prompt string, kept *transcriptv1.Limits) error {
			return a.repair(ctx, client, task.ID, prompt, kept)
		},
	})
	switch {
	case errors.Is(err, taskbranch.ErrNothingToLand):
		if a.stderr.say(err.Error()); a.wantsJSON() {
			return a.stdout.json(&orchestratorv1.MergeBranchResponse{})
		}
		return nil
	case errors.Is(err, taskbranch.ErrGaveUp):
		return exitError{exitIncomplete, err.Error()}
	case err != nil:
		return err
	case merged.GetCheck() == nil:
		a.stderr.say("! the session has no check, so nothing was tested; --until gives one")
	default:
		a.stderr.say("the check passed: " + merged.GetCheck().GetCommand())
	}
	if a.wantsJSON() {
		return a.stdout.json(merged)
	}
	a.stdout.sayf("Landed %s: %s is at %.12s.", task.Name, task.Repository.Branch(ctx), merged.GetTip())
	return nil
}

// landingCheck is the session's own check, unless it has none or the command line gives another.
func (a *app) landingCheck(ctx context.Context, conn grpc.ClientConnInterface, id string) (string, error) {
	found, err := a.branches(conn).Branches.GetBranch(ctx, &orchestratorv1.GetBranchRequest{SessionId: id})
	if err != nil {
		return "", err
	}
	own, given := found.GetClone().GetWork().GetCheck(), a.settings.Until
	switch {
	case own == "" || own == given:
		return given, nil
	case given == "" || !a.flags.Changed("until"):
		return own, nil
	}
	a.notify([]string{fmt.Sprintf("--until replaces the session's check, %q, with %q", own, given)})
	return given, nil
}

// repair gives the model a turn to resolve a conflict, or to make the check pass.
func (a *app) repair(ctx context.Context, client orchestrator, id, prompt string, kept *transcriptv1.Limits) error {
	open, warnings, err := a.fullOpen(ctx, client, target{id: id})
	if err != nil {
		return err
	}
	a.notify(warnings)
	options := open.GetOptions()
	options.Until, options.Protect = kept.GetUntil(), kept.GetProtect()
	// What is to be mended, such as a conflict in a manifest, may break the set-up too.
	options.SetupMayFail = true
	switch {
	case !kept.GetReview() || options.GetReview():
	case options.GetDefaults().GetReview():
		options.Review = new(true)
	default:
		a.notify([]string{"--review=false drops the session's review"})
	}
	if kept.GetUntil() == "" {
		// Only a check can be protected. The landing still refuses changes to those files.
		options.Protect = nil
	}
	return a.runTurn(ctx, client, open, sessionclient.Prompt(&orchestratorv1.Prompt{Text: prompt}), &progress{out: a.stderr, withPrompts: true})
}

// pulledBranch is what `pull --json` prints for a session on a branch.
type pulledBranch struct {
	Folder string `json:"folder"`
	Branch string `json:"branch"`
	Commit string `json:"commit"`
}

// pullAny fetches the commits of a session on a branch, and else the files of an uploaded workspace.
func (a *app) pullAny(ctx context.Context, args []string) error {
	if err := a.adoptServices(ctx, args); err != nil {
		return err
	}
	return a.dial(func(conn grpc.ClientConnInterface) error {
		task, err := a.branches(conn).Find(ctx, args[0])
		if errors.Is(err, taskbranch.ErrNoBranch) {
			return a.pull(ctx, a.client(conn), args)
		} else if err != nil {
			return err
		}
		notices, err := task.Fetch(ctx)
		if a.notify(append(notices, task.LeftBehind()...)); err != nil {
			return err
		}
		if a.wantsJSON() {
			encoded, err := json.Marshal(pulledBranch{task.Repository.Top, task.Name, task.Tip()})
			return cmp.Or(err, a.stdout.jsonLine(string(encoded)))
		}
		a.stdout.sayf("Pulled commit %.12s into %s", task.Tip(), task.Repository.Top)
		return nil
	})
}
