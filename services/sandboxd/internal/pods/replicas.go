package pods

import (
	"context"
	"crypto/rand"
	"errors"
	"slices"
	"strconv"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/longhaul/longhaul/services/sandboxd/internal/box"
)

// isSandbox tells this deployment's sandboxes from all other pods in the namespace.
func (c *cluster) isSandbox(state *core.Pod) bool {
	return state.Labels[nameLabel] == sandboxName && state.Labels[holderLabel] != "" && slices.ContainsFunc(state.Spec.Volumes, func(volume core.Volume) bool {
		return volume.PersistentVolumeClaim != nil && volume.PersistentVolumeClaim.ClaimName == c.VolumeClaim
	})
}

// find gives box.ErrLost for an ID that names no sandbox.
func (c *cluster) find(ctx context.Context, id string) (*core.Pod, error) {
	if len(validation.IsDNS1123Label(id)) > 0 {
		return nil, box.ErrLost
	}
	state, err := c.pods.Get(ctx, id, metav1.GetOptions{})
	if apierrors.IsNotFound(err) || err == nil && !c.isSandbox(state) {
		return nil, box.ErrLost
	}
	return state, c.explain("look for the pod "+id, err)
}

// Join implements server.Replicas.
func (c *cluster) Join(ctx context.Context, id string) (*box.Box, error) {
	state, err := c.find(ctx, id)
	if err != nil {
		return nil, err
	}
	if err := ending(state); err != nil {
		return nil, err
	}
	p := &pod{cluster: c, name: id}
	if p.env, err = p.environ(ctx); apierrors.IsForbidden(err) {
		return nil, c.explain("run a command in the pod "+id, err)
	} else if err != nil {
		return nil, p.Lost()
	}
	if !slices.Contains(p.env, readyVariable+"="+id) {
		return nil, box.ErrLost
	}
	b := p.newBox(state.Annotations[folderAnnotation], state.Annotations[preludeAnnotation])
	if err := b.Enter(ctx); err != nil {
		_ = b.Remove()
		return nil, p.Lost()
	}
	return b, nil
}

// ReportUse implements server.Replicas.
func (c *cluster) ReportUse(ctx context.Context, id string) error {
	return c.annotate(ctx, id, usedAnnotation, rand.Text())
}

// Stop implements server.Replicas.
func (c *cluster) Stop(ctx context.Context, id string) error {
	if _, err := c.find(ctx, id); errors.Is(err, box.ErrLost) {
		return nil
	} else if err != nil {
		return err
	}
	if err := c.annotate(ctx, id, endedAnnotation, stopped); err != nil && !apierrors.IsNotFound(err) {
		return c.explain("stop the pod "+id, err)
	}
	if err := c.delete(ctx, id); err != nil {
		return err
	}
	if err := c.watch(ctx, id, isFinished); !errors.Is(err, errDeleted) {
		return c.explain("wait for the end of the pod "+id, err)
	}
	return nil
}

// Writers implements server.Replicas.
func (c *cluster) Writers(ctx context.Context, session string) (map[string]int64, error) {
	all, err := c.pods.List(ctx, metav1.ListOptions{LabelSelector: writerLabel + "=" + writerHash(session)})
	if err != nil {
		return nil, c.explain("list a session's pods", err)
	}
	fences := map[string]int64{}
	for _, state := range all.Items {
		// No command is run in a pod before it is seen to be running.
		if c.isSandbox(&state) && state.Status.Phase != core.PodPending && !isFinished(&state) {
			fences[state.Name], _ = strconv.ParseInt(state.Annotations[fenceAnnotation], 10, 64)
		}
	}
	return fences, nil
}
