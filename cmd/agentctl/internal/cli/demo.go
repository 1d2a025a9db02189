package cli

import (
	"context"
	"errors"
	"io/fs"
	"os"

	"github.com/spf13/cobra"
	"google.golang.org/grpc"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/config"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/sessionclient"
	"github.com/longhaul/longhaul/internal/demo"
	"github.com/longhaul/longhaul/internal/stack"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

func (a *app) demoCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "demo",
		Short: "Watch a scripted model build a flashcard app; needs no key",
		Long: `Watch a scripted model build a flashcard app in a new folder. The replies are
fixed. The tools, the container, the compactions and the database are real.
No key is read or sent.

In a second, short story, a model changes a protected test, is caught, mends the
code, and its branch lands. That needs git, here and in the image.`,
		Example: "  agentctl demo\n  agentctl demo --workspace flashcards",
		Args:    arguments(0, 0),
		RunE:    a.action(a.demo),
	}
	config.AddFlags(command.Flags(), config.Workspace, config.Image)
	command.Flags().Lookup("workspace").Usage = "a new or empty `FOLDER` for the app (default: a new temporary one)"
	return command
}

func (a *app) demo(ctx context.Context, _ []string) error {
	if a.flags.Changed("addr") {
		return usagef("the demo runs in this process, beside its scripted model; leave out --addr")
	}
	// The model outlives an interrupt, so that the turn ends as interrupted and not on a lost server.
	modelCtx, stopModel := context.WithCancel(context.WithoutCancel(ctx))
	defer stopModel()
	baseURL, err := demo.Serve(modelCtx)
	if err != nil {
		return err
	}
	folder, err := a.demoFolder()
	if err != nil {
		return err
	}
	// This removes only a folder that stayed empty, as it does when there is no engine.
	defer func() {
		if !a.flags.Changed("workspace") {
			os.Remove(folder)
		}
	}()

	// The user's other settings are meant for their own model and projects.
	a.settings = &config.Settings{
		DataDir: a.settings.DataDir, JSON: a.settings.JSON, Image: a.settings.For(folder).Image, Workspace: folder,
		Model: demo.Model, BaseURL: baseURL, ContextWindow: &config.Count{Value: demo.Window},
	}
	open, err := a.baseOpen(target{})
	if err != nil {
		return err
	}
	a.stderr.say("This is a demo: the model is scripted, and its replies are fixed. The tools,\nthe container, the compactions and the database are real.")
	a.stderr.sayf("\nFolder: %s\nTask:   %s", folder, demo.Task)
	a.stderr.say("")

	shown := &progress{out: a.stderr}
	err = embed(stack.Config{DataDir: a.settings.DataDir}, func(conn grpc.ClientConnInterface) error {
		return a.runTurn(ctx, a.client(conn), open, sessionclient.Prompt(&orchestratorv1.Prompt{Text: demo.Task}), shown)
	})
	if err != nil {
		return err
	}
	a.stderr.sayf("\nThe app is in %s\n%s", folder, demo.Usage)
	if shown.session != nil {
		where := shown.session.GetId() + a.repeat("data-dir")
		a.stderr.sayf("\nTo look into the session:\n  agentctl context %s\n  agentctl sessions export %[1]s --html > report.html", where)
	}
	// Programs read the JSON as the events of one session.
	if a.wantsJSON() {
		return nil
	}
	return a.demoProtection(ctx)
}

// demoFolder never gives a folder with files in it, which the script would overwrite.
func (a *app) demoFolder() (string, error) {
	if !a.flags.Changed("workspace") {
		return os.MkdirTemp("", "longhaul-demo-")
	}
	folder := a.settings.Workspace
	entries, err := os.ReadDir(folder)
	if errors.Is(err, fs.ErrNotExist) {
		return folder, os.MkdirAll(folder, 0o755)
	}
	if len(entries) > 0 {
		return "", usagef("%s is not empty; give the demo a new folder", folder)
	}
	return folder, asUsage(err)
}
