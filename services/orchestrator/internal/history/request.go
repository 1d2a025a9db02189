package history

import (
	"cmp"
	"context"
	"iter"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/llm"
	"github.com/longhaul/longhaul/internal/transcript"
	compactorv1 "github.com/longhaul/longhaul/proto/longhaul/compactor/v1"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/billing"
)

const (
	// These keep a request to the compactor under the 64 MiB that a gRPC message may have.
	maxImageBytes, maxDialogueBytes = 32 << 20, 8 << 20
	// Past maxDialogueBytes, older messages are sent with only their start.
	dialogueHeadBytes = 2000
)

// completeRequest adds what a checkpoint needs beyond the context. It runs beside the history's own goroutine.
func (h *History) completeRequest(ctx context.Context, request *compactorv1.CompactRequest) (err error) {
	dropOldImages(request.GetContext())
	if h.Changes != nil {
		request.Changes = h.Changes(ctx)
	}
	if h.Jobs != nil {
		request.Jobs = h.Jobs()
	}
	if through := request.GetContext().GetCompaction().GetSeenThrough(); through > 0 && h.store != nil {
		request.Earlier, err = h.Dialogue(ctx, &storev1.ReadLogRequest{Last: through})
	}
	return err
}

// Dialogue reads the user's messages in a range of the log, each with the reply before it. It is safe for concurrent use.
func (h *History) Dialogue(ctx context.Context, request *storev1.ReadLogRequest) ([]*transcriptv1.Message, error) {
	request.SessionId, request.DialogueOnly = h.Session.GetId(), true
	return dialogue(Read(ctx, h.store, request))
}

// dropOldImages takes the data out of the images that the request has no room for. It changes only copies of the messages.
func dropOldImages(context *transcriptv1.Context) {
	room := maxImageBytes - proto.Size(context.GetCompaction())
	context.Messages = slices.Clone(context.GetMessages())
	for i, message := range slices.Backward(context.GetMessages()) {
		for j, image := range slices.Backward(message.GetImages()) {
			if room -= len(image.GetData()); room >= 0 {
				continue
			}
			if context.Messages[i] == message {
				context.Messages[i] = proto.CloneOf(message)
			}
			context.Messages[i].Images[j].Data = nil
		}
	}
}

// dialogue picks the user's messages, each with the reply before it. An older store sends the whole log.
func dialogue(log iter.Seq2[*transcriptv1.Record, error]) (messages []*transcriptv1.Message, err error) {
	var reply []*transcriptv1.Message
	for record, err := range log {
		switch message := record.GetMessage(); {
		case err != nil:
			return nil, err
		case message.GetRole() == transcriptv1.Role_ROLE_ASSISTANT:
			message.Reasoning = nil
			reply = []*transcriptv1.Message{message}
		case transcript.IsPrompt(message) || message.GetToolName() == transcript.ToolAskUser:
			message.Images = nil
			messages, reply = append(append(messages, reply...), message), nil
		}
	}
	room := maxDialogueBytes
	for _, message := range slices.Backward(messages) {
		if room -= proto.Size(message); room < 0 && len(message.GetText()) > dialogueHeadBytes && message.GetOrigin() != transcriptv1.Origin_ORIGIN_PIN {
			message.Text = transcript.Fit(message.GetText(), message.GetNumber(), dialogueHeadBytes, func(text string) int32 { return int32(len(text)) })
			message.Tokens = guessTokens(message)
		}
	}
	return messages, nil
}

var errUnaffordable = abandoned("the budget does not cover a summary")

// summaryMeter keeps the compactor's model requests on the bill and within the budget.
type summaryMeter struct {
	bill   *billing.Bill
	writer *transcriptv1.Model
	hold   billing.Hold
	// estimate is the usage of the request that is inFlight, if the compactor never reports it.
	estimate            *transcriptv1.Usage
	asksModel, inFlight bool
}

// newSummaryMeter changes the request to suit the budget.
func (h *History) newSummaryMeter(request *compactorv1.CompactRequest) *summaryMeter {
	// What the compactor adds to a history, and the requests that it may make before it can be stopped.
	const instructionTokens, requests = 500, 3
	settings := proto.CloneOf(h.Settings())
	m := &summaryMeter{
		bill: h.Bill, writer: cmp.Or(settings.GetPolicy().GetSummaryModel(), settings.GetModel()),
		estimate:  &transcriptv1.Usage{InputTokens: h.Size(), Estimated: true},
		asksModel: request.GetWithoutModel() == "" && settings.GetPolicy().GetStrategy() != transcriptv1.Strategy_STRATEGY_PRUNE,
	}
	if m.writer == settings.GetModel() {
		m.estimate.CachedTokens = min(h.seen.cached, m.estimate.GetInputTokens())
	}
	if h.Bill.Budget().IsStrict() {
		m.writer.MaxOutputTokens = min(llm.OutputCap(m.writer), max(3*h.Budget.GetSummary(), 2048))
		request.Context.Settings = settings
	}
	if m.asksModel {
		m.hold, m.asksModel = h.Bill.Budget().TryReserve(billing.NewClaim(m.writer, h.Size()+instructionTokens, llm.OutputCap(m.writer)), requests)
		if !m.asksModel {
			request.WithoutModel = errUnaffordable.Error()
		}
	}
	return m
}

// observe fails when the compactor has to be stopped.
func (m *summaryMeter) observe(response *compactorv1.CompactResponse) error {
	switch event := response.GetEvent().(type) {
	case *compactorv1.CompactResponse_SummaryText:
		m.inFlight = true
		m.estimate.OutputTokens += int32(1 + len(event.SummaryText)/4)
	case *compactorv1.CompactResponse_Charge:
		m.bill.Add(event.Charge)
		m.hold.Release(event.Charge.GetUsage())
		m.inFlight, m.estimate.OutputTokens = false, 0
		// The next request may have left already, and the one after it must not.
		var covered bool
		if m.hold, covered = m.bill.Budget().TryReserve(m.hold.Claim, 2); !covered && m.bill.Budget().IsStrict() {
			return errUnaffordable
		}
	case *compactorv1.CompactResponse_Retry:
		if m.inFlight = false; m.bill.Budget().Err() != nil {
			return errUnaffordable
		}
	default:
		m.inFlight = false
	}
	return nil
}

// close charges a request that the end of the call has cut off.
func (m *summaryMeter) close(err error) {
	if code := status.Code(err); !m.inFlight || code != codes.Canceled && code != codes.Unavailable {
		m.hold.Release(nil)
		return
	}
	if prices := m.writer.GetPrices(); prices != nil {
		m.estimate.CostUsd = new(llm.Cost(prices, m.estimate))
	}
	m.bill.Add(billing.NewCharge(llm.PurposeSummary, m.writer, m.estimate))
	m.hold.Release(m.estimate)
}
