package box

import (
	"context"
	"crypto/rand"
	"fmt"
	"net"
	"strings"
	"time"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/client"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd/internal/engine"
	"github.com/longhaul/longhaul/services/sandboxd/internal/shell"
	"github.com/longhaul/longhaul/services/sandboxd/internal/spec"
)

// Inspect describes the running container that a plan names, and gives its image.
func Inspect(ctx context.Context, e *engine.Engine, plan *spec.Plan) (*sandboxv1.ExistingContainer, string, error) {
	found, seat, err := findRunning(ctx, e, plan)
	if err != nil {
		return nil, "", err
	}
	return &sandboxv1.ExistingContainer{Folder: seat.Folder, User: seat.User, SharesWorkspace: seat.SharesWorkspace}, found.Config.Image, nil
}

// Join takes commands in the running container that a plan names. The caller must Remove it, which leaves the container running.
func Join(ctx context.Context, e *engine.Engine, options Options) (*Box, error) {
	plan := options.Plan
	found, seat, err := findRunning(ctx, e, plan)
	if err != nil {
		return nil, err
	}
	// Several sandboxes may share the container, so its ID is not enough.
	b := newBox(e, fmt.Sprintf("%.12s-%s", found.ID, rand.Text()), found.ID)
	b.Folder, b.workingDir, b.user = seat.Folder, seat.Folder, seat.User
	if err := b.enter(ctx); err != nil {
		b.end()
		if _, _, changed := findRunning(ctx, e, plan); changed != nil {
			return nil, changed
		}
		return nil, e.Explain("work in the container "+plan.Container, fmt.Errorf("%w; it needs a POSIX shell at %s, and a user who can enter %q", err, shellPath, b.Folder))
	}
	b.env = environment(found.Config.Env, []string{"HOME=" + b.main.Home}, seat.Env, plan.Env)
	return b, nil
}

func findRunning(ctx context.Context, e *engine.Engine, plan *spec.Plan) (container.InspectResponse, spec.Seat, error) {
	found, err := e.ContainerInspect(ctx, plan.Container)
	unusable := func(why string) error {
		return status.Errorf(codes.FailedPrecondition, "the container %q %s", plan.Container, strings.ReplaceAll(why, "NAME", plan.Container))
	}
	switch {
	case err != nil && (ctx.Err() != nil || client.IsErrConnectionFailed(err) || plan.AllowsContainer(plan.Container) && !cerrdefs.IsNotFound(err)):
		err = e.Explain("look at the container "+plan.Container, err)
	case err != nil || !plan.AllowsContainer(found.Name):
		err = plan.NoContainer()
	case found.Config.Labels[ownerLabel] != "":
		err = status.Errorf(codes.InvalidArgument, "the container %q belongs to another Longhaul session, and ends with it: name one of your own", plan.Container)
	case found.State.Paused:
		err = unusable("is paused: run `docker unpause NAME`")
	case found.State.Restarting:
		err = unusable("is restarting: `docker logs NAME` may say why")
	case found.State.OOMKilled && !found.State.Running:
		err = unusable("has stopped, out of memory: run `docker start NAME`")
	case !found.State.Running:
		err = unusable(fmt.Sprintf("is not running (%s, exit code %d): run `docker start NAME`", found.State.Status, found.State.ExitCode))
	}
	if err != nil {
		return found, spec.Seat{}, err
	}
	seat, err := plan.Seat(found)
	return found, seat, err
}

// enter starts the main shell beside the container's own processes.
func (b *Box) enter(ctx context.Context) error {
	b.left = make(chan struct{})
	_, attached, err := b.spawn(ctx, container.ExecOptions{Cmd: []string{shellPath}})
	if err != nil {
		return err
	}
	whole := attached.Conn
	attached.Conn = inputCloser{whole, attached.CloseWrite}
	conn := b.connect(attached, func() {
		b.end()
		_ = whole.Close()
		close(b.left)
	})
	b.main, err = shell.OpenGuest(ctx, conn)
	return err
}

// inputCloser closes only a shell's input, so that the end of its output tells when it has tidied up.
type inputCloser struct {
	net.Conn
	closeInput func() error
}

func (c inputCloser) Close() error {
	_ = c.SetReadDeadline(time.Now().Add(answerWithin))
	return c.closeInput()
}
