package server

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"time"

	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/services/sandboxd/internal/box"
)

const (
	// joinKept is the longest time for which an unused join is kept, and for which the holder is not told of a call.
	joinKept   = time.Minute
	joinWithin = 30 * time.Second
)

// joins are this process's places in the sandboxes that other replicas hold.
type joins struct {
	replicas Replicas
	period   time.Duration
	// reports is false if no sandbox is ended for idleness.
	reports bool
	life    context.Context
	end     context.CancelFunc
	running sync.WaitGroup

	mu   sync.Mutex
	byID map[string]*join
}

type join struct {
	// served and err are set before ready is closed.
	served
	err   error
	ready chan struct{}
	// users counts the calls that have the join, also those that do not stop the clock. It is under joins.mu.
	users int
}

func newJoins(replicas Replicas, idleTimeout time.Duration) *joins {
	j := &joins{replicas: replicas, period: min(joinKept, cmp.Or(idleTimeout, never)/4), reports: idleTimeout > 0, byID: map[string]*join{}}
	j.life, j.end = context.WithCancel(context.Background())
	return j
}

// close leaves every sandbox. Call it after the last call has returned.
func (j *joins) close() {
	j.end()
	j.running.Wait()
}

// find joins a sandbox, unless that is done already. The join is kept at least until done is called.
func (j *joins) find(ctx context.Context, id string) (found served, done func(), err error) {
	if j.replicas == nil {
		return served{}, nil, box.ErrLost
	}
	j.mu.Lock()
	joined := j.byID[id]
	if joined == nil {
		joined = &join{served: served{clock: newClock(never)}, ready: make(chan struct{})}
		j.byID[id] = joined
		j.running.Go(func() { j.keep(id, joined) })
	}
	joined.users++
	j.mu.Unlock()
	done = func() {
		j.mu.Lock()
		defer j.mu.Unlock()
		joined.users--
	}
	select {
	case <-joined.ready:
		err = joined.err
	case <-ctx.Done():
		err = status.FromContextError(ctx.Err()).Err()
	}
	if err != nil {
		done()
		return served{}, nil, err
	}
	return joined.served, done, nil
}

// keep joins a sandbox, tells its holder of the calls here, and leaves when there have been none for a period.
func (j *joins) keep(id string, joined *join) {
	joining, cancel := context.WithTimeout(j.life, joinWithin)
	joined.Box, joined.err = j.replicas.Join(joining, id)
	cancel()
	if joined.err != nil {
		j.forget(id, joined, true)
		close(joined.ready)
		return
	}
	close(joined.ready)
	// The holder's clock may be about to run out.
	j.report(id)
	defer func() { _ = joined.Remove() }()
	defer j.forget(id, joined, true)
	for ticks := time.Tick(j.period); ; {
		select {
		case <-j.life.Done():
			return
		case <-joined.Gone():
			return
		case <-ticks:
		}
		if joined.takeUsed() {
			j.report(id)
		} else if j.forget(id, joined, false) {
			return
		}
	}
}

// forget has the next call join anew. Unless it is forced, it refuses while a call has the join.
func (j *joins) forget(id string, joined *join, force bool) bool {
	j.mu.Lock()
	defer j.mu.Unlock()
	if joined.users > 0 && !force {
		return false
	}
	if j.byID[id] == joined {
		delete(j.byID, id)
	}
	return true
}

func (j *joins) report(id string) {
	if !j.reports {
		return
	}
	ctx, cancel := context.WithTimeout(j.life, joinWithin)
	defer cancel()
	if err := j.replicas.ReportUse(ctx, id); err != nil {
		slog.Debug("a sandbox's holder was not told of its use", "sandbox", id, "error", err)
	}
}
