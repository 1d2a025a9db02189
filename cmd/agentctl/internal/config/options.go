package config

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/durationpb"

	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// Options holds only what the user set, so that a resumed session keeps the rest
// of its own. The workspace too is there only if it was named.
func (s *Settings) Options() (*orchestratorv1.Options, error) {
	sandbox, err := s.sandbox()
	if err != nil {
		return nil, err
	}
	analysis, err := s.analysisTool()
	if err != nil {
		return nil, err
	}
	prices := map[string]*transcriptv1.Prices{}
	for model := range s.Prices {
		prices[model] = s.PricesOf(model)
	}
	options := &orchestratorv1.Options{
		Prices:          prices,
		Analysis:        analysis,
		Model:           s.ChosenModel(),
		Policy:          s.policy(),
		Sandbox:         sandbox,
		WorkspaceNamed:  s.Workspace != "",
		MaxSteps:        s.MaxSteps.pointer(),
		MaxCostUsd:      cmp.Or(s.MaxCost, &Dollars{}).Value,
		Until:           s.Until,
		Protect:         s.Protect,
		Review:          s.Review,
		NotifyUrl:       s.Notify,
		WithoutDelegate: s.Delegate != nil && !*s.Delegate,
	}
	if s.MaxTime.Value > 0 {
		options.MaxTime = durationpb.New(s.MaxTime.Value)
	}
	return options, nil
}

// Folder is the named workspace, or else the current folder. Links are resolved,
// so that a folder has the same sessions by whichever path it is reached.
func (s *Settings) Folder() (string, error) {
	folder, err := filepath.Abs(s.Workspace)
	if err != nil {
		return "", err
	}
	if info, err := os.Stat(folder); errors.Is(err, fs.ErrNotExist) || err == nil && !info.IsDir() {
		return "", fmt.Errorf("the workspace %s is not a folder; make it, or name another with --workspace", folder)
	}
	return filepath.EvalSymlinks(folder)
}

// ChosenModel is what the user said of the model.
func (s *Settings) ChosenModel() *transcriptv1.Model {
	return &transcriptv1.Model{
		Name:            s.Model,
		Api:             s.API.Value,
		BaseUrl:         s.BaseURL,
		ContextWindow:   cmp.Or(s.ContextWindow, &Count{}).Value,
		OutputCap:       cmp.Or(s.MaxOutput, &Count{}).Value,
		ReasoningEffort: s.ReasoningEffort,
		Prices:          s.PricesOf(s.Model),
	}
}

// PricesOf gives the prices that the config file has for a model; nil if it has none.
func (s *Settings) PricesOf(model string) *transcriptv1.Prices {
	prices, ok := s.Prices[model]
	if !ok {
		return nil
	}
	return prices.message()
}

func (p *Prices) message() *transcriptv1.Prices {
	if p == nil {
		return nil
	}
	return &transcriptv1.Prices{
		Input:       p.Input.Value,
		CachedInput: cmp.Or(p.CachedInput, p.Input).Value,
		CacheWrite:  cmp.Or(p.CacheWrite, p.Input).Value,
		Output:      p.Output.Value,
		LongAbove:   p.LongAbove.Value,
		Long:        p.Long.message(),
	}
}

func (s *Settings) policy() *transcriptv1.Policy {
	policy := &transcriptv1.Policy{
		KeepMessages:        s.KeepMessages.pointer(),
		KeepTokens:          s.KeepTokens.pointer(),
		Strategy:            s.Strategy.Value,
		SummaryInstructions: s.SummaryInstructions,
		PlannerTurns:        s.PlannerTurns.pointer(),
	}
	if s.CompactAt.Share > 0 {
		policy.CompactAt = &transcriptv1.Policy_CompactAtShare{CompactAtShare: s.CompactAt.Share}
	} else if s.CompactAt.Tokens > 0 {
		policy.CompactAt = &transcriptv1.Policy_CompactAtTokens{CompactAtTokens: s.CompactAt.Tokens}
	}
	if s.SummaryModel != "" {
		policy.SummaryModel = &transcriptv1.Model{Name: s.SummaryModel}
	}
	return policy
}

func (s *Settings) sandbox() (spec *sandboxv1.Spec, err error) {
	if s.loaded.conflict != nil {
		return nil, s.loaded.conflict
	}
	spec = &sandboxv1.Spec{
		Image: s.Image, Dockerfile: s.Dockerfile, Network: s.Network, Publish: s.Publish, ReadOnly: s.ReadOnly, GitWrite: s.GitWrite,
		Container: s.Container, Devcontainer: s.Devcontainer, Setup: s.Setup, AllowHosts: s.AllowHosts, AddHosts: s.AddHosts,
	}
	spec.NetworkIsDefault = s.Network != "" && s.Network != "none" && s.loaded.origins["network"] != "--network"
	if s.Workspace != "" {
		if spec.Workspace, err = s.Folder(); err != nil {
			return nil, err
		}
	}
	for _, mount := range s.Mounts {
		spec.Mounts = append(spec.Mounts, &sandboxv1.Mount{Source: mount.Source, Target: mount.Target, ReadOnly: mount.ReadOnly})
	}
	for _, entry := range s.Env {
		if !strings.Contains(entry, "=") {
			value, ok := os.LookupEnv(entry)
			if !ok {
				return nil, fmt.Errorf("--env %s: that variable is not set; set it, or write %[1]s=VALUE", entry)
			}
			entry += "=" + value
		}
		spec.Env = append(spec.Env, entry)
	}
	return spec, nil
}

func (c *Count) pointer() *int32 {
	if c == nil {
		return nil
	}
	return proto.Int32(c.Value)
}
