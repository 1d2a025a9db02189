// Package box owns one hardened container, from its making to its removal, or a place in somebody else's.
package box

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/api/types"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/pkg/stdcopy"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/services/sandboxd/internal/engine"
	"github.com/longhaul/longhaul/services/sandboxd/internal/shell"
)

const (
	// engineWithin bounds the engine's part in making or removing a container.
	engineWithin  = 2 * time.Minute
	answerWithin  = 10 * time.Second
	maxIdleShells = 4
)

// ErrLost is the error for a sandbox that is unknown or gone.
var ErrLost = status.Error(codes.Aborted, "the sandbox's container is gone: start another")

// Box is a running container. It is safe for concurrent use.
type Box struct {
	// ID is the container's, if the box made that.
	ID string
	// Folder is where commands and relative paths start.
	Folder string

	container string
	// user, workingDir and env are for each process, and empty for the container's own.
	user, workingDir string
	env              []string
	// left is nil in a container of the box's making. In another it is closed when the main shell has ended.
	left chan struct{}
	// prelude is shell text that goes before every command.
	prelude string
	engine  *engine.Engine
	// life ends with the container, and closes every connection to it.
	life context.Context
	end  context.CancelFunc
	// main is the shell that the sandbox ends with. It only kills and answers pings, so it always sees its input close.
	main    *shell.Shell
	pinging sync.Mutex
	idle    chan *shell.Shell
}

func newBox(e *engine.Engine, id, container string) *Box {
	b := &Box{ID: id, container: container, engine: e, idle: make(chan *shell.Shell, maxIdleShells)}
	b.life, b.end = context.WithCancel(context.Background())
	return b
}

// launch makes a container whose main process is a shell, and waits until that answers. The shell exits
// when its input closes, as that does however its owner ends. The caller must Remove it.
func launch(ctx context.Context, e *engine.Engine, name string, config *container.Config, host *container.HostConfig) (*Box, error) {
	config.Entrypoint = []string{shellPath}
	config.OpenStdin, config.StdinOnce, config.AttachStdin, config.AttachStdout, config.AttachStderr = true, true, true, true, true
	// The shell ignores SIGTERM, for which a stopping engine would wait.
	config.StopSignal = "SIGKILL"
	config.Healthcheck = &container.HealthConfig{Test: []string{"NONE"}}
	config.Labels[ownerLabel] = owner(os.Getpid())
	host.AutoRemove, host.Init, host.LogConfig = true, new(true), container.LogConfig{Type: "none"}

	if err := prepareMounts(ctx, e, host); err != nil {
		return nil, e.Explain("make the container", err)
	}
	// The engine would finish a cancelled request, and nobody would learn the container's ID.
	creating, cancel := context.WithTimeout(context.WithoutCancel(ctx), engineWithin)
	defer cancel()
	created, err := e.ContainerCreate(creating, config, host, nil, nil, name)
	if cerrdefs.IsNotFound(err) {
		return nil, status.Errorf(codes.FailedPrecondition, "the engine has no image %s: run again, so that it is pulled or built", config.Image)
	}
	if err != nil {
		return nil, e.Explain("make the container", err)
	}
	b := newBox(e, created.ID, created.ID)
	if err := b.boot(ctx, creating); err != nil {
		return nil, b.abandon(ctx, config.Image, err)
	}
	return b, nil
}

func (b *Box) boot(ctx, creating context.Context) error {
	attached, err := b.engine.ContainerAttach(ctx, b.ID, container.AttachOptions{Stream: true, Stdin: true, Stdout: true, Stderr: true})
	if err != nil {
		// Podman prepares a container when it is attached to, but says why that failed only when it is started.
		return cmp.Or(b.engine.ContainerStart(creating, b.ID, container.StartOptions{}), err)
	}
	conn := b.connect(attached, b.end)
	if err := b.engine.ContainerStart(creating, b.ID, container.StartOptions{}); err != nil {
		return err
	}
	b.main, err = shell.Open(ctx, conn)
	return err
}

// abandon removes a container that did not become ready, and says why.
func (b *Box) abandon(ctx context.Context, image string, err error) error {
	_ = b.Remove()
	if ctx.Err() != nil {
		err = ctx.Err()
	} else if errors.Is(err, shell.ErrEnded) {
		err = fmt.Errorf("%w; the image needs a POSIX shell at %s", err, shellPath)
	} else if isDeniedAtStart(err) {
		err = fmt.Errorf("%w (%w)", b.denied(ctx, "enter"), err)
	}
	return b.engine.Explain("start a container from "+image, err)
}

