package cli

import (
	"context"
	"io"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/config"
	"github.com/longhaul/longhaul/internal/chatlog"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

const importPieceBytes = 256 << 10

func (a *app) importCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "import FILE",
		Short: "Bring a session over from another agent, and print its ID",
		Long: `Make a session of a file, and print its ID. The file can be:

  a session of Claude Code   ~/.claude/projects/FOLDER/ID.jsonl
  a session of Codex         ~/.codex/sessions/YEAR/MONTH/DAY/rollout-*.jsonl
  a session of pi            ~/.pi/agent/sessions/FOLDER/*.jsonl
  an ATIF trajectory
  a request body of Chat Completions, Responses or Anthropic Messages, or its array of messages
  Chat Completions messages, one a line, as "sessions export" writes them

With - it is read from standard input. The limit is 48 MiB.`,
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
	data, err := unlessInterrupted(ctx, func() ([]byte, error) { return io.ReadAll(io.LimitReader(file, chatlog.MaxBytes+1)) })
	if err != nil {
		return err
	}
	if len(data) > chatlog.MaxBytes {
		return usagef("%s is larger than 48 MiB; import its later part", args[0])
	}
	if args[0] != "-" {
		if data, err = chatlog.WithEarlierFiles(args[0], data); err != nil {
			return usagef("with the earlier files that %s goes on from: %v", args[0], err)
		}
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
