package session

import (
	"context"
	"errors"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/retry"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/notify"
	"github.com/longhaul/longhaul/services/orchestrator/internal/outcome"
	"github.com/longhaul/longhaul/services/orchestrator/internal/sandbox"
)

var errMoved = errors.New("the turn is moving to another orchestrator; attach again, and send this anew")

// isServiceFault reports whether err says that a service or a sandbox was gone, which a later try may not find.
func isServiceFault(err error) bool {
	if neverStarted, is := errors.AsType[*sandbox.StartError](err); is {
		err = neverStarted.Cause
	}
	return sandbox.IsLost(err)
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
	return errors.Is(context.Cause(ctx), outcome.ErrStopped) || ctx.Err() == nil && isServiceFault(err)
}

// handOver closes the session. It leaves the workspace as a kill would, so that there is one way to recover.
func (t *turn) handOver(ctx context.Context) {
	s := t.session
	t.takeover.HandedOver = errors.Is(context.Cause(ctx), outcome.ErrStopped)
	s.end(errMoved)
	s.handedOver = true
	if t.state != nil && t.state.GetOutcome() == transcriptv1.Outcome_OUTCOME_UNSPECIFIED && !s.history.Lost() {
		// If either write fails, this passes for a kill.
		_ = t.steer(t.asked)
		_ = t.update(t.asked)
	}
}

// StoreEnd is for a session that has closed. If its clients were told of an end that the store
// did not take, it goes on trying: else a takeover would resume a turn that its user has stopped.
func (s *Session) StoreEnd(ctx context.Context) {
	if s.handedOver || s.lastTurn.GetTakeover() == nil || s.lastTurn.GetOutcome() == transcriptv1.Outcome_OUTCOME_UNSPECIFIED {
		return
	}
	services := s.services
	// The webhook has had its message.
	services.Webhooks = notify.Allowed{}
	_, _ = retry.Do(ctx, retry.Policy{
		First: 500 * time.Millisecond, Patience: 24 * time.Hour,
		Retryable: func(err error) bool {
			return status.Code(err) == codes.Unavailable || status.Code(err) == codes.ResourceExhausted
		},
	}, func() (struct{}, error) {
		return struct{}{}, EndAbandoned(ctx, services, s.id, s.lastTurn.GetOutcome(), s.lastTurn.GetReason())
	})
}
