package session

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/timestamppb"

	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const notifyNeed = "Options.notify_url"

// opening is what another orchestrator needs to open a session as its client did. The first turn stores it.
type opening struct {
	unstored *orchestratorv1.Open
	record   int32
}

// newOpening names the options that may be stored, so that one which is added later is no secret that leaks.
// The model, the policy and the sandbox are in the settings.
func newOpening(open *orchestratorv1.Open) opening {
	o := open.GetOptions()
	return opening{unstored: proto.CloneOf(&orchestratorv1.Open{WithoutSandbox: open.GetWithoutSandbox(), Options: &orchestratorv1.Options{
		MaxSteps: o.MaxSteps, MaxCostUsd: o.GetMaxCostUsd(), MaxTime: o.GetMaxTime(),
		Until: o.GetUntil(), Protect: o.GetProtect(), Review: o.Review, Defaults: o.GetDefaults(),
		Interactive: o.GetInteractive(), WithoutDelegate: o.GetWithoutDelegate(), SetupMayFail: o.GetSetupMayFail(),
		Instructions: o.GetInstructions(), Skills: o.GetSkills(), Analysis: o.GetAnalysis(), Prices: o.GetPrices(),
	}})}
}

// newTakeover is for a turn that a client starts or resumes. It is nil if no other orchestrator would take that over.
func (s *Session) newTakeover(ctx context.Context, deadline time.Time) (*transcriptv1.Takeover, error) {
	if !s.takesOver() {
		return nil, nil
	}
	if s.opening.record == 0 {
		encoded, err := proto.Marshal(s.opening.unstored)
		if err != nil {
			return nil, err
		}
		record, err := s.history.StoreOpening(ctx, encoded)
		if err != nil {
			return nil, err
		}
		s.opening = opening{record: record}
	}
	takeover := &transcriptv1.Takeover{SessionId: s.id, OpeningRecord: s.opening.record, NotifyDigest: s.services.Webhooks.Digest(s.options.GetNotifyUrl())}
	if s.options.GetMaxTime() != nil {
		takeover.Deadline = timestamppb.New(deadline)
	}
	for _, name := range limitsOf(s.options).GetEnvNames() {
		takeover.Needs = append(takeover.Needs, fmt.Sprintf("%q in Spec.env", name))
	}
	for _, server := range s.options.GetMcpServers() {
		takeover.Needs = append(takeover.Needs, fmt.Sprintf("the MCP server %q", server.GetName()))
	}
	if s.options.GetNotifyUrl() != "" && takeover.GetNotifyDigest() == nil {
		takeover.Needs = append(takeover.Needs, notifyNeed)
	}
	return takeover, nil
}

func (s *Session) takesOver() bool {
	return s.services.TakesOver && s.history.ListsAbandoned
}
