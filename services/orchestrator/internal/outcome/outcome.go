// Package outcome turns the error that stopped a turn or an analysis into its outcome.
package outcome

import (
	"context"
	"errors"

	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// Limit is a budget or a count that has been used up. The work can be resumed.
type Limit string

func (l Limit) Error() string { return string(l) }

// Outage is a provider or a service that stayed down for too long. The work can be resumed.
type Outage string

func (o Outage) Error() string { return string(o) }

// ErrStopped is the cause with which all work is cancelled when the orchestrator stops.
var ErrStopped = errors.New("the orchestrator was stopped")

// Interrupted is the reason for work that the user has stopped.
const Interrupted = "interrupted by the user"

// IsLimit reports whether err is a Limit.
func IsLimit(err error) bool {
	_, limited := errors.AsType[Limit](err)
	return limited
}

// Of gives the outcome of work that ran under ctx and returned err, and the reason for the user.
func Of(ctx context.Context, err error) (transcriptv1.Outcome, string) {
	switch _, down := errors.AsType[Outage](err); {
	case err == nil:
		return transcriptv1.Outcome_OUTCOME_DONE, ""
	case errors.Is(context.Cause(ctx), ErrStopped):
		return transcriptv1.Outcome_OUTCOME_INTERRUPTED, ErrStopped.Error()
	case IsLimit(context.Cause(ctx)):
		return transcriptv1.Outcome_OUTCOME_INCOMPLETE, context.Cause(ctx).Error()
	case ctx.Err() != nil:
		return transcriptv1.Outcome_OUTCOME_INTERRUPTED, Interrupted
	case down || IsLimit(err):
		return transcriptv1.Outcome_OUTCOME_INCOMPLETE, transcript.Clean(err.Error())
	}
	return transcriptv1.Outcome_OUTCOME_FAILED, transcript.Clean(rpc.Message(err))
}
