package billing_test

import (
	"context"
	"errors"
	"sync"
	"testing"

	"github.com/longhaul/longhaul/internal/llm"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/billing"
	"github.com/longhaul/longhaul/services/orchestrator/internal/outcome"
)

var model = &transcriptv1.Model{Name: "m", ContextWindow: 100_000, Prices: &transcriptv1.Prices{Input: 10, Output: 100}}

// wordy writes as much as it may, and then ends with its error.
type wordy struct {
	llm.Client
	err error
}

func (w wordy) Stream(_ context.Context, request llm.Request, _ func(llm.Delta)) (llm.Reply, error) {
	usage := &transcriptv1.Usage{InputTokens: 20, OutputTokens: request.MaxOutput}
	usage.CostUsd = new(llm.Cost(model.GetPrices(), usage))
	return llm.Reply{Message: &transcriptv1.Message{Usage: usage}}, w.err
}

func TestAStrictBudgetIsNeverPassed(t *testing.T) {
	bill := &billing.Bill{}
	bill.StartTurn(1, billing.Strict(1, 0))
	client := billing.Client{Client: wordy{}, Model: model, Bill: bill}
	var asking sync.WaitGroup
	for range 16 {
		asking.Go(func() {
			var err error
			for err == nil {
				_, err = client.Stream(t.Context(), llm.Request{MaxOutput: 3000}, nil)
			}
			if !outcome.IsLimit(err) {
				t.Errorf("it ended with %v", err)
			}
		})
	}
	asking.Wait()
	if cost := bill.Totals().GetCostUsd(); cost > 1 || cost < 0.9 {
		t.Errorf("it spent $%v of $1", cost)
	}
}

func TestAFailedRequestIsChargedAndSpendsTheBudget(t *testing.T) {
	bill, broken := &billing.Bill{}, errors.New("the stream broke off")
	bill.StartTurn(7, billing.Soft(0.1))
	client := billing.Client{Client: wordy{err: broken}, Model: model, Bill: bill}
	if _, err := client.Stream(t.Context(), llm.Request{MaxOutput: 3000}, nil); !errors.Is(err, broken) {
		t.Fatal(err)
	}
	if _, err := client.Stream(t.Context(), llm.Request{MaxOutput: 3000}, nil); !outcome.IsLimit(err) {
		t.Errorf("a request past the budget ended with %v", err)
	}
	for _, test := range []struct {
		stored  error
		charges int
	}{{broken, 1}, {nil, 1}, {nil, 0}} {
		_ = bill.Store(func(charges []*transcriptv1.Charge) error {
			if len(charges) != test.charges || len(charges) > 0 && charges[0].GetTurn() != 7 {
				t.Errorf("the charges to store are %v, want %d of turn 7", charges, test.charges)
			}
			return test.stored
		})
	}
}
