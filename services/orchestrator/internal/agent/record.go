package agent

import (
	"context"
	"crypto/rand"
	"slices"
	"sync"

	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/llm"
	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
	"github.com/longhaul/longhaul/services/orchestrator/internal/journal"
)

// bill holds charges until the next write, as only the session's own goroutine writes.
type bill struct {
	mu      sync.Mutex
	charges []*transcriptv1.Charge
}

func (b *bill) add(charges ...*transcriptv1.Charge) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.charges = append(b.charges, charges...)
}

func (b *bill) any() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return len(b.charges) > 0
}

func (b *bill) take() []*transcriptv1.Charge {
	b.mu.Lock()
	defer b.mu.Unlock()
	charges := b.charges
	b.charges = nil
	return charges
}

func newCharge(purpose llm.Purpose, model *transcriptv1.Model, usage *transcriptv1.Usage) *transcriptv1.Charge {
	return &transcriptv1.Charge{Id: rand.Text(), Purpose: string(purpose), Model: model.GetName(), Usage: usage}
}

// add stores messages together, measuring those that have no size yet.
func (s *Session) add(ctx context.Context, messages ...*transcriptv1.Message) error {
	s.measure(ctx, slices.DeleteFunc(slices.Clone(messages), func(message *transcriptv1.Message) bool { return message.GetTokens() > 0 })...)
	return s.append(ctx, &storev1.AppendRequest{Records: journal.Records(messages...)})
}

// append stores an entry with the charges that wait, and only then tells the clients.
func (s *Session) append(ctx context.Context, entry *storev1.AppendRequest) error {
	entry.Charges = s.unbilled.take()
	for _, charge := range entry.GetCharges() {
		charge.Turn = s.turn.number
	}
	if err := s.journal.Append(ctx, entry); err != nil {
		s.unbilled.add(entry.GetCharges()...)
		return err
	}
	for _, record := range entry.GetRecords() {
		if event := events.Of(record); event != nil {
			s.hub.Publish(event)
		}
	}
	for _, charge := range entry.GetCharges() {
		if s.turn.totals != nil {
			transcript.Add(s.turn.totals, charge)
		}
		s.hub.Publish(&events.Event{Event: &orchestratorv1.SessionResponse_Usage{Usage: &orchestratorv1.UsageReport{
			Charge: charge, Turn: proto.CloneOf(s.turn.totals), Session: proto.CloneOf(s.journal.Session.GetTotals()),
			ContextTokens: s.size(), Budget: s.budget,
		}}})
	}
	return nil
}
