package server

import (
	"context"
	"errors"
	"log/slog"
	"path/filepath"
	"time"

	"github.com/longhaul/longhaul/services/sandboxd/internal/box"
	"github.com/longhaul/longhaul/services/sandboxd/internal/engine"
	"github.com/longhaul/longhaul/services/sandboxd/internal/folders"
)

const sweepWithin = 10 * time.Second

// sweeper removes what killed owners and deleted uploads have left in the engine, and the copies that their sandboxes had.
type sweeper struct {
	engine  *engine.Lazy
	folders *folders.Server
	uploads string
	wanted  chan struct{}
	ended   chan struct{}
}

func startSweeper(e *engine.Lazy, f *folders.Server, uploads string, every time.Duration) *sweeper {
	s := &sweeper{engine: e, folders: f, uploads: uploads, wanted: make(chan struct{}, 1), ended: make(chan struct{})}
	if every > 0 {
		s.soon()
	}
	go s.run(time.Tick(every))
	return s
}

// soon asks for a sweep. Requests that come during one are served together.
func (s *sweeper) soon() {
	select {
	case s.wanted <- struct{}{}:
	default:
	}
}

// stop returns after the sweeps that were asked for.
func (s *sweeper) stop() {
	close(s.wanted)
	<-s.ended
}

func (s *sweeper) run(ticks <-chan time.Time) {
	defer close(s.ended)
	for {
		select {
		case _, open := <-s.wanted:
			if !open {
				return
			}
		case <-ticks:
		}
		if err := s.sweep(); err != nil {
			slog.Debug("strays were not removed", "error", err)
		}
	}
}

func (s *sweeper) sweep() error {
	defer s.folders.SweepCopies()
	ctx, cancel := context.WithTimeout(context.Background(), sweepWithin)
	defer cancel()
	e, err := s.engine.Get(ctx)
	if err != nil {
		return err
	}
	err = box.Reap(ctx, e)
	if uploads, missing := filepath.EvalSymlinks(s.uploads); missing == nil && s.uploads != "" {
		err = errors.Join(err, box.ReapHomes(ctx, e, uploads))
	}
	return err
}
