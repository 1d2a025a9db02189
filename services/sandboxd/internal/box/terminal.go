package box

import (
	"context"
	"fmt"
	"io"

	"github.com/docker/docker/api/types/container"
)

// Size is a terminal's, in characters.
type Size struct{ Rows, Columns uint }

// detachKeys are never typed. The engine always watches for some, and would hold back its default, Ctrl-P.
const detachKeys = "ctrl-^,ctrl-@,ctrl-^,ctrl-@,ctrl-^,ctrl-@"

// command sets the size from inside. Engines before Docker 23 can only do so once the program runs.
func (s Size) command() string {
	return fmt.Sprintf("stty rows %d cols %d 2>/dev/null; ", s.Rows, s.Columns)
}

// copyTerminal stands in for stdcopy.StdCopy: a terminal has one output, which the engine does not frame.
func copyTerminal(stdout, _ io.Writer, output io.Reader) (int64, error) {
	return io.Copy(stdout, output)
}

// resize fails only for a process that has ended or has no terminal.
func (b *Box) resize(ctx context.Context, execID string, size Size) {
	_ = b.engine.ContainerExecResize(ctx, execID, container.ResizeOptions{Height: size.Rows, Width: size.Columns})
}
