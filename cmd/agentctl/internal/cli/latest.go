package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

// idOrLatest gives the ID among a command's arguments, or else that of the folder's latest session.
func (a *app) idOrLatest(ctx context.Context, client orchestrator, args []string) (string, error) {
	if len(args) > 0 {
		return args[0], nil
	}
	folder, err := a.settings.Folder()
	if err != nil {
		return "", asUsage(err)
	}
	response, err := client.ListSessions(ctx, &orchestratorv1.ListSessionsRequest{Workspace: folder, Limit: 1})
	if err != nil {
		return "", err
	}
	if len(response.GetSessions()) == 0 {
		return "", fmt.Errorf("there is no session in %q; give an ID from 'agentctl sessions list'", folder)
	}
	return response.GetSessions()[0].GetId(), nil
}

// onSession is connected, for a command whose one argument is an ID that may be left out.
func (a *app) onSession(run func(ctx context.Context, client orchestrator, id string) error) func(*cobra.Command, []string) error {
	return a.action(func(ctx context.Context, args []string) error {
		return a.connectToSession(ctx, args, func(client orchestrator, id string) error { return run(ctx, client, id) })
	})
}

// connectToSession is connect, with the ID that args give, or else that of the folder's latest session.
func (a *app) connectToSession(ctx context.Context, args []string, use func(client orchestrator, id string) error) error {
	if err := a.adoptServices(ctx, args); err != nil {
		return err
	}
	return a.connect(func(client orchestrator) error {
		id, err := a.idOrLatest(ctx, client, args)
		if err != nil {
			return err
		}
		return use(client, id)
	})
}
