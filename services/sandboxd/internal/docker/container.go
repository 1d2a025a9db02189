package docker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/services/sandboxd/internal/box"
	"github.com/longhaul/longhaul/services/sandboxd/internal/engine"
	"github.com/longhaul/longhaul/services/sandboxd/internal/shell"
)

// engineWithin bounds the engine's part in making or removing a container.
const engineWithin = 2 * time.Minute

// instance is a container in the engine. It implements box.Container.
type instance struct {
	engine *engine.Engine
	id     string
	// user, workingDir and env are for each process, and empty for the container's own.
	user, workingDir string
	env              []string
}

func (c *instance) Spawn(ctx context.Context, command box.Command) (box.Process, error) {
	options := container.ExecOptions{
		Cmd: command.Argv, User: c.user, WorkingDir: c.workingDir, Env: slices.Concat(c.env, command.Env),
		AttachStdin: true, AttachStdout: true, AttachStderr: true,
	}
	if command.Terminal != nil {
		options.Tty, options.DetachKeys = true, detachKeys
	}
	created, err := c.engine.ContainerExecCreate(ctx, c.id, options)
	if err != nil {
		return nil, err
	}
	attached, err := c.engine.ContainerExecAttach(ctx, created.ID, container.ExecAttachOptions{Tty: options.Tty})
	if err != nil {
		return nil, err
	}
	return &process{engine: c.engine, id: created.ID, attached: attached, terminal: options.Tty}, nil
}

func (c *instance) Lost() error { return box.ErrLost }

func (c *instance) Remove() error {
	ctx, cancel := context.WithTimeout(context.Background(), engineWithin)
	defer cancel()
	if err := remove(ctx, c.engine, c.id); err != nil {
		return c.engine.Explain("remove the container", err)
	}
	return nil
}

// own is a box in a container of this package's making. Its ID is the container's.
type own struct {
	*box.Box
	engine *engine.Engine
}

// launch makes a container whose main process is a shell, and waits until that answers. The caller must Remove it.
func launch(ctx context.Context, e *engine.Engine, name string, config *container.Config, host *container.HostConfig) (*own, error) {
	config.Entrypoint = []string{box.ShellPath}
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
	b := &own{box.New(created.ID, &instance{engine: e, id: created.ID}), e}
	if err := b.boot(ctx, creating); err != nil {
		return nil, b.abandon(ctx, config.Image, err)
	}
	return b, nil
}

func (b *own) boot(ctx, creating context.Context) error {
	attached, err := b.engine.ContainerAttach(ctx, b.ID, container.AttachOptions{Stream: true, Stdin: true, Stdout: true, Stderr: true})
	if err != nil {
		// Podman prepares a container when it is attached to, but says why that failed only when it is started.
		return cmp.Or(b.engine.ContainerStart(creating, b.ID, container.StartOptions{}), err)
	}
	if err := b.engine.ContainerStart(creating, b.ID, container.StartOptions{}); err != nil {
		attached.Close()
		return err
	}
	return b.Open(ctx, &process{attached: attached})
}

// abandon removes a container that did not become ready, and says why.
func (b *own) abandon(ctx context.Context, image string, err error) error {
	_ = b.Remove()
	if ctx.Err() != nil {
		err = ctx.Err()
	} else if errors.Is(err, shell.ErrEnded) {
		err = fmt.Errorf("%w; the image needs a POSIX shell at %s", err, box.ShellPath)
	} else if isDeniedAtStart(err) {
		err = fmt.Errorf("%w (%w)", b.denied(ctx, "enter"), err)
	}
	return b.engine.Explain("start a container from "+image, err)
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
