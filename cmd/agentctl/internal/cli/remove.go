package cli

import (
	"context"
	"math"
	"strconv"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/display"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

const forceUsage = "also delete a task's clone that holds work which has not come back"

func (a *app) removeCommand() *cobra.Command {
	var force bool
	command := &cobra.Command{
		Use:               "rm ID...",
		Short:             "Delete sessions",
		Long:              "Delete sessions. Your folders and branches stay; an uploaded copy goes, so pull\nit first. A task whose work has not come back from its clone is kept.",
		Example:           "  agentctl sessions rm 3f9a",
		Args:              arguments(1, math.MaxInt),
		ValidArgsFunction: a.completeIDs,
		RunE: a.connected(func(ctx context.Context, client orchestrator, ids []string) error {
			for _, id := range ids {
				response, err := client.DeleteSession(ctx, &orchestratorv1.DeleteSessionRequest{SessionId: id, Force: force})
				if err != nil {
					return err
				}
				a.forgetApplied(ctx, response.GetSessionId())
				if !a.wantsJSON() {
					a.stdout.say("Deleted " + response.GetSessionId())
				} else if err := a.stdout.json(response); err != nil {
					return err
				}
			}
			return nil
		}),
	}
	command.Flags().BoolVar(&force, "force", false, forceUsage)
	return command
}

func (a *app) pruneCommand() *cobra.Command {
	var olderThan string
	var force bool
	command := &cobra.Command{
		Use:     "prune --older-than AGE",
		Short:   "Delete old sessions, except those in use",
		Example: "  agentctl sessions prune --older-than 30d",
		Args:    arguments(0, 0),
		RunE: a.connected(func(ctx context.Context, client orchestrator, _ []string) error {
			age, ok := parseAge(olderThan)
			if !ok {
				return usagef("--older-than needs an age, such as 12h, 30d or 4w")
			}
			response, err := client.PruneSessions(ctx, &orchestratorv1.PruneSessionsRequest{OlderThan: durationpb.New(age), Force: force})
			a.notify(response.GetNotices())
			a.forgetApplied(ctx, response.GetDeletedIds()...)
			switch deleted := len(response.GetDeletedIds()); {
			case err != nil:
				return err
			case a.wantsJSON():
				return a.stdout.json(response)
			case deleted == 0 && len(response.GetNotices()) == 0:
				a.stdout.sayf("No idle session is older than %s.", olderThan)
			default:
				a.stdout.sayf("Deleted %s.", display.Count(deleted, "session"))
			}
			return nil
		}),
	}
	command.Flags().StringVar(&olderThan, "older-than", "", "delete what was last updated more than this `AGE` ago: 12h, 30d, 4w")
	command.Flags().BoolVar(&force, "force", false, forceUsage)
	return command
}

// parseAge takes Go's durations, and whole days and weeks.
func parseAge(text string) (time.Duration, bool) {
	const day = 24 * time.Hour
	if age, err := time.ParseDuration(text); err == nil || text == "" {
		return age, err == nil && age >= 0
	}
	unit := map[byte]time.Duration{'d': day, 'w': 7 * day}[text[len(text)-1]]
	count, err := strconv.ParseInt(text[:len(text)-1], 10, 64)
	// An age that overflowed could come out short, and delete what it should not.
	if unit == 0 || err != nil || count < 0 || count > int64(math.MaxInt64/unit) {
		return 0, false
	}
	return time.Duration(count) * unit, true
}
