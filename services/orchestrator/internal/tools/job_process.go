package tools

import (
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"

	"golang.org/x/text/runes"
	"golang.org/x/text/transform"

	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/transcript"
	"github.com/longhaul/longhaul/services/orchestrator/internal/sandbox"
)

//go:embed job.sh
var jobFunctions string

const (
	// maxQueuedInputs is how many inputs may wait for a job that does not read them.
	maxQueuedInputs = 16
	// controlC interrupts a job and controlD closes its input, as on a terminal.
	controlC, controlD = "\x03", "\x04"
)

// job is one command in the background. Its output is always taken in, so it never blocks.
type job struct {
	id      int32
	summary string
	// mark tells its processes from all others.
	mark    string
	program *sandbox.Program
	output  jobOutput

	inputs      chan string
	inputClosed atomic.Bool
	killed      atomic.Bool

	// exited is closed, after code is set, when the command has exited. What it started may run on.
	exited chan struct{}
	code   int32
	// exitTold is set once the model has heard of that.
	exitTold atomic.Bool
	// ended is closed, after code or fault is set, when there can be no more output.
	ended chan struct{}
	fault error
}

func spawnJob(ctx context.Context, box *sandbox.Box, command string) (j *job, err error) {
	j = &job{
		summary: transcript.Line(command, 200-len("…")), mark: rand.Text(),
		inputs: make(chan string, maxQueuedInputs), exited: make(chan struct{}), ended: make(chan struct{}),
	}
	// On a pipe, Python would hold back its output until it had 8 KiB.
	env := []string{"LONGHAUL_JOB=" + j.mark, "LONGHAUL_COMMAND=" + command, "PYTHONUNBUFFERED=1", "LONGHAUL_SCRIPT=" + j.script("job_run")}
	// Nor is the script an argument, where a `pkill -f` would find its words.
	if j.program, err = box.Spawn(ctx, []string{"/bin/sh", "-c", `lh=$LONGHAUL_SCRIPT; unset LONGHAUL_SCRIPT; eval "$lh"`}, env); err != nil {
		return nil, err
	}
	go j.receive()
	go j.feed()
	return j, nil
}

// script is a command that calls a function of job.sh.
func (j *job) script(call string) string {
	// A checkout on Windows may have changed the line ends.
	return "mark=" + j.mark + "\n" + strings.ReplaceAll(jobFunctions, "\r", "") + call
}

func (j *job) receive() {
	// A chunk can end in the middle of a character. Writes to jobOutput cannot fail.
	text := transform.NewWriter(&j.output, runes.ReplaceIllFormed())
	code, err := j.program.Wait(text, func(line []byte) {
		if code, err := strconv.ParseInt(strings.TrimSpace(string(line)), 10, 32); err == nil && !isClosed(j.exited) {
			j.code = int32(code)
			close(j.exited)
		}
	})
	_ = text.Close()
	if !isClosed(j.exited) {
		j.code, j.fault = code, err
	}
	close(j.ended)
}

func (j *job) feed() {
	for {
		select {
		case input := <-j.inputs:
			input, last := strings.CutSuffix(input, controlD)
			// If this fails, receive hears why.
			_, _ = j.program.Write([]byte(input))
			if last {
				j.program.CloseInput()
				return
			}
		case <-j.ended:
			return
		}
	}
}

func (j *job) hasEnded() bool { return isClosed(j.ended) }

func isClosed(signal chan struct{}) bool {
	select {
	case <-signal:
		return true
	default:
		return false
	}
}

// typeIn does not wait for the job to read.
func (j *job) typeIn(ctx context.Context, call Call, input string) error {
	switch {
	case j.hasEnded():
		return refusal(errors.New("the job has ended, so nothing was typed"))
	case strings.TrimSpace(input) == controlC:
		_, err := call.quietShell(ctx, j.script("job_interrupt"))
		return err
	case j.inputClosed.Load():
		return refusal(errors.New("the job's input is closed, so nothing was typed"))
	case !strings.HasSuffix(input, "\n") && !strings.HasSuffix(input, controlD):
		input += "\n"
	}
	select {
	case j.inputs <- input:
		j.inputClosed.Store(strings.HasSuffix(input, controlD))
		return nil
	default:
		return refusal(fmt.Errorf("the job has yet to read the last %d inputs, so nothing was typed", maxQueuedInputs))
	}
}

// kill also reaches what an ended job has left behind.
func (j *job) kill(ctx context.Context, call Call) error {
	if !j.hasEnded() {
		j.killed.Store(true)
	}
	_, err := call.quietShell(ctx, j.script("job_kill"))
	j.program.Kill()
	<-j.ended
	return err
}

// ending says how a job ended, and whether that is a failure.
func (j *job) ending() (how string, failed bool) {
	switch {
	case j.killed.Load():
		return "was killed", false
	case sandbox.IsLost(j.fault):
		return "is gone: its sandbox was lost", true
	case j.fault != nil:
		return "is gone: " + rpc.Message(j.fault), true
	}
	return fmt.Sprint("exited with code ", j.code), j.code != 0
}
