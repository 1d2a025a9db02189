package cli

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/chat/markdown"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/display"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/plain"
	"github.com/longhaul/longhaul/internal/workspace"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

const (
	statusWidth = 80
	// statusLines is the most lines that one fact about a task takes.
	statusLines = 3
)

func (a *app) statusCommand() *cobra.Command {
	request := &orchestratorv1.ListTasksRequest{}
	command := &cobra.Command{
		Use:   "status",
		Short: "Show how every running and recent task stands",
		Long: `Show the running and recent tasks of every folder, each by its latest turn: its
state, why it stopped, its cost, time, changes, check and review, and how to go on.`,
		Example: "  agentctl status\n  agentctl status --json | jq -r '.[] | [.session.id, .state] | @tsv'",
		Args:    arguments(0, 0),
		RunE: a.connected(func(ctx context.Context, client orchestrator, _ []string) error {
			if request.GetLimit() < 0 {
				return usagef("--limit cannot be negative")
			}
			listed, err := client.ListTasks(ctx, request)
			if status.Code(err) == codes.Unimplemented {
				return errors.New("the orchestrator is too old to list tasks; upgrade it, or use 'agentctl sessions list'")
			} else if err != nil {
				return err
			}
			tasks := listed.GetTasks()
			a.refreshRunning(ctx, client, tasks)
			if a.wantsJSON() {
				return jsonList(a.stdout, tasks)
			}
			var blocks []string
			for _, task := range tasks {
				blocks = append(blocks, a.describeTask(task))
			}
			if listed.GetOmitted() > 0 {
				blocks = append(blocks, display.Count(listed.GetOmitted(), "older task")+" left out; --limit 0 shows all.")
			}
			a.stdout.say(cmp.Or(strings.Join(blocks, "\n"), noSessions))
			return nil
		}),
	}
	command.Flags().Int32Var(&request.Limit, "limit", 20, "show at most `N` tasks besides those that are running; 0 for all")
	return command
}

// refreshRunning asks about each running task where it runs, since only that orchestrator knows all. A failure leaves it as listed.
func (a *app) refreshRunning(ctx context.Context, client orchestrator, tasks []*orchestratorv1.Task) {
	var asking sync.WaitGroup
	for i, task := range tasks {
		if !isRunning(task) {
			continue
		}
		asking.Go(func() {
			runner, disconnect := a.runnerOf(client, task.GetSession())
			defer disconnect()
			found, _ := runner.GetTask(ctx, &orchestratorv1.GetTaskRequest{SessionId: task.GetSession().GetId(), CountFiles: true})
			tasks[i] = cmp.Or(found.GetTask(), task)
		})
	}
	asking.Wait()
}

func isRunning(task *orchestratorv1.Task) bool {
	return task.GetState() == orchestratorv1.TaskState_TASK_STATE_RUNNING
}

// describeTask is a headline, and a labelled line for each fact that is known.
func (a *app) describeTask(task *orchestratorv1.Task) string {
	const margin = "             "
	session, turn, width := task.GetSession(), task.GetSession().GetLastTurn(), statusWidth
	if a.stdout.isTerminal {
		width = a.stdout.width()
	}
	headline := session.GetId() + " " + display.Enum(task.GetState()) + ", " + humanize.Time(session.GetUpdatedAt().AsTime()) + ": "
	if isRunning(task) {
		headline = session.GetId() + " running: "
	}
	lines := []string{headline + display.Short(session.GetTitle(), max(width-len(headline)-1, 10))}
	add := func(label string, text ...string) {
		lines = append(lines, ("  " + label + margin)[:len(margin)]+strings.Join(text, "\n"+margin))
	}
	addWrapped := func(label, text string) {
		if text == "" {
			return
		}
		wrapped := markdown.Wrap(plain.Line(text), width-len(margin)-2)
		if len(wrapped) > statusLines {
			wrapped = slices.Concat(wrapped[:statusLines-1], []string{wrapped[statusLines-1] + " …"})
		}
		add(label, wrapped...)
	}
	addWrapped("why", task.GetReason())
	addWrapped("folder", session.GetWorkspace())
	addWrapped("turn", strings.Join(display.TaskFacts(task), " · "))
	if turn.GetCheck() == nil && turn.GetLimits().GetUntil() != "" {
		addWrapped("check", "not run: "+turn.GetLimits().GetUntil())
	}
	addWrapped("check", display.Check(turn.GetCheck()))
	addWrapped("review", display.Review(turn.GetReview()))
	if files := workspace.NameFiles(turn.GetProtectedChanges()); files != "" {
		addWrapped("protected", "still changed: "+files)
	}
	if hosts := turn.GetRefusedHosts(); len(hosts) > 0 {
		addWrapped("refused", "for want of "+display.AllowFlags(hosts))
	}
	for _, child := range task.GetChildren() {
		add("child", display.ChildAtWork(&orchestratorv1.ChildProgress{Session: child}, width-len(margin)-1))
	}
	// A command is never wrapped, so that it can be copied.
	switch task.GetState() {
	case orchestratorv1.TaskState_TASK_STATE_RUNNING:
		add("to follow", a.commandFor("attach", session.GetId()))
	case orchestratorv1.TaskState_TASK_STATE_DONE, orchestratorv1.TaskState_TASK_STATE_OPEN:
	default:
		add("to resume", a.resumeCommand(session.GetId(), storedTurnFlags(task.GetModel(), turn.GetLimits())))
	}
	return strings.Join(lines, "\n") + "\n"
}
