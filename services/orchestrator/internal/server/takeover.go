package server

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/telemetry"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/session"
)

const (
	listAbandonedEvery, listAbandonedWithin = time.Second, 5 * time.Second
	// abandonedAfter lets a writer renew its lease after a store's restart, and a dead one's sandbox go.
	// Each orchestrator waits up to as long again, at random, so that they share the turns.
	abandonedAfter = 3 * time.Second
	// maxTakeoversAtOnce spreads the start of a full orchestrator's sandboxes over 20 seconds.
	maxTakeoversAtOnce = 50
)

// takeOverAbandoned runs until the orchestrator stops.
func (s *Server) takeOverAbandoned() {
	var due map[string]time.Time
	for ticks := time.Tick(listAbandonedEvery); ; {
		select {
		case <-ticks:
		case <-s.serving.Done():
			return
		}
		ctx, cancel := context.WithTimeout(s.serving, listAbandonedWithin)
		// After an error every wait begins again, as no writer could renew meanwhile.
		listed, _ := s.services.Store.ListAbandonedSessions(ctx, &storev1.ListAbandonedSessionsRequest{})
		cancel()
		waiting, started := map[string]time.Time{}, 0
		for _, id := range listed.GetSessionIds() {
			switch at, seen := due[id]; {
			case !seen:
				waiting[id] = time.Now().Add(abandonedAfter + rand.N(abandonedAfter))
			case time.Now().Before(at) || started == maxTakeoversAtOnce || !s.startTakeover(id):
				waiting[id] = at
			default:
				started++
			}
		}
		due = waiting
	}
}

// startTakeover reports false if the orchestrator is full, or at work on that session already.
func (s *Server) startTakeover(id string) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.takeovers[id] != nil || s.acquireSlot() != nil {
		return false
	}
	ctx, interrupt := context.WithCancel(telemetry.WithSession(s.serving, id))
	s.takeovers[id] = interrupt
	s.running.Go(func() {
		defer interrupt()
		opened, err := session.TakeOver(ctx, s.serving, s.services, id)
		// With FAILED_PRECONDITION, another orchestrator was quicker.
		if err != nil && status.Code(err) != codes.FailedPrecondition {
			slog.WarnContext(ctx, "a takeover failed", "error", rpc.Message(err))
		}
		if opened == nil {
			s.releaseSlot()
		} else {
			live := &liveSession{Session: opened}
			live.prompts.Add(1)
			s.run(live)
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.takeovers, id)
	})
	return true
}

// takeover is what interrupts the takeover of a session, while one is being opened here, and else nil.
func (s *Server) takeover(id string) context.CancelFunc {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.takeovers[id]
}

func (s *Server) awaitsTakeover(found *transcriptv1.Session) bool {
	return s.services.TakesOver && session.AwaitsTakeover(found)
}

// forClient has a session in use while its turn awaits a takeover, so that no one takes the work for abandoned.
func (s *Server) forClient(found *transcriptv1.Session) *transcriptv1.Session {
	if s.awaitsTakeover(found) {
		found.InUse = true
	}
	return found
}

// interruptAbandoned stops a turn that runs nowhere. The caller sees in the log whether that worked.
func (s *Server) interruptAbandoned(ctx context.Context, found *transcriptv1.Session) {
	if interrupt := s.takeover(found.GetId()); interrupt != nil {
		interrupt()
	} else if !found.GetInUse() {
		_ = session.InterruptAbandoned(ctx, s.services, found.GetId())
	}
}
