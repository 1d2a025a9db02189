// Package config gathers the user's settings. A flag beats AGENTCTL_FLAG_NAME,
// which beats config.toml, where the nearest project table beats those above it
// and the top level. Nothing is ever read from a workspace.
//
// A setting is a field of Settings and, if it has a flag, a row in flags.go.
package config

import (
	"errors"
	"path/filepath"

	"github.com/adrg/xdg"
)

const folderName = "agentctl"

// Settings holds what the user set. What they did not set is nil or empty, so
// that the orchestrator can tell it from a choice. Paths are absolute.
type Settings struct {
	DataDir string `toml:"data_dir"`
	Addr    string `toml:"addr"`
	JSON    *bool  `toml:"json"`
	Alerts  *bool  `toml:"alerts"`

	SandboxAddr    string `toml:"sandbox_addr"`
	CompactorAddr  string `toml:"compactor_addr"`
	StoreAddr      string `toml:"store_addr"`
	TokenFile      string `toml:"token_file"`
	TLSCA          string `toml:"tls_ca"`
	TLSCert        string `toml:"tls_cert"`
	TLSKey         string `toml:"tls_key"`
	PrivateNetwork *bool  `toml:"private_network"`

	Model           string `toml:"model"`
	BaseURL         string `toml:"base_url"`
	API             API    `toml:"api"`
	ContextWindow   *Count `toml:"context_window"`
	MaxOutput       *Count `toml:"max_output"`
	ReasoningEffort string `toml:"reasoning_effort"`
	// Prices are by model, so that choosing another model does not bill it wrongly.
	Prices map[string]Prices `toml:"prices"`

	CompactAt           CompactAt `toml:"compact_at"`
	KeepMessages        *Count    `toml:"keep_messages"`
	KeepTokens          *Count    `toml:"keep_tokens"`
	Strategy            Strategy  `toml:"strategy"`
	SummaryModel        string    `toml:"summary_model"`
	SummaryInstructions string    `toml:"summary_instructions"`
	PlannerTurns        *Count    `toml:"planner_turns"`

	MaxSteps *Count   `toml:"max_steps"`
	MaxCost  *Dollars `toml:"max_cost"`
	MaxTime  Duration `toml:"max_time"`
	Until    string   `toml:"until"`
	Protect  []string `toml:"protect"`
	Review   *bool    `toml:"review"`
	Notify   string   `toml:"notify"`
	Delegate *bool    `toml:"delegate"`

	Workspace  string   `toml:"workspace"`
	Image      string   `toml:"image"`
	Dockerfile string   `toml:"dockerfile"`
	Network    string   `toml:"network"`
	Env        []string `toml:"env"`
	Mounts     []Mount  `toml:"mount"`
	Publish    []string `toml:"publish"`
	ReadOnly   *bool    `toml:"read_only"`
	GitWrite   *bool    `toml:"git_write"`

	Container    string   `toml:"container"`
	Devcontainer *bool    `toml:"devcontainer"`
	Setup        *string  `toml:"setup"`
	AllowHosts   []string `toml:"allow_host"`
	AddHosts     []string `toml:"add_host"`
	BranchFiles  []string `toml:"branch_file"`
	// Branch is of one task, so the file cannot set it.
	Branch string `toml:"-"`

	MCP map[string]MCPServer `toml:"mcp"`

	Analyze Analyze `toml:"analyze"`

	loaded provenance
}

// Prices are in US dollars for a million tokens. Cached and cache-written input cost as input does unless they are given.
type Prices struct {
	Input       *Dollars `toml:"input"`
	CachedInput *Dollars `toml:"cached_input"`
	CacheWrite  *Dollars `toml:"cache_write"`
	Output      *Dollars `toml:"output"`
	// A request with more input tokens than LongAbove is priced, all of it, by Long.
	LongAbove Count   `toml:"long_above"`
	Long      *Prices `toml:"long"`
}

func (p *Prices) check() error {
	switch {
	case p.Input == nil || p.Output == nil:
		return errors.New("need both input and output")
	case (p.LongAbove.Value > 0) != (p.Long != nil):
		return errors.New("need both long_above and long, or neither")
	case p.Long != nil && (p.Long.check() != nil || p.Long.Long != nil):
		return errors.New("need both input and output in long, which has no long of its own")
	}
	return nil
}

// Home is the folder of the user's config.toml, AGENTS.md and skills.
func Home() string {
	return filepath.Join(xdg.ConfigHome, folderName)
}

// File is the path of config.toml, which need not exist.
func File() string {
	return filepath.Join(Home(), "config.toml")
}
