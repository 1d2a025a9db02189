package cli

import (
	"context"
	"errors"

	"github.com/spf13/cobra"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/config"
)

func (a *app) shellCommand() *cobra.Command {
	var to target
	command := &cobra.Command{
		Use:   "shell [-- COMMAND...]",
		Short: "Open a shell in the sandbox that a run would get",
		RunE: a.action(func(context.Context, []string) error {
			return errors.New("the orchestrator has no shell service yet")
		}),
	}
	a.addTargetFlags(command, &to)
	config.AddFlags(command.Flags(), config.Workspace, config.Image, config.Sandbox)
	return command
}
