package cli

import (
	"bufio"
	"context"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/config"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/plain"
	"github.com/longhaul/longhaul/internal/rpc"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	maxImportBytes   = 48 << 20
	importPieceBytes = 256 << 10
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

func (a *app) importCommand() *cobra.Command {
	command := &cobra.Command{
		Use:     "import FILE",
		Short:   "Make a session of Chat Completions messages, and print its ID",
		Long:    "Make a session of Chat Completions messages, one a line, and print its ID.\nWith - they are read from standard input. The limit is 48 MiB.",
		Example: `  agentctl run --session "$(agentctl sessions import session.jsonl)" "Go on"`,
		Args:    arguments(1, 1),
		RunE:    a.connected(a.importSession),
	}
	config.AddFlags(command.Flags(), config.Workspace)
	return command
}

func (a *app) importSession(ctx context.Context, client orchestrator, args []string) error {
	workspace, err := a.settings.Folder()
	if err != nil {
		return asUsage(err)
	}
	file := a.stdin
	if args[0] != "-" {
		if file, err = os.Open(args[0]); err != nil {
			return asUsage(err)
		}
		defer file.Close()
	}
	data, err := unlessInterrupted(ctx, func() ([]byte, error) { return io.ReadAll(io.LimitReader(file, maxImportBytes+1)) })
	if err != nil {
		return err
	}
	if len(data) > maxImportBytes {
		return usagef("%s is larger than 48 MiB; import its later part", args[0])
	}

	upload, err := client.ImportSession(ctx)
	if err != nil {
		return err
	}
	// A send that fails says only that the stream has ended. CloseAndRecv says why.
	_ = upload.Send(&orchestratorv1.ImportSessionRequest{Workspace: workspace})
	for piece := range slices.Chunk(data, importPieceBytes) {
		if upload.Send(&orchestratorv1.ImportSessionRequest{Data: piece}) != nil {
			break
		}
	}
	response, err := upload.CloseAndRecv()
	if err != nil {
		return err
	}
	a.notify(response.GetNotices())
	return a.printNewSession(response.GetSession())
}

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
