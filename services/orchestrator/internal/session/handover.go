package session

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/retry"
	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/outcome"
	"github.com/longhaul/longhaul/services/orchestrator/internal/sandbox"
)

const (
	// storeWithin is how long an orchestrator that is stopping tries to store how its turns stand.
	storeWithin = 3 * time.Second
	// leaseLingers is more than it takes to free the lease of a store that has died.
	leaseLingers = 30 * time.Second
)

var errMoved = errors.New("the turn is moving to another orchestrator; attach again, and send this anew")

// isServiceFault reports whether err says that a service or a sandbox was gone, which a later try may not find.
func isServiceFault(err error) bool {
	neverStarted, is := errors.AsType[*sandbox.StartError](err)
	return sandbox.IsLost(err) || is && sandbox.IsLost(neverStarted.Cause)
}

// hasNoRoom reports whether err says that a sandbox could not start for the others that run.
func hasNoRoom(err error) bool {
	neverStarted, is := errors.AsType[*sandbox.StartError](err)
	return is && status.Code(neverStarted.Cause) == codes.ResourceExhausted
}

// handsOver reports whether a turn that has stopped with err is left for a takeover, and not ended.
// Sub-agents may call it while they run.
func (t *turn) handsOver(ctx context.Context, err error) bool {
	switch {
	case err == nil, t.takeover == nil, t.state == nil && !t.takenOver:
		return false
	case t.session.history.Lost():
		return true
	case len(t.takeover.GetNeeds()) > 0:
		return false
	}
	return errors.Is(context.Cause(ctx), outcome.ErrStopped) || ctx.Err() == nil && (isServiceFault(err) || hasNoRoom(err) && t.session.tools.box.WasUsed())
}

// handOver closes the session. It leaves the workspace as a kill would, so that there is one way to recover.
func (t *turn) handOver(ctx context.Context, cause error) {
	s := t.session
	t.takeover.HandedOver = errors.Is(context.Cause(ctx), outcome.ErrStopped)
	if ctx.Err() == nil {
		t.takeover.Fault = transcript.Clean(rpc.Message(cause))
	}
	s.end(errMoved)
	s.handedOver = true
	if t.state != nil && t.state.GetOutcome() == transcriptv1.Outcome_OUTCOME_UNSPECIFIED && !s.history.Lost() {
		// If either write fails, this passes for a kill.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), storeWithin)
		defer cancel()
		_ = t.steer(ctx)
		_ = t.update(ctx)
	}
}

// StoreEnd is for a session that has closed. If its clients were told of an end that the store
// did not take, it goes on trying: else a takeover would resume a turn that its user has stopped.
func (s *Session) StoreEnd(serving context.Context) {
	ended := s.lastTurn
	if s.handedOver || ended.GetTakeover() == nil || ended.GetOutcome() == transcriptv1.Outcome_OUTCOME_UNSPECIFIED {
		return
	}
	ctx, cancel := context.WithCancel(context.WithoutCancel(serving))
	defer cancel()
	defer context.AfterFunc(serving, func() { time.AfterFunc(storeWithin, cancel) })()
	lastDown := time.Now()
	_, _ = retry.Do(ctx, retry.Policy{
		First: 500 * time.Millisecond, Patience: 24 * time.Hour,
		Retryable: func(err error) bool {
			if code := status.Code(err); code == codes.Unavailable || code == codes.ResourceExhausted {
				lastDown = time.Now()
				return true
			}
			return status.Code(err) == codes.FailedPrecondition && time.Since(lastDown) < leaseLingers
		},
	}, func() (*abandoned, error) {
		a, err := openAbandoned(ctx, s.services, s.id)
		if a == nil {
			return nil, err
		}
		defer a.close()
		if a.turn.GetPrompt() != ended.GetPrompt() {
			return a, nil
		}
		// The webhook has had its message.
		a.notifyURL = ""
		return a, a.end(ctx, ended.GetOutcome(), ended.GetReason())
	})
}
