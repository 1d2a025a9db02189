package cli

import (
	"context"
	"io"
	"io/fs"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/attachment"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/config"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/display"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/sessionclient"
	"github.com/longhaul/longhaul/internal/workspace"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

func (a *app) runCommand() *cobra.Command {
	var to target
	var attached []string
	var detached bool
	command := &cobra.Command{
		Use:   "run [PROMPT | -]",
		Short: "Work on a task until it is done",
		Long: `Run one turn. The answer goes to standard output, and progress to standard
error. With - the prompt is read from standard input. With --continue or
--session and no prompt, the session's open turn is finished.

Exit status: 0 done, 1 failed, 2 usage, 3 a limit was reached, 130 interrupted.`,
		Example: `  agentctl run "Add a --verbose flag, with tests"
  agentctl run --branch parser --until "go test ./..." --max-cost 5 - < task.md
  agentctl run --base-url http://localhost:8080/v1 "Explain this repository"
  agentctl run --continue`,
		Args:              arguments(0, 1),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: a.action(func(ctx context.Context, args []string) error {
			request, err := a.turnRequest(ctx, to, args, attached)
			if err != nil {
				return err
			}
			// A slow writer's input may come only later.
			if len(args) > 0 && !slices.Contains(attached, "/dev/stdin") && !a.mentionUnreadInput() {
				defer a.mentionUnreadInput()
			}
			if detached {
				return a.detach(ctx, to, request)
			}
			return a.connect(func(client orchestrator) error {
				open, warnings, err := a.fullOpen(ctx, client, to)
				if err != nil {
					return err
				}
				a.notify(warnings)
				shown := &progress{out: a.stderr}
				err = a.runTurn(ctx, client, open, request, shown)
				a.offerResume(err, shown, a.turnFlags())
				return err
			})
		}),
	}
	a.addTargetFlags(command, &to)
	addAttachFlag(command, &attached)
	command.Flags().BoolVarP(&detached, "detach", "d", false, "leave the turn to run in the background, and print the session's ID")
	config.AddFlags(command.Flags(), sessionFlags...)
	return command
}

func (a *app) turnRequest(ctx context.Context, to target, args, attached []string) (*sessionclient.Request, error) {
	switch {
	case len(args) == 0 && to == target{}:
		return nil, usagef("give a prompt, or - to read one from standard input, or --continue to finish the last turn")
	case len(args) == 0 && len(attached) > 0:
		return nil, usagef("--attach needs a prompt to go with")
	case len(args) == 0:
		return sessionclient.Resume(), nil
	}
	return unlessInterrupted(ctx, func() (_ *sessionclient.Request, err error) {
		text := args[0]
		if text == "-" {
			if text, err = config.ReadText(a.stdin, attachment.MaxTextBytes); err != nil {
				return nil, usagef("standard input: %v; put the material in the workspace, and name it in the prompt", err)
			}
			if strings.TrimSpace(text) == "" {
				return nil, usagef("standard input held no prompt")
			}
		}
		prompt, err := a.prompt(text, attached)
		return sessionclient.Prompt(prompt), err
	})
}

// mentionUnreadInput does not read it: that could wait for ever, or take the lines of a shell's loop.
func (a *app) mentionUnreadInput() (unread bool) {
	switch info, err := a.stdin.Stat(); {
	case err != nil:
	case info.Mode().IsRegular():
		offset, err := a.stdin.Seek(0, io.SeekCurrent)
		unread = err == nil && offset < info.Size()
	case info.Mode().Type() == fs.ModeNamedPipe:
		unread = hasInput(a.stdin)
	}
	if unread {
		a.notify([]string{"what was piped to standard input was not sent; to send it with a prompt, add --attach /dev/stdin"})
	}
	return unread
}

func (a *app) prompt(text string, attached []string) (*orchestratorv1.Prompt, error) {
	folder, err := a.settings.Folder()
	if err != nil {
		return nil, asUsage(err)
	}
	prompt, err := attachment.Prompt(text, attached, folder)
	return prompt, asUsage(err)
}

// unlessInterrupted gives up when ctx ends, which a read of a terminal or a pipe does not do by itself.
func unlessInterrupted[T any](ctx context.Context, read func() (T, error)) (T, error) {
	var result, nothing T
	done := make(chan error, 1)
	go func() {
		var err error
		result, err = read()
		done <- err
	}()
	select {
	case err := <-done:
		return result, err
	case <-ctx.Done():
		return nothing, errInterrupted
	}
}

// renderer shows events as JSON on standard output, or else as progress.
func (a *app) renderer(shown *progress) func(*event) {
	if a.wantsJSON() {
		return func(next *event) { a.stdout.writeEvent(next) }
	}
	return shown.show
}

// runTurn opens a session, asks for a turn, and shows it to its end. It returns nil only for a turn that is done.
func (a *app) runTurn(ctx context.Context, client orchestrator, open *orchestratorv1.Open, request *sessionclient.Request, shown *progress) error {
	last, err := client.Do(ctx, open, request, a.renderer(shown))
	shown.endLine()
	if err != nil {
		return err
	}
	return a.printTurnEnd(last.GetTurnEnd(), shown)
}

// printTurnEnd prints the answer and the bill, and gives the error for the turn's outcome.
func (a *app) printTurnEnd(end *orchestratorv1.TurnEnd, shown *progress) error {
	if !a.wantsJSON() {
		onScreen := a.stdout.isTerminal && end.GetAnswer() == shown.lastStreamed
		if end.GetAnswer() != "" && !onScreen {
			a.stdout.say(end.GetAnswer())
		}
		if review := display.Review(end.GetReview()); review != "" {
			shown.line("review " + review)
		}
		if files := workspace.NameFiles(end.GetProtectedChanges()); files != "" {
			shown.line("! " + display.ProtectedChanges + files)
		}
		if advice := display.Refused(end.GetRefusedHosts()); advice != "" {
			shown.line("! " + advice)
		}
		shown.summary(end.GetOutcome(), display.Count(end.GetSteps(), "step"), end.GetTotals())
		if shown.totals.GetRequests() > end.GetTotals().GetRequests() {
			shown.line("whole session: " + display.Bill(shown.totals))
		}
	}
	return outcomeError(end)
}
