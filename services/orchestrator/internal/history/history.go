// Package history holds one log and its context. It appends, measures, and compacts so that the next request fits.
package history

import (
	"cmp"
	"context"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/transcript"
	compactorv1 "github.com/longhaul/longhaul/proto/longhaul/compactor/v1"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/billing"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
)

// budgetWithin is long enough for a compactor to restart.
const budgetWithin = 10 * time.Second

// Config is what a history works with.
type Config struct {
	Compactor compactorv1.CompactorServiceClient
	// RetryPatience is how long work waits for a compactor that is down.
	RetryPatience time.Duration
	// SummaryPatience is how long work waits, at first, for a summary that is silent.
	SummaryPatience time.Duration
	Bill            *billing.Bill
	Events          *events.Sink
	// Foreground keeps summaries from being written beside steps.
	Foreground bool
	// Reminder, if set, gives a notice to put after each compaction.
	Reminder func() string
	// Changes, if set, lists what has changed in the workspace. It is called from another goroutine, and may give nil.
	Changes func(context.Context) *compactorv1.WorkspaceChanges
	// Jobs, if set, lists the commands that run in the background.
	Jobs func() []*transcriptv1.Job
}

// History is for one goroutine. It has no budget until it is configured.
type History struct {
	*Log
	Config
	Budget *transcriptv1.Budget
	// Check is the latest run of the user's check, for the checkpoint.
	Check *transcriptv1.Check

	seen observed
	// pending is the compaction that is under way, or finished and not yet swapped in.
	pending *compaction
	// skippedAt is the size at which a compaction last gave nothing to use.
	skippedAt int32
	patience  patience
}

// New takes over a log.
func New(log *Log, config Config) *History {
	return &History{Log: log, Config: config, patience: newPatience(config.SummaryPatience)}
}

// Settings are the ones in force; nil for a log that has none yet.
func (h *History) Settings() *transcriptv1.Settings { return h.Context.GetSettings() }

// Model is the one in force.
func (h *History) Model() *transcriptv1.Model { return h.Settings().GetModel() }

// Size is that of the next request, in the provider's tokens.
func (h *History) Size() int32 { return transcript.Size(h.Context) }

// Add stores messages together.
func (h *History) Add(ctx context.Context, messages ...*transcriptv1.Message) error {
	return h.Append(ctx, &storev1.AppendRequest{Records: Records(messages...)}, "")
}

// AddAside stores a message that does not reopen a turn which has ended. Its event answers the request of this ID, if one is given.
func (h *History) AddAside(ctx context.Context, message *transcriptv1.Message, requestID string) error {
	return h.Append(ctx, &storev1.AppendRequest{Records: Records(message), Outcome: h.Session.GetOutcome(), OutcomeReason: h.Session.GetOutcomeReason()}, requestID)
}

// Append measures the messages that have no size yet, stores the entry with the charges that wait, and only
// then sends their events. That of its last record answers the client's request of this ID, if one is given.
func (h *History) Append(ctx context.Context, entry *storev1.AppendRequest, requestID string) error {
	var unmeasured []*transcriptv1.Message
	for _, record := range entry.GetRecords() {
		if message := record.GetMessage(); message != nil && message.GetTokens() == 0 {
			unmeasured = append(unmeasured, message)
		}
	}
	h.Measure(ctx, unmeasured...)
	write := func(charges []*transcriptv1.Charge) error {
		if entry.Charges = charges; proto.Size(entry) == 0 {
			return nil
		}
		return h.write(ctx, entry, func() { h.Events.Notify("the store does not answer; waiting for it") })
	}
	var err error
	if h.store == nil {
		// The charges are left for the log that is stored.
		err = write(nil)
	} else {
		err = h.Bill.Store(write)
	}
	if err == nil {
		h.publish(entry, requestID)
	}
	return err
}

func (h *History) publish(entry *storev1.AppendRequest, requestID string) {
	var stored []*events.Event
	for _, record := range entry.GetRecords() {
		if event := events.Of(record); event != nil {
			stored = append(stored, event)
		}
	}
	for i, event := range stored {
		if i == len(stored)-1 {
			event.RequestId = requestID
		}
		h.Events.Publish(event)
	}
	for _, charge := range entry.GetCharges() {
		report := &orchestratorv1.UsageReport{Charge: charge, Session: proto.CloneOf(h.Session.GetTotals()), ContextTokens: h.Size(), Budget: h.Budget}
		if charge.GetTurn() != 0 {
			report.Turn = h.Bill.Totals()
		}
		h.Events.Publish(&events.Event{Event: &orchestratorv1.SessionResponse_Usage{Usage: report}})
	}
}

// StartTurn stores messages and, after them, that a turn begins or is resumed.
func (h *History) StartTurn(ctx context.Context, turn *transcriptv1.Turn, requestID string, messages ...*transcriptv1.Message) error {
	turn.RunningSince = timestamppb.Now()
	start := &transcriptv1.Record{Kind: &transcriptv1.Record_TurnStart{TurnStart: turn}}
	return h.Append(ctx, &storev1.AppendRequest{Records: append(Records(messages...), start), Reopen: true}, requestID)
}

