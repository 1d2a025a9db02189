package agent

import (
	"time"

	"github.com/longhaul/longhaul/internal/llm"
	compactorv1 "github.com/longhaul/longhaul/proto/longhaul/compactor/v1"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/billing"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
	"github.com/longhaul/longhaul/services/orchestrator/internal/history"
	"github.com/longhaul/longhaul/services/orchestrator/internal/models"
	"github.com/longhaul/longhaul/services/orchestrator/internal/notify"
	"github.com/longhaul/longhaul/services/orchestrator/internal/sandbox"
)

// Services is what loops and their tasks work with.
type Services struct {
	Store       storev1.StoreServiceClient
	Compactor   compactorv1.CompactorServiceClient
	Hosts       sandbox.Hosts
	Credentials llm.Credentials
	Webhooks    notify.Allowed
	// Address is where other orchestrators reach this one; empty if they do not.
	Address string
	// TakesOver is set if this orchestrator's turns are taken over when it is gone, and it takes over others'.
	TakesOver bool
	// RetryPatience is how long a provider or the compactor may keep failing before work ends as incomplete.
	RetryPatience time.Duration
	// SummaryPatience is how long a silent summary may at first hold up a step.
	SummaryPatience time.Duration
}

// NewCaller makes the caller of one or more loops.
func (s Services) NewCaller(bill *billing.Bill, publish func(*events.Event)) *models.Caller {
	return &models.Caller{Credentials: s.Credentials, Patience: s.RetryPatience, Bill: bill, Events: &events.Sink{Publish: publish}}
}

// NewHistory makes a history with the same bill and events as a caller.
func (s Services) NewHistory(log *history.Log, caller *models.Caller) *history.History {
	return history.New(log, history.Config{
		Compactor: s.Compactor, RetryPatience: s.RetryPatience, SummaryPatience: s.SummaryPatience, Bill: caller.Bill, Events: caller.Events,
	})
}
