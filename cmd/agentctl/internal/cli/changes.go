package cli

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/display"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/plain"
	"github.com/longhaul/longhaul/internal/rpc"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

func (a *app) diffCommand() *cobra.Command {
	request := &orchestratorv1.GetDiffRequest{}
	command := &cobra.Command{
		Use:               "diff [ID]",
		Short:             "Show what has changed in a session's workspace",
		Long:              "Show what has changed in the workspace since the session began, shell edits\nincluded. In a file or a pipe the diff is exact, and fit for 'git apply'.",
		Example:           "  agentctl diff 3f9a\n  agentctl diff 3f9a --last-turn > turn.patch",
		Args:              arguments(0, 1),
		ValidArgsFunction: a.completeFirstID,
		RunE: a.onSession(func(ctx context.Context, client orchestrator, id string) error {
			request.SessionId = id
			pieces, err := client.GetDiff(ctx, request)
			if err != nil {
				return err
			}
			whole := &orchestratorv1.GetDiffResponse{}
			for next, err := range rpc.Each(pieces) {
				if err != nil {
					return err
				}
				whole.Diff, whole.Notices = append(whole.Diff, next.GetDiff()...), append(whole.Notices, next.GetNotices()...)
			}
			switch diff := whole.GetDiff(); {
			case a.wantsJSON():
				return a.stdout.json(whole)
			case len(diff) == 0 && len(whole.GetNotices()) == 0:
				a.stderr.say("Nothing has changed.")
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
	return command
}

func (a *app) undoCommand() *cobra.Command {
	request := &orchestratorv1.UndoRequest{}
	command := &cobra.Command{
		Use:   "undo [ID]",
		Short: "Put the workspace back as it was before the latest turn",
		Long: `Put the workspace back as it was before the latest turn that changed it, and
tell the model. Your own edits since then go too; --redo brings all of it back.
Each undo goes one turn further. .git and ignored files are left alone.`,
		Example:           "  agentctl undo 3f9a\n  agentctl undo 3f9a --redo",
		Args:              arguments(0, 1),
		ValidArgsFunction: a.completeFirstID,
		RunE: a.onSession(func(ctx context.Context, client orchestrator, id string) error {
			request.SessionId = id
			response, err := client.Undo(ctx, request)
			if err != nil {
				return err
			}
			restored := response.GetRestored()
			if a.wantsJSON() {
				return a.stdout.json(restored)
			}
			a.stdout.say(display.Restored(restored, request.GetRedo()))
			for _, path := range restored.GetPaths() {
				fmt.Fprintln(a.stdout, " ", plain.Line(path))
			}
			if more := int(restored.GetTotal()) - len(restored.GetPaths()); more > 0 {
				a.stdout.sayf("  and %s more", display.Number(more))
			}
			a.notify(restored.GetNotices())
			return nil
		}),
	}
	command.Flags().BoolVar(&request.Redo, "redo", false, "take back the latest undo")
	return command
}
