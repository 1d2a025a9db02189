package tools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
)

const defaultTimeout, maxTimeout = 300 * time.Second, 24 * time.Hour

// timeLimit is the arguments that give a call a timeout.
type timeLimit struct {
	TimeoutSeconds float64 `json:"timeout_seconds"`
	TimeoutMS      float64 `json:"timeout_ms"`
}

// duration is 0 if there is none.
func (l timeLimit) duration() time.Duration {
	seconds := cmp.Or(l.TimeoutSeconds, l.TimeoutMS/1000)
	return time.Duration(min(max(seconds, 0), maxTimeout.Seconds()) * float64(time.Second))
}

func bash() Tool {
	type arguments struct {
		Command string `json:"command"`
		Cwd     string `json:"cwd"`
		timeLimit
		Background bool `json:"background"`
	}
	return defineWithExtras(transcript.ToolBash,
		"Run a shell command in the workspace. Each call is a new shell with no input. Long output is cut in the middle.",
		`{"type":"object","properties":{"command":{"type":"string"},"timeout_seconds":{"type":"integer","description":"300 by default"},"background":{"type":"boolean","description":"start it as a job: for servers, long or interactive commands"}},"required":["command"]}`,
		`"cwd":{"type":"string"},"timeout_ms":{"type":"number"},`,
		func(ctx context.Context, call Call, args arguments) (Result, error) {
			command, timeout := args.Command, args.duration()
			if args.Cwd != "" {
				// On the same line, so that the shell's messages keep their line numbers.
				command = "cd " + shellPath(args.Cwd) + " || exit; " + command
			}
			if args.Background {
				return call.startJob(ctx, command, timeout > 0)
			}
			changed := call.watch(ctx, args.Command)
			result, err := Shell(ctx, call, command, cmp.Or(timeout, defaultTimeout))
			if err == nil {
				result.Seen = changed()
			}
			return result, err
		})
}

// quietShell runs a command of the tools' own.
func (c Call) quietShell(ctx context.Context, command string) (Result, error) {
	c.Publish = func(*events.Event) {}
	return Shell(ctx, c, command, time.Minute)
}

// runQuietly is quietShell for a command that must succeed. If it fails, its output is the error.
func (c Call) runQuietly(ctx context.Context, command string) (output string, _ error) {
	result, err := c.quietShell(ctx, command)
	if err == nil && result.Failed {
		return "", refusal(errors.New(result.Text))
	}
	return result.Text, err
}

// Shell runs a command in the call's sandbox, and publishes its output as it comes.
func Shell(ctx context.Context, call Call, command string, timeout time.Duration) (Result, error) {
	output := &liveOutput{call: call}
	exit, err := call.Box.Exec(ctx, command, timeout, output)
	result := Result{Text: renderTerminal(output.all.String()), Failed: exit.GetCode() != 0 || exit.GetTimedOut()}
	switch {
	case err != nil:
	case exit.GetTimedOut():
		result.Text = WithLine(result.Text, fmt.Sprintf("[killed after %v; raise timeout_seconds, or set background]", timeout))
	case exit.GetCode() != 0:
		result.Text = WithLine(result.Text, fmt.Sprintf("[exit code %d]", exit.GetCode()))
	case result.Text == "":
		result.Text = "[no output]"
	}
	return result, err
}

type liveOutput struct {
	call Call
	all  strings.Builder
}

func (o *liveOutput) Write(chunk []byte) (int, error) {
	o.call.PublishOutput(string(chunk))
	return o.all.Write(chunk)
}

// PublishOutput shows clients the next piece of what the call prints.
func (c Call) PublishOutput(text string) {
	if text != "" {
		c.Publish(&events.Event{Event: &orchestratorv1.SessionResponse_ToolOutput{
			ToolOutput: &orchestratorv1.ToolOutput{ToolCallId: c.GetId(), Text: text},
		}})
	}
}

// WithLine adds a last line to text.
func WithLine(text, line string) string {
	if text != "" && !strings.HasSuffix(text, "\n") {
		text += "\n"
	}
	return text + line
}
