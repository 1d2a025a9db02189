package pods

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/longhaul/longhaul/services/sandboxd/internal/box"
)

const (
	// causeWithin is how long a node may take to say why a container has ended.
	causeWithin = 5 * time.Second
	// stopped is the value of endedAnnotation after Stop.
	stopped = "stopped"
)

var errDeleted = errors.New("its pod was deleted")

// pod implements box.Container.
type pod struct {
	cluster *cluster
	name    string
	// env is for each process.
	env []string
	// cause is the first reason that was found for the pod's end.
	cause atomic.Pointer[error]
	// running has the goroutines of the pod's holder, which end with the box and its main shell.
	running sync.WaitGroup
}

// newPod names a pod for this process to hold. The caller must Remove it.
func (c *cluster) newPod(session string) *pod {
	p := &pod{cluster: c, name: podName(session)}
	c.held.Store(p.name, true)
	return p
}

func (p *pod) newBox(folder, prelude string) *box.Box {
	b := box.New(p.name, p)
	b.Folder, b.Prelude, b.Shared, b.DropsInput = folder, prelude, true, true
	return b
}

// Remove implements box.Container. It waits for the container's end, and not for the node to clear the pod away.
func (p *pod) Remove() error {
	p.noteCause(box.ErrLost)
	defer p.running.Wait()
	// From here on, a pod that is left is one for the sweep.
	if _, first := p.cluster.held.LoadAndDelete(p.name); !first {
		return nil
	}
	ctx, cancel := context.WithTimeout(context.Background(), answerWithin)
	defer cancel()
	return p.cluster.delete(ctx, p.name)
}

// Lost implements box.Container.
func (p *pod) Lost() error {
	if p.cause.Load() == nil {
		ctx, cancel := context.WithTimeout(context.Background(), causeWithin)
		defer cancel()
		err := p.cluster.watch(ctx, p.name, func(state *core.Pod) bool { return p.noteCause(ending(state)) })
		if errors.Is(err, errDeleted) {
			p.noteCause(lost(err.Error()))
		}
		p.noteCause(lost(errCut.Error()))
	}
	return *p.cause.Load()
}

// noteCause reports whether it was given one.
func (p *pod) noteCause(cause error) bool {
	if cause != nil {
		p.cause.CompareAndSwap(nil, &cause)
	}
	return cause != nil
}

func lost(cause string) error {
	return status.Errorf(codes.Aborted, "the sandbox is gone (%s): start another", oneLine(cause))
}

// ending says why a pod has ended, or is about to. It is nil for one that has not.
func ending(state *core.Pod) error {
	if why := state.Annotations[endedAnnotation]; why == stopped {
		return box.ErrStopped
	} else if why != "" {
		return lost(why)
	}
	if why := disruption(state); why != "" {
		return lost(why)
	}
	for _, container := range state.Status.ContainerStatuses {
		switch end := container.State.Terminated; {
		case end == nil || container.Name != containerName:
		case end.Reason == "OOMKilled":
			return lost("it ran out of memory")
		default:
			return lost(fmt.Sprintf("its shell was killed or lost its connection, and exited with status %d", end.ExitCode))
		}
	}
	return nil
}

// disruption says how the cluster, or its operator, has ended a pod. It is empty if they have not.
func disruption(state *core.Pod) string {
	if state.Status.Reason != "" && state.Status.Phase == core.PodFailed {
		return fmt.Sprintf("its pod was ended: %s: %s", state.Status.Reason, state.Status.Message)
	}
	if state.DeletionTimestamp == nil {
		return ""
	}
	for _, condition := range state.Status.Conditions {
		if condition.Type == core.DisruptionTarget && condition.Status == core.ConditionTrue {
			return "its pod was evicted: " + condition.Message
		}
	}
	return errDeleted.Error()
}

func isFinished(state *core.Pod) bool {
	return state.Status.Phase == core.PodSucceeded || state.Status.Phase == core.PodFailed
}

// watch shows each state of a pod until done is true. It gives errDeleted when there is no such pod, and outlasts a broken connection.
func (c *cluster) watch(ctx context.Context, name string, done func(*core.Pod) bool) error {
	for {
		finished, err := c.watchOnce(ctx, name, done)
		switch {
		case finished:
			return nil
		case apierrors.IsNotFound(err) || errors.Is(err, errDeleted):
			return errDeleted
		case apierrors.IsForbidden(err):
			return err
		}
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(time.Second):
		}
	}
}

func (c *cluster) watchOnce(ctx context.Context, name string, done func(*core.Pod) bool) (finished bool, err error) {
	// A watch begins with the present state, but says nothing of a pod that is gone already.
	events, err := c.pods.Watch(ctx, metav1.ListOptions{FieldSelector: "metadata.name=" + name})
	if err != nil {
		return false, err
	}
	defer events.Stop()
	if _, err := c.pods.Get(ctx, name, metav1.GetOptions{}); err != nil {
		return false, err
	}
	for event := range events.ResultChan() {
		if state, ok := event.Object.(*core.Pod); ok && done(state) {
			return true, nil
		}
		if event.Type == watch.Deleted {
			return false, errDeleted
		}
	}
	return false, nil
}

func (c *cluster) annotate(ctx context.Context, name, key, value string) error {
	patch, err := json.Marshal(metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Annotations: map[string]string{key: value}}})
	if err == nil {
		_, err = c.pods.Patch(ctx, name, types.MergePatchType, patch, metav1.PatchOptions{})
	}
	return err
}

func (c *cluster) delete(ctx context.Context, name string) error {
	if err := c.pods.Delete(ctx, name, metav1.DeleteOptions{}); !apierrors.IsNotFound(err) {
		return c.explain("delete the pod "+name, err)
	}
	return nil
}
