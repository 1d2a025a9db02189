package cli

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/config"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/plain"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/words"
	"github.com/longhaul/longhaul/internal/workspace/remote"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

const skippedShown = 10

func (a *app) uploader(client orchestrator) func(context.Context, *sandboxv1.Spec) ([]string, error) {
	return func(ctx context.Context, spec *sandboxv1.Spec) (notices []string, err error) {
		skipped, err := remote.Upload(ctx, client, a.settings.DataDir, spec)
		for _, file := range skipped[:min(len(skipped), skippedShown)] {
			notices = append(notices, "not uploaded: "+plain.Line(file.String()))
		}
		if more := len(skipped) - skippedShown; more > 0 {
			notices = append(notices, "not uploaded: "+words.Count(more, "more file"))
		}
		return notices, err
	}
}

func (a *app) pullCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "pull ID",
		Short: "Bring back the changes from a remote sandbox",
		Long: `Bring back the changes of a session that works on an uploaded copy. A file that
you have changed too is kept, the sandbox's version is written beside it as
NAME.sandbox, and the exit status is 3.`,
		Example:           "  agentctl pull 3f9a --addr agents.example.com:7401",
		Args:              arguments(1, 1),
		ValidArgsFunction: a.completeFirstID,
		RunE:              a.connected(a.pull),
	}
	config.AddFlags(command.Flags(), config.Workspace)
	command.Flags().Lookup("workspace").Usage = "the `FOLDER` to write to (default: the one that was uploaded)"
	return command
}

func (a *app) pull(ctx context.Context, client orchestrator, args []string) (err error) {
	var into string
	if a.flags.Changed("workspace") {
		if into, err = a.settings.Folder(); err != nil {
			return asUsage(err)
		}
	}
	pulled, err := remote.Pull(ctx, client, a.settings.DataDir, args[0], into)
	if err != nil {
		return err
	}
	conflicts := []string{}
	for _, conflict := range pulled.Conflicts {
		conflicts = append(conflicts, conflict.Path)
		a.stderr.say("! " + plain.Line(conflict.String()))
	}
	for _, skipped := range pulled.Skipped {
		a.stderr.say("! not pulled: " + plain.Line(skipped.String()))
	}
	if a.wantsJSON() {
		// Strings always encode.
		encoded, _ := json.Marshal(struct {
			Folder    string   `json:"folder"`
			Changed   []string `json:"changed"`
			Conflicts []string `json:"conflicts"`
		}{pulled.Folder, append([]string{}, pulled.Changed...), conflicts})
		err = a.stdout.jsonLine(string(encoded))
	} else {
		a.stdout.sayf("%s changed in %s", words.Count(len(pulled.Changed), "file"), pulled.Folder)
		for _, path := range pulled.Changed {
			fmt.Fprintln(a.stdout, " ", plain.Line(path))
		}
	}
	if len(conflicts) > 0 {
		return exitError{exitIncomplete, words.Count(len(conflicts), "conflict") + " to merge by hand"}
	}
	return err
}
