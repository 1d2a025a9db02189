package agent

import (
	"context"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/llm"
	"github.com/longhaul/longhaul/internal/rpc"
	compactorv1 "github.com/longhaul/longhaul/proto/longhaul/compactor/v1"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
)

// budgetWithin is long enough for a compactor to restart.
const budgetWithin = 10 * time.Second

// adopt puts settings in force, and stores them if they are new. On an error the old ones stay.
func (s *Session) adopt(ctx context.Context, settings *transcriptv1.Settings) error {
	client, err := llm.New(s.services.Credentials, settings.GetModel())
	if err != nil {
		return status.Error(codes.FailedPrecondition, err.Error())
	}
	old := s.settings()
	if settings.PrefixSince = old.GetPrefixSince(); !samePrefix(old, settings) {
		settings.PrefixSince = s.journal.Next()
	}
	budget, err := s.divide(ctx, settings)
	if err != nil {
		return err
	}
	if !proto.Equal(old, settings) {
		record := &transcriptv1.Record{Kind: &transcriptv1.Record_Settings{Settings: settings}}
		if err := s.append(ctx, &storev1.AppendRequest{Records: []*transcriptv1.Record{record}}); err != nil {
			return err
		}
		s.dropPending()
		s.skippedAt = 0
	}
	if old.GetModel().GetName() != settings.GetModel().GetName() {
		s.accepted, s.slowestStep = 0, 0
	}
	s.client, s.budget = client, budget
	return nil
}

// divide sets the size of the settings' prefix, and gets their budget.
func (s *Session) divide(ctx context.Context, settings *transcriptv1.Settings) (*transcriptv1.Budget, error) {
	ctx, cancel := context.WithTimeout(ctx, budgetWithin)
	defer cancel()
	measured, err := s.services.Compactor.Measure(ctx, &compactorv1.MeasureRequest{Settings: settings}, grpc.WaitForReady(true))
	var divided *compactorv1.GetBudgetResponse
	if err == nil {
		settings.PrefixTokens = measured.GetPrefixTokens()
		divided, err = s.services.Compactor.GetBudget(ctx, &compactorv1.GetBudgetRequest{Settings: settings}, grpc.WaitForReady(true))
	}
	if code := status.Code(err); code == codes.DeadlineExceeded || code == codes.Unavailable {
		return nil, status.Errorf(codes.Unavailable, "the compactor does not answer; start it, and try again (%s)", rpc.Message(err))
	}
	return divided.GetBudget(), err
}

func samePrefix(a, b *transcriptv1.Settings) bool {
	return a.GetSystemPrompt() == b.GetSystemPrompt() && a.GetModel().GetName() == b.GetModel().GetName() && a.GetModel().GetApi() == b.GetModel().GetApi() &&
		slices.EqualFunc(a.GetTools(), b.GetTools(), func(a, b *transcriptv1.Tool) bool { return proto.Equal(a, b) })
}

// reconfigure answers a client's `configure`.
func (s *Session) reconfigure(ctx context.Context, options *orchestratorv1.Options) {
	var settings *transcriptv1.Settings
	var warnings []string
	if options != nil && len(options.GetPrices()) == 0 {
		options.Prices = s.options.GetPrices()
	}
	err := checkOptions(options)
	if err == nil {
		settings, warnings, err = s.services.Choose(ctx, s.settings(), options)
	}
	if err == nil {
		err = s.adopt(ctx, settings)
	}
	if err != nil {
		s.hub.Publish(events.Rejected(rpc.Message(err)))
		return
	}
	for _, warning := range warnings {
		s.notify(warning)
	}
	s.hub.Publish(&events.Event{Event: &orchestratorv1.SessionResponse_Configured{Configured: s.describe()}})
}
