package box

import (
	"context"
	"io"

	"github.com/longhaul/longhaul/services/sandboxd/internal/spec"
)

// Container is what a box needs of a Docker container, or of a pod.
type Container interface {
	// Spawn starts a process, which leads a process group of its own.
	Spawn(ctx context.Context, command Command) (Process, error)
	// Lost is the error for calls once the container has ended. Its code is ABORTED.
	Lost() error
	// Remove returns when no process is left in the container. It may be called again.
	Remove() error
}

// Command describes a process.
type Command struct {
	// Env goes on top of the container's own variables.
	Argv, Env []string
	// Terminal is nil for a process on pipes.
	Terminal *Size
}

// Size is a terminal's, in characters.
type Size struct{ Rows, Columns uint }

// Process is a connection to a process in a container. Writes go to its input.
type Process interface {
	io.Writer
	CloseInput()
	// Output copies the process's output to its end. It never writes to both at once.
	Output(stdout, stderr io.Writer) error
	// ExitCode comes after Output.
	ExitCode(ctx context.Context) (int, error)
	// Resize does nothing for a process that has ended or has no terminal.
	Resize(ctx context.Context, size Size)
	// Close drops the connection, which closes the input and kills nothing.
	Close()
}

// Gate holds a sandbox to its list of hosts.
type Gate interface {
	// Close puts the list in force, if it is not yet. If it fails, the sandbox ends.
	Close() error
	// Refused gives each refused host once, as the entry of Spec.allow_hosts that would allow it.
	Refused() <-chan string
	// Remove returns when the gate is gone.
	Remove() error
}

// noGate is the gate of a sandbox without a list.
type noGate struct{}

func (noGate) Close() error           { return nil }
func (noGate) Refused() <-chan string { return nil }
func (noGate) Remove() error          { return nil }

// Options say what to start.
type Options struct {
	Session string
	Image   string
	Plan    *spec.Plan
	// OpenNetwork leaves the plan's list of hosts out of force until Gate.Close.
	OpenNetwork bool
	// Writer is the session whose workspace the sandbox can change. It is empty for a read-only one, and for a copy.
	Writer string
	// Fence is StartRequest.fence.
	Fence int64
	// UsedElsewhere is called when another replica tells of its calls to the sandbox.
	UsedElsewhere func()
}

// Env gives the variables of a container whose image has these.
func (o Options) Env(imageEnv []string) []string {
	return Environment(imageEnv, []string{"HOME=" + spec.Home, "USER=" + UserName}, spec.ImageEnv(o.Image), o.Plan.Env)
}

// SharedMemory is the size of /dev/shm in a container with this much memory.
func SharedMemory(memoryBytes int64) int64 { return min(512<<20, memoryBytes/4) }
