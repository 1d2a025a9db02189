package cli

import (
	"context"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/config"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

// adopt makes a session's settings the command's. It comes before the command connects,
// because the services that it starts have the keys for one model server, and one sandboxd.
func (a *app) adopt(ctx context.Context, id string) error {
	if !a.settings.HasProjects() {
		return nil
	}
	var settings *config.Settings
	err := a.connect(func(client orchestrator) (err error) {
		settings, err = a.settingsOf(ctx, client, id)
		return err
	})
	if err == nil {
		a.settings = settings
	}
	return err
}

// adoptServices is adopt for a command that sends no settings, and needs only to reach the session's sandboxd. The first argument, if any, is the ID.
func (a *app) adoptServices(ctx context.Context, args []string) error {
	if len(args) == 0 || a.sessionsAreElsewhere() {
		return nil
	}
	return a.adopt(ctx, args[0])
}

// settingsOf gives those of a session's folder. A service elsewhere could claim any
// folder to be sent its secrets, so its word must not change which tables count.
func (a *app) settingsOf(ctx context.Context, client orchestrator, id string) (*config.Settings, error) {
	if !a.settings.HasProjects() {
		return a.settings, nil
	}
	found, err := client.GetSession(ctx, &orchestratorv1.GetSessionRequest{SessionId: id})
	if err != nil {
		return nil, err
	}
	folder := found.GetSession().GetWorkspace()
	settings := a.settings.For(folder)
	if a.sessionsAreElsewhere() && !settings.SameProject(a.settings) {
		return nil, usagef("the server says that the session's folder is %q, which has other [project] tables than %q, and a server may not choose them; go to that folder, or to one with the same tables",
			folder, a.settings.ProjectFolder())
	}
	return settings, nil
}

func (a *app) sessionsAreElsewhere() bool {
	return a.settings.Addr != "" || a.settings.StoreAddr != ""
}

// checkMove refuses to take a session, which remembers its table's mounts, hosts and set-up, to a named workspace that lacks that table.
func (a *app) checkMove(ctx context.Context, client orchestrator, id string) error {
	if id == "" || a.settings.Workspace == "" || !a.settings.HasProjects() {
		return nil
	}
	found, err := client.GetSession(ctx, &orchestratorv1.GetSessionRequest{SessionId: id})
	if folder := found.GetSession().GetWorkspace(); err == nil && !a.settings.Covers(a.settings.For(folder)) {
		return usagef("the session would bring the [project] settings of %q to another folder; leave out --workspace, start a new session, or give that table the new folder's name", folder)
	}
	return err
}

// forTarget is the app with the settings of a session that a chat turns to.
func (a *app) forTarget(ctx context.Context, client orchestrator, to target) (_ *app, err error) {
	there := *a
	// A session moves to a workspace that is named.
	if to.id != "" && a.settings.Workspace == "" {
		there.settings, err = a.settingsOf(ctx, client, to.id)
		return &there, err
	}
	folder, err := a.settings.Folder()
	there.settings = a.settings.For(folder)
	return &there, asUsage(err)
}

// checkSameServices refuses settings that the services, which are already running, were not started with.
func (a *app) checkSameServices(wanted *config.Settings, to target) error {
	if s := a.settings; s.BaseURL == wanted.BaseURL && s.SandboxAddr == wanted.SandboxAddr && s.CompactorAddr == wanted.CompactorAddr {
		return nil
	}
	command := "agentctl" + a.repeat(connectionFlags...)
	if to.id != "" {
		command = a.commandFor("--session", to.id)
	}
	return usagef("%q has another base_url, sandbox_addr or compactor_addr than this chat; leave the chat, and run: %s", wanted.ProjectFolder(), command)
}
