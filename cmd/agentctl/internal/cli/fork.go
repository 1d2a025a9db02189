package cli

import (
	"context"

	"github.com/spf13/cobra"

	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func (a *app) forkCommand() *cobra.Command {
	var at int32
	command := &cobra.Command{
		Use:               "fork ID",
		Short:             "Branch a session, and print the new ID",
		Long:              "Branch a session, and print the new ID. Both work in the same folder, whose\nfiles are left as they are; a fork of a task on the branch NAME gets NAME-ID.\n'sessions show' gives the numbers for --at.",
		Example:           `  agentctl run --session "$(agentctl sessions fork 3f9a --at 12)" "Try it with a queue"`,
		Args:              arguments(1, 1),
		ValidArgsFunction: a.completeFirstID,
		RunE: a.connected(func(ctx context.Context, client orchestrator, args []string) error {
			if a.flags.Changed("at") && at < 1 {
				return usagef("--at must be the number of a message; 'agentctl sessions show' lists them")
			}
			response, err := client.ForkSession(ctx, &orchestratorv1.ForkSessionRequest{SessionId: args[0], At: at})
			if err != nil {
				return err
			}
			return a.printNewSession(response.GetSession())
		}),
	}
	command.Flags().Int32Var(&at, "at", 0, "keep the messages up to number `N` (default: all)")
	return command
}

func (a *app) printNewSession(session *transcriptv1.Session) error {
	if a.wantsJSON() {
		return a.stdout.json(session)
	}
	a.stdout.say(session.GetId())
	return nil
}
