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

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/services/sandboxd/internal/shell"
)

// Use lends work a shell for a file operation.
func (b *Box) Use(ctx context.Context, work func(*shell.Shell) error) error {
	return b.explain(ctx, b.With(ctx, work))
}

// HasBackground reports whether a command may have left a process running in the container. In doubt, it has.
func (b *Box) HasBackground(ctx context.Context) bool {
	if b.Foreign {
		// Its own processes cannot be told from those, and can be made to write as well.
		return true
	}
	background := true
	_ = b.With(ctx, func(s *shell.Shell) error {
		background = s.HasBackground(ctx, b.Shared)
		return nil
	})
	return background
}

// Exec runs a command. Its result is Interrupted if the timeout passed.
func (b *Box) Exec(ctx context.Context, command string, timeout time.Duration, output io.Writer) (shell.Result, error) {
	var result shell.Result
	hadShell := false
	err := b.With(ctx, func(s *shell.Shell) (err error) {
		hadShell = true
		running, cancel := context.WithTimeout(ctx, timeout)
		defer cancel()
		result, err = s.Run(running, b.Prelude+command, output, b.Main)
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
		return result, b.Lost()
	}
	if (!hadShell || errors.Is(err, shell.ErrNotRun)) && b.alive() {
		// No command could run to mend this, so a new container is the only way on.
		b.End()
		return result, status.Error(codes.Aborted, "the sandbox was removed because it could start no process, perhaps at its limit of processes or memory: start another")
	}
	if result.Code == shell.Killed && errors.Is(err, shell.ErrEnded) {
		return result, nil
	}
	return result, b.explain(ctx, err)
}

// Program is a process with its streams.
type Program struct {
	Command
	// Feed writes the program's input, which is closed when it returns. A terminal is then hung up.
	Feed           func(stdin io.Writer, resize func(Size))
	Stdout, Stderr io.Writer
}

// announce prints the process's ID first, because the engine cannot kill what it has started.
const announce = `echo $$; `

// await waits for an empty line, which comes once the main shell can kill the process. A terminal would echo that.
const await = `read -r lh_rest || exit; `

const (
	extendPath = `PATH=$PATH:$HOME/.local/bin; `
	become     = `exec "$@"`
	// stayAsParent holds the program's streams open until it ends, whatever it does with them.
	stayAsParent = `(exec "$@"); exit`
)

// Attach runs a program to its end, and returns its exit code.
func (b *Box) Attach(ctx context.Context, program Program) (int, error) {
	prelude, run := announce+await, become
	if program.Terminal != nil {
		// Engines before Docker 23, and clusters, can only set the size once the program runs.
		prelude = fmt.Sprintf("stty rows %d cols %d 2>/dev/null; ", program.Terminal.Rows, program.Terminal.Columns) + announce
	} else if b.DropsInput {
		run = stayAsParent
	}
	command := program.Command
	command.Argv = append([]string{ShellPath, "-c", b.Prelude + prelude + extendPath + run, "sh"}, program.Argv...)
	process, err := b.container.Spawn(ctx, command)
	if err != nil {
		return 0, b.explain(ctx, err)
	}
	defer process.Close()
	defer context.AfterFunc(b.Life, process.Close)()

	pid, spare := 0, func() bool { return false }
	feed := func() {
		program.Feed(process, func(size Size) { process.Resize(ctx, size) })
		if program.Terminal == nil {
			process.CloseInput()
		} else if spare() {
			b.Main.Kill(pid)
		}
	}
	stdout := &afterFirstLine{rest: program.Stdout, first: func(line string) (err error) {
		if pid, err = strconv.Atoi(strings.TrimSuffix(line, "\r")); err != nil {
			return fmt.Errorf("%.300s", line)
		}
		spare = context.AfterFunc(ctx, func() {
			b.Main.Kill(pid)
			process.Close()
		})
		if !b.Main.Watch(pid, pid) {
			return b.Lost()
		}
		if program.Terminal == nil {
			_, _ = io.WriteString(process, "\n")
		}
		// No sooner, or a terminal would echo the input before that line.
		go feed()
		return nil
	}}
	err = process.Output(stdout, program.Stderr)
	code := 0
	if err == nil {
		code, err = process.ExitCode(ctx)
	}
	if spare() && err != nil {
		b.Main.Kill(pid)
	}
	if err == nil && code == shell.Killed && !b.alive() {
		return 0, b.Lost()
	}
	return code, b.explain(ctx, err)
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
