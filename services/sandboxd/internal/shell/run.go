package shell

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/longhaul/longhaul/internal/shellquote"
)

const (
	// Killed is the exit code of a command that SIGKILL ended.
	Killed = 128 + 9
	// pieceBytes stays below Linux's limit of 128 KiB for one environment variable.
	pieceBytes = 120 << 10
	// linger is how long the output of background jobs is kept after their command has exited.
	linger = 20 * time.Millisecond
	// killGrace is how long a shell may take to report a killed command.
	killGrace = 5 * time.Second
)

// ErrNotRun means that the shell ended without having started the command.
var ErrNotRun = errors.New("the command did not start")

// Result is how a command ended.
type Result struct {
	Code int
	// Interrupted tells that the context ended first, and the command was killed.
	Interrupted bool
}

// Run runs a command and copies its output as it comes. This shell is busy
// meanwhile, so killing is done by another one, the killer.
func (s *Shell) Run(ctx context.Context, command string, output io.Writer, killer *Shell) (Result, error) {
	finished, finish := context.WithCancel(context.Background())
	defer finish()
	if !s.hasSetsid {
		// The next command must not share a group with this one's background jobs.
		defer s.Close()
	}
	defer context.AfterFunc(ctx, func() { after(finished, killGrace, s.Close) })()
	s.send(runRequest(command))

	result := Result{Code: Killed}
	var group, relay int
	// cancelKill calls off the kill, and reports whether that was in time.
	cancelKill := func() bool { return true }
	for exited := false; ; {
		word, rest, err := s.next(output)
		number, _ := strconv.Atoi(rest)
		switch word {
		case "relay":
			relay = number
			killer.Watch(relay, relay)
		case "group":
			var process int
			_, _ = fmt.Sscan(rest, &process, &group)
			cancelKill = context.AfterFunc(ctx, func() { killer.Kill(group) })
			if killer.Watch(process, group) {
				s.send("")
			} else {
				s.Close()
			}
		case "exit":
			exited, result = true, Result{Code: number, Interrupted: !cancelKill()}
			go after(finished, linger, func() { killer.Kill(relay) })
		default:
			if !exited {
				result.Interrupted = !cancelKill()
				killer.Kill(group)
				killer.Kill(relay)
				s.Close()
			}
			if group == 0 {
				return result, ErrNotRun
			}
			return result, err
		}
	}
}

func runRequest(command string) string {
	words := []string{"lh_run ''"}
	for piece := range slices.Chunk([]byte(command), pieceBytes) {
		words = append(words, shellquote.Quote(string(piece)))
	}
	return strings.Join(words, " ")
}

// after calls do when the delay has passed, unless ctx ends first.
func after(ctx context.Context, delay time.Duration, do func()) {
	select {
	case <-time.After(delay):
		do()
	case <-ctx.Done():
	}
}
