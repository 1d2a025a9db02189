package server

import (
	"context"
	"log/slog"
	"time"

	"github.com/longhaul/longhaul/services/sandboxd/internal/folders"
)

const sweepWithin = 10 * time.Second

// sweeper removes what killed owners and deleted uploads have left, and the copies that their sandboxes had.
type sweeper struct {
	backend Backend
	folders *folders.Server
	wanted  chan struct{}
	ended   chan struct{}
}

func startSweeper(backend Backend, f *folders.Server, every time.Duration) *sweeper {
	s := &sweeper{backend: backend, folders: f, wanted: make(chan struct{}, 1), ended: make(chan struct{})}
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
	return s.backend.Sweep(ctx)
}
