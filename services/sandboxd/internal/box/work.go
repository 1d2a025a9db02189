package box

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/pkg/stdcopy"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/services/sandboxd/internal/shell"
)

// Use lends work a shell for a file operation.
func (b *Box) Use(ctx context.Context, work func(*shell.Shell) error) error {
	return b.explain(ctx, b.with(ctx, work))
}

// Exec runs a command. Its result is Interrupted if the timeout passed.
func (b *Box) Exec(ctx context.Context, command string, timeout time.Duration, output io.Writer) (shell.Result, error) {
	var result shell.Result
	hadShell := false
	err := b.with(ctx, func(s *shell.Shell) (err error) {
		hadShell = true
		running, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		result, err = s.Run(running, b.prelude+command, output, b.main)
		if running.Err() != nil {
			// Its late watchers may still close the shell.
			s.Close()
		}
		return err
	})
	if ctx.Err() != nil {
		return result, b.explain(ctx, ctx.Err())
	}
	if result.Code == shell.Killed && !b.alive() {
		return result, ErrLost
	}
	if (!hadShell || errors.Is(err, shell.ErrNotRun)) && b.alive() {
		// No command could run to mend this, so a new container is the only way on.
		b.end()
		return result, status.Error(codes.Aborted, "the sandbox was removed because it could start no process, perhaps at its limit of processes or memory: start another")
	}
	if result.Code == shell.Killed && errors.Is(err, shell.ErrEnded) {
		return result, nil
	}
	return result, b.explain(ctx, err)
}

// Program is a process with its streams.
type Program struct {
	Argv, Env []string
	// Terminal is nil for a program on pipes.
	Terminal *Size
	// Feed writes the program's input, which is closed when it returns. A terminal is then hung up.
	Feed           func(stdin io.Writer, resize func(Size))
	Stdout, Stderr io.Writer
}

// announce prints the process's ID first, because the engine cannot kill what it has started.
const announce = `echo $$; `

// await waits for an empty line, which comes once the main shell can kill the process. A terminal would echo that.
const await = `read -r lh_rest || exit; `

const become = `PATH=$PATH:$HOME/.local/bin; exec "$@"`

// Attach runs a program to its end, and returns its exit code.
func (b *Box) Attach(ctx context.Context, program Program) (int, error) {
	options, prelude, copyOutput := container.ExecOptions{Env: program.Env}, announce+await, stdcopy.StdCopy
	if program.Terminal != nil {
		options.Tty, options.DetachKeys = true, detachKeys
		prelude, copyOutput = program.Terminal.command()+announce, copyTerminal
	}
	options.Cmd = append([]string{shellPath, "-c", b.prelude + prelude + become, "sh"}, program.Argv...)
	id, attached, err := b.spawn(ctx, options)
	if err != nil {
		return 0, b.explain(ctx, err)
	}
	defer attached.Close()
	defer context.AfterFunc(b.life, attached.Close)()

	pid, spare := 0, func() bool { return false }
	feed := func() {
		program.Feed(attached.Conn, func(size Size) { b.resize(ctx, id, size) })
		if program.Terminal == nil {
			_ = attached.CloseWrite()
		} else if spare() {
			b.main.Kill(pid)
		}
	}
	stdout := &afterFirstLine{rest: program.Stdout, first: func(line string) (err error) {
		if pid, err = strconv.Atoi(strings.TrimSuffix(line, "\r")); err != nil {
			return fmt.Errorf("%.300s", line)
		}
		spare = context.AfterFunc(ctx, func() {
			b.main.Kill(pid)
			attached.Close()
		})
		if !b.main.Watch(pid, pid) {
			return ErrLost
		}
		if program.Terminal == nil {
			_, _ = io.WriteString(attached.Conn, "\n")
		}
		// No sooner, or a terminal would echo the input before that line.
		go feed()
		return nil
	}}
	_, err = copyOutput(stdout, program.Stderr, attached.Reader)
	code := 0
	if err == nil {
		code, err = b.exitCode(ctx, id)
	}
	if spare() && err != nil {
		b.main.Kill(pid)
	}
	if err == nil && code == shell.Killed && !b.alive() {
		return 0, ErrLost
	}
	return code, b.explain(ctx, err)
}

// exitCode waits, because a program's output can end before the engine has noted its exit.
func (b *Box) exitCode(ctx context.Context, execID string) (int, error) {
	for pause := time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		state, err := b.engine.ContainerExecInspect(ctx, execID)
		if err != nil || !state.Running {
			return state.ExitCode, err
		}
		time.Sleep(pause)
	}
}

// afterFirstLine hands the first line to one function, and passes on the rest.
type afterFirstLine struct {
	first func(string) error
	rest  io.Writer
	line  []byte
}

func (w *afterFirstLine) Write(data []byte) (int, error) {
	if w.first == nil {
		return w.rest.Write(data)
	}
	line, rest, whole := bytes.Cut(data, []byte("\n"))
	w.line = append(w.line, line...)
	if !whole {
		return len(data), nil
	}
	err := w.first(string(w.line))
	w.first = nil
	if err == nil && len(rest) > 0 {
		_, err = w.rest.Write(rest)
	}
	return len(data), err
}
