package session

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/retry"
	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/telemetry"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/agent"
	"github.com/longhaul/longhaul/services/orchestrator/internal/billing"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
	"github.com/longhaul/longhaul/services/orchestrator/internal/history"
	"github.com/longhaul/longhaul/services/orchestrator/internal/notify"
	"github.com/longhaul/longhaul/services/orchestrator/internal/outcome"
	"github.com/longhaul/longhaul/services/orchestrator/internal/sandbox"
)

const (
	// maxAttempts is how many takeovers in a row a turn gets that does not get further.
	maxAttempts = 5
	// enginePatience is for what may be an engine's restart, but is more likely a mistake, such as a missing image.
	enginePatience = 2 * time.Minute
)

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
	err = a.reopen(ctx, serving)
	if err == nil {
		telemetry.TookOver(ctx, a.turn.GetTakeover().GetAttempts())
		a.session.resumeAlone()
		return a.session, nil
	}
	defer a.close()
	switch {
	case serving.Err() != nil:
		a.turn.Takeover.HandedOver = true
		return nil, a.history.UpdateTurn(serving, a.turn)
	case ctx.Err() == nil && isServiceFault(err):
		return nil, err
	case ctx.Err() == nil && !outcome.IsLimit(err):
		err = outcome.Limit("the turn lost its orchestrator, and could not be taken over: " + rpc.Message(err))
	}
	ended, reason := outcome.Of(ctx, err)
	return nil, a.end(serving, ended, reason)
}

// InterruptAbandoned ends a turn that awaits a takeover, and does nothing for any other.
func InterruptAbandoned(ctx context.Context, services agent.Services, id string) error {
	a, err := openAbandoned(ctx, services, id)
	if a == nil {
		return err
	}
	defer a.close()
	return a.end(ctx, transcriptv1.Outcome_OUTCOME_INTERRUPTED, outcome.Interrupted)
}

