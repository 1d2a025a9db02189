package analysis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/transcript"
	compactorv1 "github.com/longhaul/longhaul/proto/longhaul/compactor/v1"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/journal"
)

const (
	// measureWithin is long enough for a compactor to restart.
	measureWithin = 10 * time.Second
	// summaryRequests is how many requests of the full size a compaction may make under a budget.
	summaryRequests = 3
	// instructionTokens covers what the compactor adds to a history.
	instructionTokens = 500
)

// history is one REPL's conversation with its model. Only the root's is stored.
type history struct {
	run     *run
	stored  bool
	context *transcriptv1.Context
	budget  *transcriptv1.Budget
	last    int32
}

func (h *history) size() int32 { return transcript.Size(h.context) }

func (h *history) append(ctx context.Context, records ...*transcriptv1.Record) error {
	for i, record := range records {
		journal.Number(record, h.last+1+int32(i))
	}
	if h.stored {
		if err := h.run.store(ctx, &storev1.AppendRequest{Records: records}); err != nil {
			return err
		}
	}
	for _, record := range records {
		transcript.Apply(h.context, record)
		h.last++
	}
	return nil
}

func (h *history) add(ctx context.Context, messages ...*transcriptv1.Message) error {
	h.run.measure(ctx, messages...)
	return h.append(ctx, journal.Records(messages...)...)
}

// adopt puts settings in force, and gets their budget.
func (h *history) adopt(ctx context.Context, settings *transcriptv1.Settings) error {
	asking, cancel := context.WithTimeout(ctx, measureWithin)
	defer cancel()
	measured, err := h.run.Compactor.Measure(asking, &compactorv1.MeasureRequest{Settings: settings}, grpc.WaitForReady(true))
	if err != nil {
		return fmt.Errorf("the compactor does not answer; start it, and try again (%s)", rpc.Message(err))
	}
	settings.PrefixTokens, settings.PrefixSince = measured.GetPrefixTokens(), 1
	divided, err := h.run.Compactor.GetBudget(asking, &compactorv1.GetBudgetRequest{Settings: settings})
	if err != nil {
		return err
	}
	h.budget = divided.GetBudget()
	return h.append(ctx, &transcriptv1.Record{Kind: &transcriptv1.Record_Settings{Settings: settings}})
}

// narrow takes on the smaller window that a refusal has shown.
func (h *history) narrow(ctx context.Context, named int32) error {
	settings := proto.CloneOf(h.context.GetSettings())
	model := settings.GetModel()
	if named == 0 || named >= model.GetContextWindow() {
		named = h.size() * 3 / 4
	}
	model.AssumedWindow = cmp.Or(model.GetAssumedWindow(), model.GetContextWindow())
	model.ContextWindow, model.WindowSource = named, transcriptv1.WindowSource_WINDOW_SOURCE_LEARNED
	return h.adopt(ctx, settings)
}

// compact gives nil if the compactor saw nothing to gain.
func (h *history) compact(ctx context.Context, trigger transcriptv1.Trigger) (*transcriptv1.Compaction, error) {
	compaction, err := h.compactWithModel(ctx, trigger)
	if errors.Is(err, errUnaffordable) {
		compaction, err = h.request(ctx, &compactorv1.CompactRequest{Context: h.context, Trigger: trigger, WithoutModel: err.Error()}, nil)
	}
	if err != nil || compaction == nil {
		return nil, err
	}
	return compaction, h.append(ctx, &transcriptv1.Record{Kind: &transcriptv1.Record_Compaction{Compaction: compaction}})
}

var errUnaffordable = errors.New("the analysis's budget does not cover a summary")

// compactWithModel keeps the compactor's requests within the ledger: it caps their
// output, holds enough for several, and hangs up when the hold might not cover the next.
func (h *history) compactWithModel(ctx context.Context, trigger transcriptv1.Trigger) (*transcriptv1.Compaction, error) {
	request := &compactorv1.CompactRequest{Context: h.context, Trigger: trigger, SessionId: h.run.sessionID}
	if h.run.settings.GetMaxTokens() == 0 && h.run.settings.GetMaxCostUsd() == 0 {
		return h.request(ctx, request, nil)
	}
	settings := proto.CloneOf(h.context.GetSettings())
	request.Context = &transcriptv1.Context{Settings: settings, Compaction: h.context.GetCompaction(), Messages: h.context.GetMessages()}
	writer, output := cmp.Or(settings.GetPolicy().GetSummaryModel(), settings.GetModel()), max(3*h.budget.GetSummary(), 2048)
	writer.MaxOutputTokens = min(cmp.Or(writer.GetMaxOutputTokens(), output), output)
	one := claimFor(writer, h.size()+instructionTokens, writer.GetMaxOutputTokens())
	held := amount{summaryRequests * one.amount().tokens, summaryRequests * one.amount().dollars}
	if !h.run.ledger.tryHold(held) {
		return nil, errUnaffordable
	}
	var spent amount
	compaction, err := h.request(ctx, request, func(usage *transcriptv1.Usage) bool {
		spent = spent.plus(spentOf(usage, one))
		// The next request may have left already, and the one after it must not.
		return spent.plus(one.amount()).plus(one.amount()).within(held)
	})
	if err != nil {
		spent = spent.plus(one.amount())
	}
	h.run.ledger.settle(held, spent)
	return compaction, err
}

// request makes one Compact call. goOn, which may be nil, is asked after each charge.
func (h *history) request(ctx context.Context, request *compactorv1.CompactRequest, goOn func(*transcriptv1.Usage) bool) (*transcriptv1.Compaction, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := h.run.Compactor.Compact(ctx, request)
	if err != nil {
		return nil, err
	}
	var compaction *transcriptv1.Compaction
	for response, err := range rpc.Each(stream) {
		if err != nil {
			return nil, err
		}
		if charge := response.GetCharge(); charge != nil {
			if goOn != nil && !goOn(charge.GetUsage()) {
				cancel()
				h.run.charge(ctx, charge)
				return nil, errUnaffordable
			}
			h.run.charge(ctx, charge)
		}
		compaction = response.GetCompaction()
	}
	return compaction, nil
}

// measure sets the sizes of messages, also after an interrupt. Without the compactor it errs high.
func (r *run) measure(ctx context.Context, messages ...*transcriptv1.Message) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), measureWithin)
	defer cancel()
	measured, _ := r.Compactor.Measure(ctx, &compactorv1.MeasureRequest{Messages: messages})
	for i, message := range messages {
		if i < len(measured.GetTokens()) {
			message.Tokens = max(measured.GetTokens()[i], 1)
		} else {
			message.Tokens = int32(proto.Size(message)/2) + 8
		}
	}
}

func (r *run) counter(ctx context.Context) func(string) int32 {
	return func(text string) int32 {
		message := &transcriptv1.Message{Text: text}
		r.measure(ctx, message)
		return message.GetTokens()
	}
}
