package cli

import (
	"context"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/config"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

const (
	maxImportBytes   = 48 << 20
	importPieceBytes = 256 << 10
)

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
