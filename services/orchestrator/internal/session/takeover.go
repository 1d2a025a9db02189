package session

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/retry"
	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/telemetry"
	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/agent"
	"github.com/longhaul/longhaul/services/orchestrator/internal/billing"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
	"github.com/longhaul/longhaul/services/orchestrator/internal/history"
	"github.com/longhaul/longhaul/services/orchestrator/internal/notify"
	"github.com/longhaul/longhaul/services/orchestrator/internal/outcome"
)

// maxAttempts is how many takeovers in a row a turn gets that does not get further.
const maxAttempts = 5

// AwaitsTakeover reports whether a session's last turn is one that is taken over if no writer holds it.
func AwaitsTakeover(session *transcriptv1.Session) bool {
	turn := session.GetLastTurn()
	return turn.GetTakeover() != nil && turn.GetTakeover().GetSessionId() == session.GetId() && turn.GetOutcome() == transcriptv1.Outcome_OUTCOME_UNSPECIFIED
}

// TakeOver opens a session whose turn has lost its orchestrator, with a resume of that turn as its one request.
// It gives nil if the turn needs no takeover, or cannot go on and has been ended. Cancelling ctx interrupts the turn.
// After an error, the turn is left for another try.
func TakeOver(ctx, serving context.Context, services agent.Services, id string) (*Session, error) {
	a, err := openAbandoned(ctx, services, id)
	if a == nil {
		return nil, err
	}
	// The deadline is a limit on the wait for other services too.
	ctx, stop := withTimeLimit(ctx, a.turn.GetLimits().GetMaxTime().AsDuration(), a.turn.GetTakeover().GetDeadline().AsTime())
	defer stop()
	s, err := a.reopen(ctx, serving)
	switch {
	case err == nil:
		telemetry.TookOver(ctx, a.turn.GetTakeover().GetAttempts())
		s.resumeAlone()
		return s, nil
	case serving.Err() != nil, ctx.Err() == nil && isServiceFault(err):
		a.history.Close()
		return nil, err
	case ctx.Err() == nil && !outcome.IsLimit(err):
		err = outcome.Limit("the turn lost its orchestrator, and could not be taken over: " + rpc.Message(err))
	}
	// An opening that fails gives up the lease.
	a.history.Close()
	ended, reason := outcome.Of(ctx, err)
	return nil, EndAbandoned(serving, services, id, ended, reason)
}

// EndAbandoned stores the end of a turn that awaits a takeover, and does nothing for any other.
func EndAbandoned(ctx context.Context, services agent.Services, id string, ended transcriptv1.Outcome, reason string) error {
	a, err := openAbandoned(ctx, services, id)
	if a == nil {
		return err
	}
	defer a.history.Close()
	a.turn.Outcome, a.turn.Reason = ended, reason
	if err := cmp.Or(a.history.AnswerOpenCalls(ctx), a.history.EndTurn(ctx, a.turn)); err != nil {
		return err
	}
	_, recorded := telemetry.Turn(ctx)
	recorded(ended, 0)
	if a.notifyURL != "" {
		end, err := history.StoredEnd(ctx, services.Store, id)
		if err != nil {
			return err
		}
		a.history.Session.LastTurn = a.turn
		webhook := notify.New(ctx, a.notifyURL, func(string) {})
		defer webhook.Close()
		webhook.TurnEnded(a.history.Session, a.history.Settings().GetSandbox(), end)
	}
	return nil
}

// abandoned is a leased session whose turn awaits a takeover.
type abandoned struct {
	services agent.Services
	history  *history.History
	turn     *transcriptv1.Turn
	// notifyURL is empty unless the turn had one that this orchestrator's operator has named.
	notifyURL string
}

