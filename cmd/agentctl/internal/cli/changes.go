package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"math"
	"strings"

	"github.com/spf13/cobra"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/display"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/plain"
	"github.com/longhaul/longhaul/internal/undo"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

func (a *app) diffCommand() *cobra.Command {
	request := &orchestratorv1.GetDiffRequest{}
	var stat bool
	command := &cobra.Command{
		Use:               "diff [ID]",
		Short:             "Show what has changed in a session's workspace",
		Long:              "Show what has changed in the workspace since the session began, shell edits\nincluded. In a file or a pipe the diff is exact, and fit for 'git apply'.",
		Example:           "  agentctl diff --stat\n  agentctl diff 3f9a\n  agentctl diff 3f9a --last-turn > turn.patch",
		Args:              arguments(0, 1),
		ValidArgsFunction: a.completeFirstID,
		RunE: a.onSession(func(ctx context.Context, client orchestrator, id string) error {
			request.SessionId = id
			whole, _, err := client.Diff(ctx, request, math.MaxInt)
			if err != nil {
				return err
			}
			switch diff := whole.GetDiff(); {
			case a.wantsJSON() && stat:
				return a.printStat(whole)
			case a.wantsJSON():
				return a.stdout.json(whole)
			case len(diff) == 0 && len(whole.GetNotices()) == 0:
				a.stderr.say("Nothing has changed.")
			case stat:
				err = a.printStat(whole)
			case a.stdout.isDevice():
				a.stdout.say(plain.Visible(string(diff)))
			default:
				_, err = a.stdout.Write(diff)
			}
			a.notify(whole.GetNotices())
			return err
		}),
	}
	command.Flags().BoolVar(&request.LastTurn, "last-turn", false, "show only what has changed since the latest turn began")
	command.Flags().BoolVar(&stat, "stat", false, "show only how many lines each file has gained and lost")
	return command
}

// diffStat is what `diff --stat --json` prints.
type diffStat struct {
	Files   []display.FileStat `json:"files"`
	Notices []string           `json:"notices"`
}

func (a *app) printStat(diff *orchestratorv1.GetDiffResponse) error {
	files, err := display.StatDiff(diff.GetDiff())
	if err != nil {
		return err
	}
	if a.wantsJSON() {
		encoded, err := json.Marshal(diffStat{files, append([]string{}, diff.GetNotices()...)})
		return cmp.Or(err, a.stdout.jsonLine(string(encoded)))
	}
	a.stdout.say(strings.Join(display.StatLines(files), "\n"))
	return nil
}

func (a *app) undoCommand() *cobra.Command {
	request := &orchestratorv1.UndoRequest{}
	command := &cobra.Command{
		Use:   "undo [ID]",
		Short: "Take back what the latest turn did to the files",
		Long: `Take back what the latest turn did to the files, and tell the model. What you or
other sessions have changed since stays, and a file that both changed is named
and left. So is what no snapshot holds, such as an ignored file. Each undo goes
one turn further. What it removes is kept until the session is deleted.`,
		Example:           "  agentctl undo --dry-run\n  agentctl undo 3f9a\n  agentctl undo 3f9a --redo",
		Args:              arguments(0, 1),
		ValidArgsFunction: a.completeFirstID,
		RunE: a.onSession(func(ctx context.Context, client orchestrator, id string) error {
			if a.flags.Changed("recover") && request.GetRecover() < 1 {
				return usagef("--recover takes the number that an undo printed, from 1")
			}
			found, err := client.GetSession(ctx, &orchestratorv1.GetSessionRequest{SessionId: id})
			if err != nil {
				return err
			}
			request.SessionId = found.GetSession().GetId()
			restored, err := a.restore(ctx, client, request)
			if err != nil {
				return err
			}
			if a.wantsJSON() {
				return a.stdout.json(restored)
			}
			a.stdout.say(strings.Join(display.Restored(restored, request), "\n"))
			a.notify(restored.GetNotices())
			return nil
		}),
	}
	command.Flags().BoolVar(&request.Redo, "redo", false, "take back the latest undo")
	command.Flags().Int32Var(&request.Recover, "recover", 0, "take back the undo of this `NUMBER`, however long ago it was")
	command.Flags().BoolVar(&request.Preview, "dry-run", false, "list what would change, and change nothing")
	command.MarkFlagsMutuallyExclusive("redo", "recover")
	return command
}

func (a *app) restore(ctx context.Context, client orchestrator, request *orchestratorv1.UndoRequest) (*sandboxv1.Restored, error) {
	response, err := client.Undo(ctx, request)
	if errors.Is(err, undo.ErrNoSnapshot) {
		// A sandboxd elsewhere knows nothing of a diff that was applied here.
		return a.histories().Restore(ctx, &sandboxv1.RestoreRequest{
			SessionId: request.GetSessionId(), Redo: request.GetRedo(), Preview: request.GetPreview(), Recover: request.GetRecover(),
		})
	}
	return response.GetRestored(), err
}
