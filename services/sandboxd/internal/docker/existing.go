package docker

import (
	"context"
	"crypto/rand"
	"fmt"
	"strings"

	cerrdefs "github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/client"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd/internal/box"
	"github.com/longhaul/longhaul/services/sandboxd/internal/engine"
	"github.com/longhaul/longhaul/services/sandboxd/internal/spec"
)

// inspect describes the running container that a plan names, and gives its image.
func inspect(ctx context.Context, e *engine.Engine, plan *spec.Plan) (*sandboxv1.ExistingContainer, string, error) {
	found, seat, err := findRunning(ctx, e, plan)
	if err != nil {
		return nil, "", err
	}
	return &sandboxv1.ExistingContainer{Folder: seat.Folder, User: seat.User, SharesWorkspace: seat.SharesWorkspace}, found.Config.Image, nil
}

// join takes commands in the running container that a plan names. The caller must Remove it, which leaves the container running.
func join(ctx context.Context, e *engine.Engine, plan *spec.Plan) (*box.Box, error) {
	found, seat, err := findRunning(ctx, e, plan)
	if err != nil {
		return nil, err
	}
	c := &instance{engine: e, id: found.ID, workingDir: seat.Folder, user: seat.User}
	// Several sandboxes may share the container, so its ID is not enough.
	b := box.New(fmt.Sprintf("%.12s-%s", found.ID, rand.Text()), c)
	b.Folder, b.Foreign = seat.Folder, true
	if err := b.Enter(ctx); err != nil {
		b.End()
		if _, _, changed := findRunning(ctx, e, plan); changed != nil {
			return nil, changed
		}
		return nil, e.Explain("work in the container "+plan.Container, fmt.Errorf("%w; it needs a POSIX shell at %s, and a user who can enter %q", err, box.ShellPath, b.Folder))
	}
	c.env = box.Environment(found.Config.Env, []string{"HOME=" + b.Main.Home}, seat.Env, plan.Env)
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
