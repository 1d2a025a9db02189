package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"

	"github.com/adrg/xdg"
	"github.com/spf13/cobra"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/config"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/display"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/plain"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/remote"
	"github.com/longhaul/longhaul/internal/workspace"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

// upload sends a copy of the spec's workspace to the sandbox's side, and names the copy in the spec.
func (a *app) upload(ctx context.Context, client orchestrator, spec *sandboxv1.Spec) (notices []string, err error) {
	if err := a.checkUploadable(spec.GetWorkspace()); err != nil {
		return nil, err
	}
	skipped, err := remote.Upload(ctx, client, a.settings.DataDir, spec)
	return workspace.Notices("the upload left out", skipped), err
}

// checkUploadable is the client's own check. An orchestrator elsewhere does not know
// this user's home, and the folder of a stored session is the server's word.
func (a *app) checkUploadable(folder string) error {
	chosen, err := a.settings.Folder()
	if err != nil {
		return asUsage(err)
	}
	if folder != chosen {
		return usagef("the session's folder %q would have to be uploaded; to allow that, name it with --workspace", folder)
	}
	home, _ := filepath.EvalSymlinks(xdg.Home)
	if a.settings.Workspace == "" && (folder == home || folder == filepath.Dir(folder)) {
		return usagef("refusing to upload all of %s; go to a project's folder, or name this one with --workspace", folder)
	}
	return nil
}

func (a *app) pullCommand() *cobra.Command {
	command := &cobra.Command{
		Use:   "pull ID",
		Short: "Bring back the work of a session on a branch, or in an uploaded copy",
		Long: `Bring back the commits of a session on its own branch, or else what the session
has changed in its uploaded copy of your folder.
A file that you have changed too stays as it is, the sandbox's version is
written beside it as NAME.sandbox, and the exit status is 1.`,
		Example:           "  agentctl pull 3f9a\n  agentctl pull 3f9a --workspace ../review",
		Args:              arguments(1, 1),
		ValidArgsFunction: a.completeFirstID,
		RunE:              a.action(a.pullAny),
	}
	config.AddFlags(command.Flags(), config.Workspace)
	command.Flags().Lookup("workspace").Usage = "`FOLDER` to pull into (default: the one that was uploaded)"
	return command
}

func (a *app) pull(ctx context.Context, client orchestrator, args []string) (err error) {
	var into string
	// A standing setting may name another project's folder.
	if a.flags.Changed("workspace") {
		if into, err = a.settings.Folder(); err != nil {
			return asUsage(err)
		}
	}
	pulled, err := remote.Pull(ctx, client, a.settings.DataDir, args[0], into, a.privatePaths())
	if pulled.Folder == "" {
		return err
	}
	// A pull that failed halfway has changed files too.
	if printErr := a.printPulled(pulled); printErr != nil {
		return printErr
	}
	if err == nil && len(pulled.Conflicts) > 0 {
		return fmt.Errorf("%s changed on both sides; merge by hand, then delete the .sandbox copies", display.Count(len(pulled.Conflicts), "file"))
	}
	return err
}

func (a *app) printPulled(pulled workspace.Pulled) error {
	if a.wantsJSON() {
		// An empty list is [], as it is in every other answer.
		encoded, err := json.Marshal(workspace.Pulled{
			Folder: pulled.Folder, Changed: append([]string{}, pulled.Changed...),
			Conflicts: append([]workspace.Conflict{}, pulled.Conflicts...), Skipped: append([]workspace.Skipped{}, pulled.Skipped...),
			Hazards: append([]workspace.Skipped{}, pulled.Hazards...),
		})
		if err != nil {
			return err
		}
		return a.stdout.jsonLine(string(encoded))
	}
	a.stdout.sayf("Pulled into %s: %s changed", plain.Line(pulled.Folder), display.Count(len(pulled.Changed), "file"))
	for _, path := range pulled.Changed {
		fmt.Fprintln(a.stdout, " ", plain.Line(path))
	}
	for _, conflict := range pulled.Conflicts {
		a.stderr.say("! " + conflict.String())
	}
	a.notify(workspace.Notices("left alone", pulled.Skipped))
	a.notify(workspace.HazardNotices(pulled.Hazards))
	return nil
}
