package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/config"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/display"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/sessionclient"
	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

func (a *app) compactCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "compact ID [FOCUS]",
		Short: "Compact a session's context now",
		Long:  "Compact a session's context now, and print the summary. FOCUS says what the\nsummary should dwell on. Nothing is deleted from the log.",
		Example: `  agentctl compact 3f9a
  agentctl compact 3f9a "the schema, and why we chose it"`,
		Args:              arguments(1, 2),
		ValidArgsFunction: a.completeFirstID,
		RunE: a.action(func(ctx context.Context, args []string) error {
			if err := a.adopt(ctx, args[0]); err != nil {
				return err
			}
			return a.connect(func(client orchestrator) error { return a.compact(ctx, client, args) })
		}),
	}
	config.AddFlags(command.Flags(), config.Provider, config.Model, config.Compaction)
	return command
}

func (a *app) compact(ctx context.Context, client orchestrator, args []string) error {
	open, err := a.baseOpen(target{id: args[0]})
	if err != nil {
		return err
	}
	// No turn runs, so no other option applies.
	open.WithoutSandbox = true
	open.Options = &orchestratorv1.Options{Model: open.GetOptions().GetModel(), Policy: open.GetOptions().GetPolicy(), Prices: open.GetOptions().GetPrices()}
	focus := transcript.Clean(strings.Join(args[1:], " "))
	shown := &progress{out: a.stderr}
	answer, err := client.Do(ctx, open, sessionclient.Compact(focus), a.renderer(shown))
	shown.endLine()

	switch compaction := answer.GetCompaction(); {
	case compaction == nil && ctx.Err() != nil:
		return errInterrupted
	case err != nil || a.wantsJSON():
		return err
	case compaction == nil:
		a.stdout.say("Not compacted: " + answer.GetCompactionSkipped())
	default:
		if summary := compaction.GetCheckpoint().GetSummary(); summary != "" {
			a.stdout.say(summary)
		}
		shown.line(display.Bill(compaction.GetTotals()))
	}
	return nil
}
