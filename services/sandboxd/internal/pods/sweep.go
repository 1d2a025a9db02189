package pods

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Sweep implements server.Backend. It deletes the pods of dead replicas, and those that this one has failed to delete.
func (c *cluster) Sweep(ctx context.Context) error {
	// Its cost grows with the whole deployment, so it is not paid for each sandbox.
	if time.Since(c.swept) < missedBeats/4*c.Beat {
		return nil
	}
	c.swept = time.Now()
	alive, dead, err := c.self.others()
	if err != nil {
		return err
	}
	selector := nameLabel + "=" + sandboxName
	if len(alive) > 0 {
		selector += "," + holderLabel + " notin (" + strings.Join(alive, ",") + ")"
	}
	all, err := c.pods.List(ctx, metav1.ListOptions{LabelSelector: selector})
	if err != nil {
		return err
	}
	for _, state := range all.Items {
		holder := state.Labels[holderLabel]
		_, held := c.held.Load(state.Name)
		// A holder without a file has just begun, or has another data folder. It may well be alive.
		orphaned := holder == c.self.id || slices.Contains(dead, holder) || isFinished(&state)
		if orphaned && !held && state.DeletionTimestamp == nil && c.isSandbox(&state) {
			slog.Info("removing an orphaned pod", "pod", state.Name)
			err = errors.Join(err, c.delete(ctx, state.Name))
		}
	}
	if err == nil {
		for _, id := range dead {
			c.self.forget(id)
		}
	}
	return err
}
