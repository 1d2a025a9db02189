package config

import (
	"fmt"
	"math"
	"strconv"
	"time"

	"google.golang.org/protobuf/types/known/durationpb"

	analysisv1 "github.com/longhaul/longhaul/proto/longhaul/analysis/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// Analyze is the table [analyze].
type Analyze struct {
	// Tool offers analyses to the agent.
	Tool         bool     `toml:"tool"`
	Image        string   `toml:"image"`
	WorkerModel  string   `toml:"worker_model"`
	WorkerWindow *Count   `toml:"worker_window"`
	Root         Sampling `toml:"root"`
	Worker       Sampling `toml:"worker"`

	Depth             *Count   `toml:"depth"`
	Iterations        *Count   `toml:"iterations"`
	Concurrency       *Count   `toml:"concurrency"`
	SubpromptChars    *Count   `toml:"subprompt_chars"`
	CellTimeout       Duration `toml:"cell_timeout"`
	ConsecutiveErrors *Count   `toml:"consecutive_errors"`

	MaxSubcalls *Count   `toml:"max_subcalls"`
	MaxCost     Dollars  `toml:"max_cost"`
	MaxTokens   Count    `toml:"max_tokens"`
	MaxTime     Duration `toml:"max_time"`
}

// Sampling is the table [analyze.root] or [analyze.worker].
type Sampling struct {
	Temperature     *Number `toml:"temperature"`
	TopP            *Number `toml:"top_p"`
	MaxOutputTokens *Count  `toml:"max_output_tokens"`
}

// Duration is a time above zero, with its unit.
type Duration struct{ Value time.Duration }

func (d *Duration) UnmarshalText(text []byte) (err error) {
	if d.Value, err = time.ParseDuration(string(text)); err != nil || d.Value <= 0 {
		return fmt.Errorf(`%q is not a time above zero, such as "90s" or "10m"`, text)
	}
	return nil
}

// Number may be written with or without a fraction.
type Number struct{ Value float64 }

func (n *Number) UnmarshalText(text []byte) (err error) {
	if n.Value, err = strconv.ParseFloat(string(text), 64); err != nil {
		return fmt.Errorf("%q is not a number, such as 0.7", text)
	}
	return nil
}

// Analysis gives the settings of [analyze], or names the first that is out of range.
func (s *Settings) Analysis() (*analysisv1.Settings, error) {
	check := &ranges{}
	settings := s.analysis(check)
	if s.Analyze.WorkerWindow != nil && s.Analyze.WorkerModel == "" {
		check.refuse("worker_window", "needs analyze.worker_model; the root model's window is context_window")
	}
	if check.first != nil {
		return nil, fmt.Errorf("%s: %w", File(), check.first)
	}
	return settings, nil
}

func (s *Settings) analysis(check *ranges) *analysisv1.Settings {
	a := s.Analyze
	return &analysisv1.Settings{
		Image:             a.Image,
		Root:              check.sampling("root", a.Root),
		Worker:            check.sampling("worker", a.Worker),
		Depth:             check.count("depth", a.Depth, 4),
		Iterations:        check.count("iterations", a.Iterations, math.MaxInt32),
		Concurrency:       check.count("concurrency", a.Concurrency, 64),
		SubpromptChars:    check.count("subprompt_chars", a.SubpromptChars, 4_000_000),
		CellTimeout:       durationpb.New(a.CellTimeout.Value),
		ConsecutiveErrors: check.count("consecutive_errors", a.ConsecutiveErrors, math.MaxInt32),
		MaxSubcalls:       check.count("max_subcalls", a.MaxSubcalls, math.MaxInt32),
		MaxCostUsd:        a.MaxCost.Value,
		MaxTokens:         int64(a.MaxTokens.Value),
		MaxTime:           durationpb.New(a.MaxTime.Value),
		WorkerModel: &transcriptv1.Model{
			Name: a.WorkerModel, ContextWindow: check.count("worker_window", a.WorkerWindow, math.MaxInt32), Prices: s.PricesOf(a.WorkerModel),
		},
	}
}

// analysisTool is nil unless the agent is to have the tool.
func (s *Settings) analysisTool() (*analysisv1.Settings, error) {
	if !s.Analyze.Tool {
		return nil, nil
	}
	return s.Analysis()
}

// ranges remembers the first setting that was out of its range.
type ranges struct {
	key   string
	first error
}

func (r *ranges) refuse(name, why string) {
	if r.first == nil {
		r.key, r.first = "analyze."+name, fmt.Errorf("analyze.%s %s", name, why)
	}
}

func (r *ranges) count(name string, given *Count, most int32) int32 {
	switch {
	case given == nil:
		return 0
	case given.Value < 1:
		r.refuse(name, "must be 1 or more; leave it out for the default")
	case given.Value > most:
		r.refuse(name, fmt.Sprint("can be at most ", most))
	}
	return given.Value
}

func (r *ranges) number(name string, given *Number, most float64) *float64 {
	if given == nil {
		return nil
	}
	if inRange := given.Value >= 0 && given.Value <= most; !inRange {
		r.refuse(name, fmt.Sprint("must be from 0 to ", most))
	}
	return &given.Value
}

func (r *ranges) sampling(table string, given Sampling) *analysisv1.Sampling {
	return &analysisv1.Sampling{
		Temperature:     r.number(table+".temperature", given.Temperature, 2),
		TopP:            r.number(table+".top_p", given.TopP, 1),
		MaxOutputTokens: r.count(table+".max_output_tokens", given.MaxOutputTokens, math.MaxInt32),
	}
}
