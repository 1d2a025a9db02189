package cli

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/display"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/sessionclient"
	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/shellquote"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

// maxRepeatedBytes is the longest text that is repeated in a command line for the user to run.
const maxRepeatedBytes = 400

func (a *app) sendCommand() *cobra.Command {
	var attached []string
	command := &cobra.Command{
		Use:   "send ID TEXT",
		Short: "Steer a running turn",
		Long: `Give a running turn a message, which the model reads before its next step. With -
the text is read from standard input. If no turn is running, nothing is sent or
started, and the exit status is 1.`,
		Example:           `  agentctl send 3f9a "Leave the public API as it is"`,
		Args:              arguments(2, 2),
		ValidArgsFunction: a.completeFirstID,
		RunE: a.action(func(ctx context.Context, args []string) error {
			request, err := a.turnRequest(ctx, target{}, args[1:], attached)
			if err != nil {
				return err
			}
			request.GetPrompt().Steers = true
			return a.connectToRunning(ctx, args, func(client orchestrator, id string) error { return a.send(ctx, client, id, request) })
		}),
	}
	addAttachFlag(command, &attached)
	return command
}

func (a *app) send(ctx context.Context, client orchestrator, id string, request *sessionclient.Request) error {
	found, err := client.GetTask(ctx, &orchestratorv1.GetTaskRequest{SessionId: id})
	if status.Code(err) == codes.Unimplemented {
		return errors.New("the text was not sent: the orchestrator is too old to confirm that it has one; upgrade it")
	} else if err != nil {
		return err
	}
	task := found.GetTask()
	id = task.GetSession().GetId()
	if parent := task.GetSession().GetParent(); parent != nil {
		return fmt.Errorf("the text was not sent: %s takes no messages; send it to its parent, %s", display.ChildName(task.GetSession()), parent.GetSessionId())
	}
	if !isRunning(task) {
		return a.notRunning(task, "the session is not running ("+display.Enum(task.GetState())+")", request.GetPrompt().GetText())
	}
	answer, err := client.Steer(ctx, id, request)
	switch {
	case errors.Is(err, sessionclient.ErrNoAnswer):
		return a.notRunning(task, "the turn has just ended", request.GetPrompt().GetText())
	case status.Code(err) == codes.Unavailable:
		return fmt.Errorf("the text may not have arrived; '%s' shows whether it did: %s", a.commandFor("attach", id), rpc.Message(err))
	case err != nil:
		return fmt.Errorf("the text was not sent: %s", rpc.Message(err))
	case a.wantsJSON():
		a.stdout.writeEvent(answer)
	default:
		a.stdout.say("Sent. The model reads it after the step under way. If the turn is done by then,\nit begins a new one with the same limits; if it stops short, it waits for a resume.")
		a.stderr.say("to follow it: " + a.commandFor("attach", id))
	}
	return nil
}

// notRunning leaves it to the user to start a turn, which would cost money with no one watching.
func (a *app) notRunning(task *orchestratorv1.Task, why, text string) error {
	if len(text) > maxRepeatedBytes || strings.HasPrefix(text, "-") {
		text = "-"
	}
	limits := task.GetSession().GetLastTurn().GetLimits()
	command := a.resumeCommand(task.GetSession().GetId(), storedTurnFlags(task.GetModel(), limits)+storedCheckFlags(limits))
	return fmt.Errorf("the text was not sent: %s\nto start a turn with it: %s %s", why, command, shellquote.IfNeeded(text))
}
