package pods

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/longhaul/longhaul/internal/retry"
	"github.com/longhaul/longhaul/services/sandboxd/internal/box"
)

const (
	// startWithin allows for the pull of a large image.
	startWithin = 10 * time.Minute
	// firstProcess waits for the main shell, and meanwhile reaps orphans. When it exits, the kernel kills all others.
	firstProcess = `trap '' HUP INT TERM; ` + box.ShellPath + `; exit`
	// readyVariable tells that the first process has the sandbox's variables.
	readyVariable = "LONGHAUL_POD"
)

// Start implements server.Backend.
func (c *cluster) Start(ctx context.Context, options box.Options) (*box.Box, error) {
	if err := c.checkClaim(ctx); err != nil {
		return nil, err
	}
	files, err := c.layOut(options.Plan)
	if err != nil {
		return nil, c.explain("prepare the workspace", err)
	}
	p := c.newPod(options.Session)
	b := p.newBox(files.Folder, files.Prelude)
	p.running.Go(func() { p.limitDisk(b, files.writable()) })
	imageEnv, err := p.create(ctx, c.describe(p.name, options, files.Layout))
	if err == nil {
		p.env = append(options.Env(imageEnv), readyVariable+"="+p.name)
		err = c.explain("start the shell of a pod from "+options.Image, p.attach(ctx, b))
	}
	if err == nil {
		err = files.check(ctx, p, b)
	}
	if err != nil {
		_ = b.Remove()
		return nil, err
	}
	p.running.Go(func() { p.follow(b, options.UsedElsewhere) })
	return b, nil
}

// create returns when the pod runs. It gives the image's variables.
func (p *pod) create(ctx context.Context, described *core.Pod) ([]string, error) {
	c, image := p.cluster, described.Spec.Containers[0].Image
	// The cluster would finish a cancelled request, perhaps after the pod's deletion.
	creating, cancel := context.WithTimeout(context.WithoutCancel(ctx), answerWithin)
	defer cancel()
	// Pods that are made at the same time contend for their namespace's quota.
	contended := retry.Policy{First: 50 * time.Millisecond, Patience: answerWithin, Retryable: apierrors.IsConflict}
	_, err := retry.Do(creating, contended, func() (*core.Pod, error) { return c.pods.Create(creating, described, metav1.CreateOptions{}) })
	if err != nil {
		return nil, c.explain("make a pod", err)
	}
	if err := p.awaitRunning(ctx); err != nil {
		return nil, c.explain("start a pod from "+image, err)
	}
	env, err := p.environ(ctx)
	return env, c.explain("run a command in a pod from "+image, err)
}

// awaitRunning gives up at once on a fault that will not pass, and on any other when it has lasted for the schedule timeout.
func (p *pod) awaitRunning(ctx context.Context) error {
	for began := time.Now(); ; {
		var last *core.Pod
		var fault error
		waiting, cancel := context.WithTimeout(ctx, p.cluster.ScheduleTimeout)
		err := p.cluster.watch(waiting, p.name, func(state *core.Pod) bool {
			last, fault = state, startFault(state)
			return fault != nil || state.Status.Phase == core.PodRunning
		})
		cancel()
		if ctx.Err() != nil {
			return status.FromContextError(ctx.Err()).Err()
		}
		if !errors.Is(err, context.DeadlineExceeded) || last == nil {
			return cmp.Or(err, fault)
		}
		if err := p.delay(ctx, last, time.Since(began) > startWithin); err != nil {
			return err
		}
	}
}

// startFault is nil for a pod that may still start.
func startFault(state *core.Pod) error {
	if why := disruption(state); why != "" {
		return errors.New(why)
	}
	for _, container := range slices.Concat(state.Status.InitContainerStatuses, state.Status.ContainerStatuses) {
		var why string
		if waiting := container.State.Waiting; waiting != nil {
			why = waiting.Reason + ": " + waiting.Message
			switch waiting.Reason {
			case "ErrImagePull", "ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName", "ImageInspectError", "RegistryUnavailable":
				return fmt.Errorf("the node cannot get the image; name one that it can pull with Spec.image (%s)", why)
			case "", "ContainerCreating", "PodInitializing":
				continue
			}
		} else if end := container.State.Terminated; end != nil && (end.ExitCode != 0 || container.Name == containerName) {
			why = fmt.Sprintf("%s, with status %d: %s", end.Reason, end.ExitCode, end.Message)
		} else {
			continue
		}
		if strings.Contains(why, box.ShellPath) {
			return fmt.Errorf("the image needs a POSIX shell at %s (%s)", box.ShellPath, why)
		}
		return errors.New(why)
	}
	return nil
}

// delay says what holds up a pod. It is nil if the pod is only slow and may have more time.
func (p *pod) delay(ctx context.Context, state *core.Pod, overdue bool) error {
	for _, condition := range state.Status.Conditions {
		if condition.Type == core.PodScheduled && condition.Status == core.ConditionFalse {
			return status.Errorf(codes.ResourceExhausted, "the cluster had no room for a pod within %s (%s: %s): try again later, or add a node",
				p.cluster.ScheduleTimeout, condition.Reason, oneLine(condition.Message))
		}
	}
	// Only events tell of a volume that cannot be mounted, or of a network that cannot be set up.
	events, err := p.cluster.api.Events(state.Namespace).List(ctx, metav1.ListOptions{FieldSelector: "involvedObject.uid=" + string(state.UID)})
	if err != nil {
		return err
	}
	latest := core.Event{Message: "no node has taken it up"}
	for _, event := range events.Items {
		if !event.LastTimestamp.Before(&latest.LastTimestamp) {
			latest = event
		}
	}
	if latest.Type == core.EventTypeWarning && latest.Reason != "FailedScheduling" {
		return fmt.Errorf("%s: %s", latest.Reason, latest.Message)
	}
	if overdue {
		return fmt.Errorf("it did not run within %s: %s", startWithin, latest.Message)
	}
	return nil
}

// attach has the first process start the main shell. The container ends when this connection does.
func (p *pod) attach(ctx context.Context, b *box.Box) error {
	main, err := p.cluster.open(ctx, p.name, nil, false)
	if err != nil {
		return err
	}
	_, _ = main.Write(scriptLine([]string{box.ShellPath, "-c", firstProcess}, p.env))
	p.running.Add(1)
	return b.Open(ctx, box.InputCloser{Process: mainProcess{main, p.running.Done}})
}

// mainProcess tells when its output ends, as that does with the container.
type mainProcess struct {
	*process
	ended func()
}

func (m mainProcess) Output(stdout, stderr io.Writer) error {
	defer m.ended()
	defer m.Close()
	return m.process.Output(stdout, stderr)
}

// follow ends a box as soon as its pod is being ended, and passes on what other replicas tell of their calls.
func (p *pod) follow(b *box.Box, usedElsewhere func()) {
	used := ""
	err := p.cluster.watch(b.Life, p.name, func(state *core.Pod) bool {
		if now := state.Annotations[usedAnnotation]; now != used {
			used = now
			usedElsewhere()
		}
		return p.noteCause(ending(state))
	})
	if b.Life.Err() == nil && err != nil {
		p.noteCause(lost(err.Error()))
	}
	b.End()
}
