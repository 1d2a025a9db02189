package sandbox

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
)

const (
	setUpWithin    = time.Hour
	keptSetupBytes = 1500
)

// SetupError is a set-up command that has failed.
type SetupError struct {
	// Output is the end of what it printed.
	Output string

	command string
	exit    *sandboxv1.Exit
	// refused are the hosts that it did not reach.
	refused []string
}

func (e *SetupError) Error() string {
	text := fmt.Sprintf("the set-up command %.200q exited with status %d", e.command, e.exit.GetCode())
	if e.exit.GetTimedOut() {
		text = fmt.Sprintf("the set-up command %.200q was stopped after an hour", e.command)
	}
	if len(e.refused) > 0 {
		text += "; only a session's first set-up reaches every host, and this one lacked Spec.allow_hosts " + strings.Join(e.refused, " Spec.allow_hosts ")
	}
	return text
}

// GRPCStatus gives the error its code.
func (e *SetupError) GRPCStatus() *status.Status {
	return status.New(codes.FailedPrecondition, e.Error()+"; mend it, or change Spec.setup")
}

// SetupCommands lists what SetUp runs, in order.
func SetupCommands(spec *sandboxv1.Spec, prepared *sandboxv1.PrepareResponse) []string {
	return slices.DeleteFunc(slices.Concat(prepared.GetSetup(), []string{spec.GetSetup()}), func(command string) bool { return strings.TrimSpace(command) == "" })
}

// SetUp runs the set-up commands, and sends events with their output. Nothing else may use the box meanwhile.
// first says that no model has written anything yet: the list of hosts then holds only once SetUp has returned.
func (b *Box) SetUp(ctx context.Context, first bool, send func(*events.Event)) error {
	prepared, err := b.prepare(ctx)
	commands := SetupCommands(b.spec, prepared)
	if err != nil || len(commands) == 0 {
		return err
	}
	opens := first && len(b.spec.GetAllowHosts()) > 0
	if opens {
		// A container that git has run in is closed for good.
		b.Close()
		b.mu.Lock()
		b.used = ""
		b.replace(true)
		b.mu.Unlock()
	}
	err = b.Use(ctx, func(id string) (err error) {
		for _, command := range commands {
			if err = b.runSetup(ctx, id, command, send); err != nil {
				break
			}
		}
		if opens {
			if _, failure := b.Client.CloseNetwork(ctx, &sandboxv1.CloseNetworkRequest{SandboxId: id}); failure != nil {
				return status.Errorf(codes.Aborted, "its network could not be closed: %s", rpc.Message(failure))
			}
		}
		return err
	})
	if ctx.Err() != nil && opens {
		// Use may have given up before the container was ready, and so left it open.
		b.Close()
	}
	if IsLost(err) && ctx.Err() == nil {
		return status.Errorf(codes.FailedPrecondition, "the sandbox was lost during its set-up; try again (%s)", rpc.Message(err))
	}
	return cmp.Or(status.FromContextError(ctx.Err()).Err(), err)
}

func (b *Box) runSetup(ctx context.Context, id, command string, send func(*events.Event)) error {
	output := &setupOutput{send: send}
	output.report(&orchestratorv1.SetupProgress{Command: transcript.Clean(command)})
	exit, err := b.exec(ctx, id, command, setUpWithin, output)
	if err != nil || exit.GetCode() == 0 && !exit.GetTimedOut() {
		return err
	}
	b.AwaitRefusals()
	return &SetupError{command: command, exit: exit, Output: output.tail, refused: b.TakeRefused()}
}

// setupOutput sends what is written to it as events, and keeps the end.
type setupOutput struct {
	send func(*events.Event)
	tail string
}

func (o *setupOutput) Write(text []byte) (int, error) {
	if len(text) > 0 {
		o.tail = transcript.Tail(o.tail+string(text), keptSetupBytes)
		o.report(&orchestratorv1.SetupProgress{Output: string(text)})
	}
	return len(text), nil
}

func (o *setupOutput) report(progress *orchestratorv1.SetupProgress) {
	o.send(&events.Event{Event: &orchestratorv1.SessionResponse_Setup{Setup: progress}})
}
