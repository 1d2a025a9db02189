package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/display"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/sessionclient"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func (a *app) attachCommand() *cobra.Command {
	var after int32
	command := &cobra.Command{
		Use:   "attach [ID]",
		Short: "Follow a session until its turn ends",
		Long: `Show what a session has done, and follow it until its turn ends, and any that is
queued behind it. The answer and the exit status are those of 'run', for the
last of them. Ctrl-C stops only the watching.`,
		Example:           `  agentctl attach "$(agentctl run --detach 'Port the parser to Rust')"`,
		Args:              arguments(0, 1),
		ValidArgsFunction: a.completeFirstID,
		RunE: a.action(func(ctx context.Context, args []string) error {
			if after < 0 {
				return usagef("--after cannot be negative")
			}
			return a.connectToRunning(ctx, args, func(client orchestrator, id string) error {
				shown := &progress{out: a.stderr, withPrompts: true}
				last, err := client.Watch(ctx, id, after, a.renderer(shown))
				if shown.endLine(); err == nil {
					a.showUntoldChildren(ctx, client, last.GetTurnEnd(), shown)
					err = a.printTurnEnd(last.GetTurnEnd(), shown)
				}
				if ctx.Err() != nil {
					return exitError{ExitInterrupted, "stopped watching; to stop the turn too: " + a.commandFor("stop", id)}
				}
				a.offerResume(err, shown, storedTurnFlags(shown.model, shown.session.GetLastTurn().GetLimits()))
				return err
			})
		}),
	}
	command.Flags().Int32Var(&after, "after", 0, "show only what came after record `N`")
	return command
}

// showUntoldChildren completes a replay: no message tells of a reviewer who approved.
func (a *app) showUntoldChildren(ctx context.Context, client orchestrator, end *orchestratorv1.TurnEnd, shown *progress) {
	if a.wantsJSON() || end.GetReview() == nil {
		return
	}
	children, err := client.Children(ctx, shown.session.GetId())
	a.warn(err)
	for _, child := range children {
		if child.GetParent().GetTurn() == end.GetTurn() && child.GetLastTurn().GetOutcome() == transcriptv1.Outcome_OUTCOME_DONE {
			shown.child(&orchestratorv1.ChildProgress{Session: child})
		}
	}
}

func (a *app) stopCommand() *cobra.Command {
	return &cobra.Command{
		Use:               "stop ID",
		Short:             "Interrupt a detached run; it can be resumed",
		Example:           "  agentctl stop 3f9a",
		Args:              arguments(1, 1),
		ValidArgsFunction: a.completeFirstID,
		RunE: a.action(func(ctx context.Context, args []string) error {
			return a.connectToRunning(ctx, args, func(client orchestrator, id string) error { return a.stop(ctx, client, id) })
		}),
	}
}

func (a *app) stop(ctx context.Context, client orchestrator, id string) error {
	found, err := client.GetSession(ctx, &orchestratorv1.GetSessionRequest{SessionId: id})
	if err != nil {
		return err
	}
	if found.GetSession().GetInUse() {
		answer, err := client.Do(ctx, sessionclient.Attach(id, sessionclient.NoReplay), sessionclient.Interrupt(), func(*event) {})
		if err == nil {
			a.stderr.sayf("The turn has ended: %s.", display.Enum(answer.GetTurnEnd().GetOutcome()))
		}
		if !errors.Is(err, sessionclient.ErrNoAnswer) {
			return err
		}
	}
	a.stderr.say("The session is not running.")
	return nil
}