// UpdateTurn stores messages and, after them, how the running turn stands.
func (h *History) UpdateTurn(ctx context.Context, turn *transcriptv1.Turn, messages ...*transcriptv1.Message) error {
	update := &transcriptv1.Record{Kind: &transcriptv1.Record_TurnUpdate{TurnUpdate: turn}}
	return h.Append(ctx, &storev1.AppendRequest{Records: append(Records(messages...), update)}, "")
}

// EndTurn stores how a turn ended, after a summary that is ready. If it fails, the turn keeps its Takeover, as it does in the log.
func (h *History) EndTurn(ctx context.Context, turn *transcriptv1.Turn) error {
	turn.Worked, turn.RunningSince = Worked(turn, time.Now()), nil
	if err := h.swapInReady(ctx); err != nil {
		return err
	}
	takeover, end := turn.GetTakeover(), &transcriptv1.Record{Kind: &transcriptv1.Record_TurnEnd{TurnEnd: turn}}
	turn.Takeover = nil
	err := h.Append(ctx, &storev1.AppendRequest{Records: []*transcriptv1.Record{end}, Outcome: turn.GetOutcome(), OutcomeReason: turn.GetReason()}, "")
	if err != nil {
		turn.Takeover = takeover
	}
	return err
}

// Worked is how long a turn has run in all, if it has not ended and ran until a given time.
func Worked(turn *transcriptv1.Turn, until time.Time) *durationpb.Duration {
	if turn.GetRunningSince() == nil {
		return turn.GetWorked()
	}
	return durationpb.New(turn.GetWorked().AsDuration() + max(until.Sub(turn.GetRunningSince().AsTime()), 0))
}

// Flush stores a summary that is ready, cancels one that is not, and stores the charges that wait.
func (h *History) Flush(ctx context.Context) error {
	err := h.swapInReady(ctx)
	h.cancelPending()
	return cmp.Or(err, h.Add(ctx))
}

// Configure puts settings in force, and stores them if they are new. On an error the old ones stay.
func (h *History) Configure(ctx context.Context, settings *transcriptv1.Settings) error {
	old := h.Settings()
	if settings.PrefixSince = old.GetPrefixSince(); !samePrefix(old, settings) {
		settings.PrefixSince = h.Next()
	}
	budget, err := h.getBudget(ctx, settings)
	if err != nil {
		return err
	}
	if !proto.Equal(old, settings) {
		record := &transcriptv1.Record{Kind: &transcriptv1.Record_Settings{Settings: settings}}
		if err := h.Append(ctx, &storev1.AppendRequest{Records: []*transcriptv1.Record{record}}, ""); err != nil {
			return err
		}
		h.cancelPending()
		h.skippedAt = 0
	}
	if old.GetModel().GetName() != settings.GetModel().GetName() {
		h.seen, h.patience = observed{}, newPatience(h.SummaryPatience)
	}
	h.Budget = budget
	return nil
}

// StoreOpening stores the settings in force once more, with Settings.opening. It gives that record's number.
func (h *History) StoreOpening(ctx context.Context, opening []byte) (int32, error) {
	settings := proto.CloneOf(h.Settings())
	settings.Opening = opening
	record := &transcriptv1.Record{Kind: &transcriptv1.Record_Settings{Settings: settings}}
	err := h.Append(ctx, &storev1.AppendRequest{Records: []*transcriptv1.Record{record}}, "")
	return record.GetNumber(), err
}

// Opening reads what StoreOpening has stored.
func (h *History) Opening(ctx context.Context, number int32) ([]byte, error) {
	for record, err := range Read(ctx, h.store, &storev1.ReadLogRequest{SessionId: h.Session.GetId(), First: number, Last: number}) {
		return record.GetSettings().GetOpening(), err
	}
	return nil, status.Errorf(codes.DataLoss, "the log lacks record %d", number)
}

// getBudget also sets the size of the settings' prefix.
func (h *History) getBudget(ctx context.Context, settings *transcriptv1.Settings) (*transcriptv1.Budget, error) {
	ctx, cancel := context.WithTimeout(ctx, budgetWithin)
	defer cancel()
	measured, err := h.Compactor.Measure(ctx, &compactorv1.MeasureRequest{Settings: settings}, grpc.WaitForReady(true))
	var response *compactorv1.GetBudgetResponse
	if err == nil {
		settings.PrefixTokens = measured.GetPrefixTokens()
		response, err = h.Compactor.GetBudget(ctx, &compactorv1.GetBudgetRequest{Settings: settings}, grpc.WaitForReady(true))
	}
	if code := status.Code(err); code == codes.DeadlineExceeded || code == codes.Unavailable {
		return nil, status.Errorf(codes.Unavailable, "the compactor does not answer; start it, and try again (%s)", rpc.Message(err))
	}
	return response.GetBudget(), err
}

func samePrefix(a, b *transcriptv1.Settings) bool {
	return a.GetSystemPrompt() == b.GetSystemPrompt() && a.GetModel().GetName() == b.GetModel().GetName() && a.GetModel().GetApi() == b.GetModel().GetApi() &&
		slices.EqualFunc(a.GetTools(), b.GetTools(), func(a, b *transcriptv1.Tool) bool { return proto.Equal(a, b) })
}