// abandoned is a leased session whose turn awaits a takeover.
type abandoned struct {
	services agent.Services
	history  *history.History
	turn     *transcriptv1.Turn
	// notifyURL is empty unless the turn had one that this orchestrator's operator has named.
	notifyURL string
	// session is nil until reopen has got that far.
	session *Session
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

func (a *abandoned) close() {
	if a.session != nil {
		a.session.close()
	}
	a.history.Close()
}

// end stores the turn's end, and posts it.
func (a *abandoned) end(ctx context.Context, ended transcriptv1.Outcome, reason string) error {
	h := a.history
	a.turn.Outcome, a.turn.Reason = ended, reason
	if err := cmp.Or(h.AnswerOpenCalls(ctx), h.EndTurn(ctx, a.turn)); err != nil {
		return err
	}
	_, recorded := telemetry.Turn(ctx)
	recorded(ended, 0)
	if a.notifyURL == "" {
		return nil
	}
	end, err := history.StoredEnd(ctx, a.services.Store, h.Session.GetId())
	if err != nil {
		return err
	}
	h.Session.LastTurn = a.turn
	webhook := notify.New(ctx, a.notifyURL, func(string) {})
	defer webhook.Close()
	webhook.TurnEnded(h.Session, h.Settings().GetSandbox(), end)
	return nil
}

// reopen stores the attempt before all that could kill this orchestrator too.
func (a *abandoned) reopen(ctx, serving context.Context) error {
	h, takeover := a.history, a.turn.GetTakeover()
	if len(takeover.GetNotifyDigest()) > 0 && a.notifyURL == "" {
		takeover.Needs = append(takeover.Needs, notifyNeed)
	}
	if len(takeover.GetNeeds()) > 0 {
		return errNeeds(takeover)
	}
	if err := a.countAttempt(ctx); err != nil {
		return err
	}
	stored, err := h.Opening(ctx, takeover.GetOpeningRecord())
	open := &orchestratorv1.Open{}
	if err = cmp.Or(err, proto.Unmarshal(stored, open)); err != nil {
		return err
	}
	open.Target, open.Options = &orchestratorv1.Open_SessionId{SessionId: h.Session.GetId()}, cmp.Or(open.GetOptions(), &orchestratorv1.Options{})
	open.Options.NotifyUrl = a.notifyURL

	// The model may have changed the Dockerfile, which no one has asked to build.
	kept := h.Settings().GetSandbox()
	if kept.GetDockerfile() != "" && kept.GetBuiltImage() != "" {
		open.Options.Sandbox = &sandboxv1.Spec{Image: kept.GetBuiltImage()}
	}
	planned, err := retry.Do(ctx, a.whileUnready(ctx), func() (plan, error) { return newPlan(ctx, a.services, open, h.Log, func(*events.Event) {}) })
	if err == nil {
		spec := planned.settings.GetSandbox()
		spec.Image, spec.Dockerfile, spec.BuiltImage = kept.GetImage(), kept.GetDockerfile(), kept.GetBuiltImage()
		a.session = newSession(serving, a.services, open, h.Log, planned)
		a.session.opening = opening{record: takeover.GetOpeningRecord()}
		_, err = retry.Do(ctx, a.whileUnready(ctx), func() (*Session, error) { return a.session, a.prepare(ctx, planned) })
	}
	if err != nil && !h.Lost() {
		// The wait is over, so this is no longer a fault that may pass.
		return errors.New(rpc.Message(err))
	}
	return err
}

// prepare first makes sure of the compactor and the sandbox, so that no set-up and no step is spent in vain.
func (a *abandoned) prepare(ctx context.Context, planned plan) error {
	s, box := a.session, a.session.tools.box
	if a.turn.GetLimits().GetPlan() {
		box = s.tools.readOnlyBox
	}
	err := s.history.Configure(ctx, proto.CloneOf(s.history.Settings()))
	if err == nil && s.environment != nil {
		err = box.Use(ctx, func(string) error { return nil })
	}
	if err != nil {
		return err
	}
	return s.prepare(ctx, planned, func(*events.Event) {})
}

// whileUnready waits for what has gone down with the last orchestrator, and for room.
func (a *abandoned) whileUnready(ctx context.Context) retry.Policy {
	began := time.Now()
	return retry.Policy{
		First: 250 * time.Millisecond, Longest: 5 * time.Second, Patience: a.services.RetryPatience,
		Retryable: func(err error) bool {
			if _, isSetup := errors.AsType[*sandbox.SetupError](err); isSetup || a.history.Lost() {
				return false
			}
			return isServiceFault(err) || hasNoRoom(err) || status.Code(err) == codes.FailedPrecondition && time.Since(began) < enginePatience
		},
		OnRetry: func(err error, _ time.Duration) {
			slog.WarnContext(ctx, "a takeover has to wait", "error", rpc.Message(err))
		},
	}
}

// countAttempt starts the count anew if a whole step was done since the last takeover, and
// no call that was running then is running again: a model may well repeat the command that kills.
func (a *abandoned) countAttempt(ctx context.Context) error {
	h, takeover := a.history, a.turn.GetTakeover()
	steps, _, err := stepsOfTree(ctx, h.Log, a.turn)
	if err != nil {
		return err
	}
	calls, err := h.RunningCalls(ctx)
	if err != nil {
		return err
	}
	var running []byte
	for _, call := range calls {
		running = new(sha256.Sum256(slices.Concat(running, []byte(call.GetName()+call.GetArguments()))))[:]
	}
	if steps > takeover.GetSteps()+1 && (running == nil || !bytes.Equal(running, takeover.GetRunningCall())) {
		takeover.Attempts = 0
	}
	if !takeover.GetHandedOver() {
		takeover.Attempts++
	}
	if takeover.GetAttempts() > maxAttempts {
		return outcome.Limit(fmt.Sprintf("the turn was taken over %d times in a row and got no further: %s", maxAttempts,
			cmp.Or(takeover.GetFault(), "it may be what brings its orchestrator down, so look at its last step before you resume it")))
	}
	takeover.HandedOver, takeover.Fault, takeover.Steps, takeover.RunningCall = false, "", steps, running
	h.Session.LastTurn = a.turn
	return h.UpdateTurn(ctx, a.turn)
}

func errNeeds(takeover *transcriptv1.Takeover) error {
	return outcome.Limit("the turn lost its orchestrator, and no other can go on without what is never stored: " +
		strings.Join(takeover.GetNeeds(), ", ") + "; give that again when you resume it")
}
