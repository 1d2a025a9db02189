package cli

import (
	"cmp"
	"context"
	"fmt"

	"github.com/adrg/xdg"
	"github.com/spf13/cobra"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/config"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/guidance"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

// sessionFlags are the groups of flags that set up a session.
var sessionFlags = []config.Group{config.Provider, config.Model, config.Compaction, config.Limits, config.Workspace, config.Image, config.Sandbox}

// target is the session that a command works on. Its zero value is a new one.
type target struct {
	latest bool
	id     string
}

func (a *app) addTargetFlags(command *cobra.Command, to *target) {
	command.Flags().BoolVarP(&to.latest, "continue", "c", false, "go on with the folder's latest session")
	command.Flags().StringVarP(&to.id, "session", "s", "", "go on with the session of this `ID`")
	command.MarkFlagsMutuallyExclusive("continue", "session")
	// It fails only for a flag that does not exist.
	_ = command.RegisterFlagCompletionFunc("session", a.completeIDs)
	command.PreRunE = func(command *cobra.Command, _ []string) error {
		if command.Flags().Changed("session") && to.id == "" {
			return usagef("--session is empty; 'agentctl sessions list' shows the IDs")
		}
		a.resumed = to.id
		return nil
	}
}

// baseOpen says which session to open, with the options that the settings give.
func (a *app) baseOpen(to target) (*orchestratorv1.Open, error) {
	options, err := a.settings.Options()
	if err != nil {
		return nil, asUsage(err)
	}
	// The config file and the environment are of every task, so only a flag may change what one is held to.
	options.Defaults = &orchestratorv1.Defaults{Until: !a.flags.Changed("until"), Protect: !a.flags.Changed("protect"), Review: !a.flags.Changed("review")}
	open := &orchestratorv1.Open{Options: options}
	if to.id != "" {
		// A session has its own workspace, wherever it is resumed from.
		open.Target = &orchestratorv1.Open_SessionId{SessionId: to.id}
		return open, nil
	}
	if to.latest {
		open.Target = &orchestratorv1.Open_Latest{Latest: true}
	}
	options.Sandbox.Workspace, err = a.settings.Folder()
	return open, asUsage(err)
}

// fullOpen adds to baseOpen what a turn needs: the instruction files, the skills and the MCP servers.
func (a *app) fullOpen(ctx context.Context, client orchestrator, to target) (_ *orchestratorv1.Open, warnings []string, _ error) {
	open, err := a.baseOpen(to)
	if err = cmp.Or(err, a.checkMove(ctx, client, to.id)); err != nil {
		return nil, nil, err
	}
	options := open.GetOptions()
	workspace := options.GetSandbox().GetWorkspace()
	if workspace == "" {
		found, err := client.GetSession(ctx, &orchestratorv1.GetSessionRequest{SessionId: to.id})
		if err != nil {
			return nil, nil, err
		}
		workspace = found.GetSession().GetWorkspace()
		options.Sandbox.Workspace = workspace
	}
	if err := a.addHostSettings(ctx, options.GetSandbox()); err != nil {
		return nil, nil, err
	}
	found := guidance.Read(placesOf(workspace))
	options.Instructions, options.Skills = found.Instructions, found.Skills
	servers, leftOut := a.settings.MCPServers()
	options.McpServers, warnings = servers, found.Warnings
	for _, server := range leftOut {
		warnings = append(warnings, fmt.Sprintf("the MCP server %s was left out: %s", server.GetName(), server.GetReason()))
	}
	return open, warnings, nil
}

func placesOf(workspace string) guidance.Places {
	return guidance.Places{Home: xdg.Home, Config: config.Home(), Workspace: workspace}
}

func addAttachFlag(command *cobra.Command, paths *[]string) {
	command.Flags().StringArrayVarP(paths, "attach", "a", nil, "add an image or a text `FILE` to the prompt (repeatable)")
}