// Gone is closed when the container has ended.
func (b *Box) Gone() <-chan struct{} { return b.life.Done() }

// Remove returns when the container is gone or, if it is somebody else's, when no command runs in its foreground.
func (b *Box) Remove() error {
	b.end()
	if b.left != nil {
		<-b.left
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), engineWithin)
	defer cancel()
	if err := remove(ctx, b.engine, b.ID); err != nil {
		return b.engine.Explain("remove the container", err)
	}
	return nil
}

func remove(ctx context.Context, e *engine.Engine, id string) error {
	// Only an image's anonymous volumes go with it. HOME has a name.
	err := e.ContainerRemove(ctx, id, container.RemoveOptions{Force: true, RemoveVolumes: true})
	// The engine's own way to wait can miss the end.
	for isGoing(err) {
		time.Sleep(5 * time.Millisecond)
		err = e.ContainerRemove(ctx, id, container.RemoveOptions{Force: true, RemoveVolumes: true})
	}
	if cerrdefs.IsNotFound(err) {
		return nil
	}
	return err
}

// isGoing knows the answers for a container that is ending or being removed already.
// Podman also keeps a gate until its sandbox is gone.
func isGoing(err error) bool {
	return err != nil && (cerrdefs.IsConflict(err) || strings.Contains(err.Error(), "container state improper") || strings.Contains(err.Error(), "has dependent containers"))
}

// alive tells a lost container from a lost shell.
func (b *Box) alive() bool {
	b.pinging.Lock()
	defer b.pinging.Unlock()
	defer time.AfterFunc(answerWithin, b.end).Stop()
	return b.main.Ping()
}

// with lends work a shell that nothing else is using.
func (b *Box) with(ctx context.Context, work func(*shell.Shell) error) error {
	s, err := b.take(ctx)
	if err != nil {
		return err
	}
	err = work(s)
	if s.Closed() || ctx.Err() != nil {
		s.Close()
		return err
	}
	select {
	case b.idle <- s:
	default:
		s.Close()
	}
	return err
}

func (b *Box) take(ctx context.Context) (*shell.Shell, error) {
	for {
		select {
		case s := <-b.idle:
			// A command may have killed it meanwhile.
			stop := context.AfterFunc(ctx, s.Close)
			answered := s.Ping()
			if stop() && answered {
				return s, nil
			}
		default:
			_, attached, err := b.spawn(ctx, container.ExecOptions{Cmd: []string{shellPath}})
			if err != nil {
				return nil, err
			}
			return b.main.OpenBeside(ctx, b.connect(attached, func() {}))
		}
	}
}

// spawn has the engine start a process, which leads a process group of its own.
func (b *Box) spawn(ctx context.Context, options container.ExecOptions) (string, types.HijackedResponse, error) {
	options.AttachStdin, options.AttachStdout, options.AttachStderr = true, true, true
	options.User, options.WorkingDir, options.Env = b.user, b.workingDir, slices.Concat(b.env, options.Env)
	created, err := b.engine.ContainerExecCreate(ctx, b.container, options)
	if err != nil {
		return "", types.HijackedResponse{}, err
	}
	attached, err := b.engine.ContainerExecAttach(ctx, created.ID, container.ExecAttachOptions{Tty: options.Tty})
	return created.ID, attached, err
}

// explain gives a failed call its code.
func (b *Box) explain(ctx context.Context, err error) error {
	if _, hasCode := status.FromError(err); hasCode {
		return err
	}
	if ctx.Err() != nil {
		return status.FromContextError(ctx.Err()).Err()
	}
	if !b.alive() {
		return ErrLost
	}
	return status.Errorf(codes.ResourceExhausted, "the sandbox could not run a process, perhaps at its limit of processes or memory (%q)", err.Error())
}

// connection is a process's input, and its output without the engine's framing.
type connection struct {
	io.Reader
	io.Writer
	close context.CancelFunc
}

func (c connection) Close() error {
	c.close()
	return nil
}

func (b *Box) connect(attached types.HijackedResponse, ended func()) connection {
	reader, writer := io.Pipe()
	open, closeAll := context.WithCancel(b.life)
	context.AfterFunc(open, func() {
		attached.Close()
		_ = writer.Close()
	})
	go func() {
		_, _ = stdcopy.StdCopy(writer, writer, attached.Reader)
		closeAll()
		ended()
	}()
	return connection{reader, attached.Conn, closeAll}
}