// openAbandoned gives nil for a session that has no such turn.
func openAbandoned(ctx context.Context, services agent.Services, id string) (*abandoned, error) {
	log, err := history.Open(ctx, services.Store, id, services.Address)
	if err != nil {
		return nil, err
	}
	if !AwaitsTakeover(log.Session) {
		log.Close()
		return nil, nil
	}
	turn := reopened(log.Session.GetLastTurn(), log.Session)
	turn.RunningSince = nil
	return &abandoned{
		services: services, history: services.NewHistory(log, services.NewCaller(&billing.Bill{}, func(*events.Event) {})),
		turn: turn, notifyURL: services.Webhooks.Find(turn.GetTakeover().GetNotifyDigest()),
	}, nil
}

// reopen stores the attempt before all that could kill this orchestrator too.
func (a *abandoned) reopen(ctx, serving context.Context) (*Session, error) {
	h, takeover := a.history, a.turn.GetTakeover()
	if len(takeover.GetNotifyDigest()) > 0 && a.notifyURL == "" {
		takeover.Needs = append(takeover.Needs, notifyNeed)
	}
	if len(takeover.GetNeeds()) > 0 {
		return nil, errNeeds(takeover)
	}
	if err := a.countAttempt(ctx); err != nil {
		return nil, err
	}
	stored, err := h.Opening(ctx, takeover.GetOpeningRecord())
	open := &orchestratorv1.Open{}
	if err = cmp.Or(err, proto.Unmarshal(stored, open)); err != nil {
		return nil, err
	}
	open.Target, open.Options = &orchestratorv1.Open_SessionId{SessionId: h.Session.GetId()}, cmp.Or(open.GetOptions(), &orchestratorv1.Options{})
	open.Options.NotifyUrl = a.notifyURL

	// Whatever took the last orchestrator down may have taken the engine or the model's server with it.
	planned, err := retry.Do(ctx, retry.Policy{
		First: 250 * time.Millisecond, Longest: 5 * time.Second, Patience: a.services.RetryPatience,
		Retryable: func(err error) bool {
			return status.Code(err) == codes.Unavailable || status.Code(err) == codes.FailedPrecondition
		},
		OnRetry: func(err error, _ time.Duration) {
			slog.WarnContext(ctx, "a takeover has to wait", "error", rpc.Message(err))
		},
	}, func() (plan, error) { return newPlan(ctx, a.services, open, h.Log, func(*events.Event) {}) })
	if err != nil {
		return nil, errors.New(rpc.Message(err))
	}
	s := newSession(serving, a.services, open, h.Log, planned)
	s.opening = opening{record: takeover.GetOpeningRecord()}
	return s, s.prepare(ctx, planned, func(*events.Event) {})
}

// countAttempt starts the count anew if a whole step was done since the last takeover, and
// no call that was running then is running again: a model may well repeat the command that kills.
func (a *abandoned) countAttempt(ctx context.Context) error {
	h, takeover := a.history, a.turn.GetTakeover()
	steps, _, err := stepsOfTree(ctx, h.Log, a.turn)
	if err != nil {
		return err
	}
	var running []byte
	if _, calls := transcript.OpenStep(h.Context.GetMessages()); len(calls) > 0 && !h.AwaitsChild() {
		running = new(sha256.Sum256([]byte(calls[0].GetName() + calls[0].GetArguments())))[:]
	}
	if steps > takeover.GetSteps()+1 && (running == nil || !bytes.Equal(running, takeover.GetRunningCall())) {
		takeover.Attempts = 0
	}
	if !takeover.GetHandedOver() {
		takeover.Attempts++
	}
	if takeover.GetAttempts() > maxAttempts {
		return outcome.Limit(fmt.Sprintf("the turn was taken over %d times in a row and got no further, so it may be what brings its orchestrator down; "+
			"look at its last step before you resume it", maxAttempts))
	}
	takeover.HandedOver, takeover.Steps, takeover.RunningCall = false, steps, running
	h.Session.LastTurn = a.turn
	return h.UpdateTurn(ctx, a.turn)
}

func errNeeds(takeover *transcriptv1.Takeover) error {
	return outcome.Limit("the turn lost its orchestrator, and no other can go on without what is never stored: " +
		strings.Join(takeover.GetNeeds(), ", ") + "; give that again when you resume it")
}
