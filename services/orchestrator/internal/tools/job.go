package tools

import (
	"cmp"
	"context"
	"fmt"
	"regexp"
	"time"

	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// replyTime is how long a read waits for the reply to an input.
const replyTime = 2 * time.Second

type jobArguments struct {
	ID     int32  `json:"id"`
	Action string `json:"action"`
	Input  string `json:"input"`
	Until  string `json:"until"`
	Block  *bool  `json:"block"`
	timeLimit
}

// action is a wait, unless the call only types or asks not to block.
func (a jobArguments) action() string {
	onlyTypes := a.Input != "" && a.Until == "" && a.duration() == 0 && a.Block == nil
	if onlyTypes || a.Block != nil && !*a.Block {
		return cmp.Or(a.Action, "read")
	}
	return cmp.Or(a.Action, "wait")
}

func jobTool() Tool {
	return defineWithExtras(transcript.ToolJob,
		`Get a job's new output. wait lasts until it exits or prints the regex until, however long: do not poll. input is typed as a line; \u0004 closes it.`,
		`{"type":"object","properties":{"id":{"type":"integer"},"action":{"type":"string","enum":["wait","read","kill"]},"input":{"type":"string"},"until":{"type":"string"},"timeout_seconds":{"type":"integer"}},"required":["id"]}`,
		`"timeout_ms":{"type":"number"},"block":{"type":"boolean"},`,
		func(ctx context.Context, call Call, args jobArguments) (Result, error) {
			j, err := call.Jobs.find(args.ID)
			if err != nil {
				return Result{}, err
			}
			how, err := j.attend(ctx, call, args)
			return j.report(how), err
		})
}

// attend does what a call asks. It gives the rest of the sentence "job 1 is still running".
func (j *job) attend(ctx context.Context, call Call, args jobArguments) (string, error) {
	action, timeout := args.action(), args.duration()
	switch action {
	case "kill":
		return "", j.kill(ctx, call)
	case "wait", "read":
	default:
		return "", refusal(fmt.Errorf("there is no action %q; use wait, read or kill, and input to type", transcript.Line(action, 40)))
	}
	matched := make(chan struct{})
	j.output.follow(newFollower(call, args.Until, matched).see)
	if args.Input != "" {
		if err := j.typeIn(ctx, call, args.Input); err != nil {
			return "", err
		}
	}
	if action == "read" && args.Until == "" {
		if args.Input == "" && timeout == 0 {
			return "", nil
		}
		timeout = cmp.Or(timeout, replyTime)
	}
	return j.wait(ctx, call, matched, timeout)
}

// report gives the new output, and a last line that says how the job stands.
func (j *job) report(how string) Result {
	// Asked first, so that an ended job has no output still to come.
	ended, exited := j.hasEnded(), isClosed(j.exited)
	result := Result{Text: cmp.Or(renderTerminal(j.output.take()), "[no new output]")}
	state := "is still running" + how
	if ended {
		state, result.Failed = j.ending()
	} else if exited && j.exitTold.Load() {
		result.Text = WithLine(result.Text, fmt.Sprintf("[the command exited with code %d, but not all that it started]", j.code))
	}
	result.Text = WithLine(result.Text, fmt.Sprintf("[job %d %s]", j.id, state))
	return result
}

var stillRunning = regexp.MustCompile(`(?m)^\[job \d+ is still running(?: after (\w+))?.*\]\z`)

// JobStillRuns reports whether a result is of a job that goes on, and the timeout that its call sat out, if any.
func JobStillRuns(result *transcriptv1.Message) (runs bool, waited time.Duration) {
	match := stillRunning.FindStringSubmatch(transcript.Tail(result.GetText(), recentBytes))
	if result.GetToolName() != transcript.ToolJob || match == nil {
		return false, 0
	}
	waited, _ = time.ParseDuration(match[1])
	return true, waited
}
