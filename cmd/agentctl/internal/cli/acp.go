package cli

import (
	"context"
	"os"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/acp"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/config"
	"github.com/longhaul/longhaul/internal/gitfiles"
)

func (a *app) acpCommand() *cobra.Command {
	var mcpEnv bool
	command := &cobra.Command{
		Use:   "acp",
		Short: "Serve an editor through the Agent Client Protocol",
		Long: `Speak version 1 of the Agent Client Protocol on standard input and output.
An editor starts this command. Each session works in the folder that the editor
names, with that folder's settings, and its tools run in the sandbox.`,
		Example:           "  acpx --agent 'agentctl acp' exec 'Fix the failing tests'",
		Args:              arguments(0, 0),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.action(func(ctx context.Context, _ []string) error {
			if a.stdout.isDevice() {
				a.stderr.say("waiting for JSON-RPC from an editor; for a chat, run 'agentctl'")
			}
			return a.dial(func(conn grpc.ClientConnInterface) error {
				err := acp.Serve(ctx, acp.Config{
					Version: version(), Client: a.client(conn), MCPEnv: mcpEnv, Log: a.stderr.file,
					WithTarget: func(ctx context.Context, folder, id string, use func(acp.Target) error) error {
						return a.withEditorTarget(ctx, conn, folder, id, use)
					},
				}, a.stdin, a.stdout.file)
				if err == nil && ctx.Err() != nil {
					return errInterrupted
				}
				return err
			})
		}),
	}
	command.Flags().BoolVar(&mcpEnv, "mcp-env", false, "also start those of the editor's MCP servers that have variables, which the model can then read")
	config.AddFlags(command.Flags(), sessionFlags...)
	command.Flags().Lookup("workspace").Usage = "let the editor work in this `FOLDER` even if it is the home or the root folder"
	return command
}

// withEditorTarget prepares a session as if agentctl had been started in its folder.
func (a *app) withEditorTarget(ctx context.Context, conn grpc.ClientConnInterface, folder, id string, use func(acp.Target) error) error {
	if info, err := os.Stat(folder); err != nil || !info.IsDir() {
		return usagef("there is no folder %q on the machine that runs agentctl", folder)
	}
	there := *a
	there.settings = new(*a.settings.For(folder))
	there.settings.Workspace = folder
	prepare := func(conn grpc.ClientConnInterface) error {
		client := there.client(conn)
		open, warnings, err := there.fullOpen(ctx, client, target{id: id})
		if err != nil {
			return err
		}
		if id != "" {
			// --branch is for new sessions. A stored one has its own, or none.
			open.Options.Sandbox.Branch = nil
		}
		// An editor that has no project open gives the home folder, which the user has not chosen.
		open.Options.WorkspaceNamed = a.settings.Workspace != "" && gitfiles.Resolve(a.settings.Workspace) == gitfiles.Resolve(folder)
		return use(acp.Target{Client: client, Open: open, Warnings: warnings})
	}
	// The running services have the key for one model server, and one sandboxd.
	if a.checkSameServices(there.settings, target{}) != nil {
		return there.dial(prepare)
	}
	return prepare(conn)
}
