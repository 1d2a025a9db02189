package docker

import (
	"context"
	"io"
	"time"

	"github.com/docker/docker/api/types"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/pkg/stdcopy"

	"github.com/longhaul/longhaul/services/sandboxd/internal/box"
	"github.com/longhaul/longhaul/services/sandboxd/internal/engine"
)

// detachKeys are never typed. The engine always watches for some, and would hold back its default, Ctrl-P.
const detachKeys = "ctrl-^,ctrl-@,ctrl-^,ctrl-@,ctrl-^,ctrl-@"

// process implements box.Process. A container's first process has only its streams.
type process struct {
	engine   *engine.Engine
	id       string
	attached types.HijackedResponse
	terminal bool
}

func (p *process) Write(data []byte) (int, error) { return p.attached.Conn.Write(data) }
func (p *process) CloseInput()                    { _ = p.attached.CloseWrite() }
func (p *process) Close()                         { p.attached.Close() }

func (p *process) Output(stdout, stderr io.Writer) (err error) {
	if p.terminal {
		// A terminal has one output, which the engine does not frame.
		_, err = io.Copy(stdout, p.attached.Reader)
	} else {
		_, err = stdcopy.StdCopy(stdout, stderr, p.attached.Reader)
	}
	return err
}

// ExitCode waits, because a program's output can end before the engine has noted its exit.
func (p *process) ExitCode(ctx context.Context) (int, error) {
	for pause := time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		state, err := p.engine.ContainerExecInspect(ctx, p.id)
		if err != nil || !state.Running {
			return state.ExitCode, err
		}
		time.Sleep(pause)
	}
}

func (p *process) Resize(ctx context.Context, size box.Size) {
	_ = p.engine.ContainerExecResize(ctx, p.id, container.ResizeOptions{Height: size.Rows, Width: size.Columns})
}
