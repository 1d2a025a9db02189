package cli

import (
	"bufio"
	"context"

	"github.com/spf13/cobra"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/plain"
	"github.com/longhaul/longhaul/internal/rpc"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

func (a *app) exportCommand() *cobra.Command {
	var asHTML bool
	command := &cobra.Command{
		Use:               "export ID",
		Short:             "Write a session as Chat Completions messages, or as a web page",
		Example:           "  agentctl sessions export 3f9a > session.jsonl\n  agentctl sessions export 3f9a --html > report.html",
		Args:              arguments(1, 1),
		ValidArgsFunction: a.completeFirstID,
		RunE: a.connected(func(ctx context.Context, client orchestrator, args []string) error {
			out := bufio.NewWriterSize(a.stdout, 64<<10)
			defer out.Flush()
			if asHTML {
				return a.exportReport(ctx, client, args[0], out)
			}
			lines, err := client.ExportSession(ctx, &orchestratorv1.ExportSessionRequest{SessionId: args[0]})
			if err != nil {
				return err
			}
			for next, err := range rpc.Each(lines) {
				if err != nil {
					return err
				}
				if _, err := out.WriteString(plain.JSON(next.GetLine()) + "\n"); err != nil {
					return err
				}
			}
			return nil
		}),
	}
	command.Flags().BoolVar(&asHTML, "html", false, "write one self-contained page: outcome, diff, context, cost and transcript")
	return command
}
