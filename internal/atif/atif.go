// Package atif has the types of the Agent Trajectory Interchange Format, in which Harbor keeps an agent's run.
// They read versions 1.0 to 1.8. Token IDs and log probabilities are left out.
package atif

import "encoding/json"

// Version is the schema_version of what Longhaul writes.
const Version = "ATIF-v1.8"

// Trajectory is one agent's run.
type Trajectory struct {
	SchemaVersion string `json:"schema_version"`
	SessionID     string `json:"session_id,omitempty"`
	// TrajectoryID is what a SubagentRef names. A sub-agent's trajectory must have one.
	TrajectoryID string `json:"trajectory_id,omitempty"`
	Agent        Agent  `json:"agent"`
	// Steps has at least one step.
	Steps        []Step        `json:"steps"`
	Notes        string        `json:"notes,omitempty"`
	FinalMetrics *FinalMetrics `json:"final_metrics,omitempty"`
	// ContinuedIn names the file in which the run goes on.
	ContinuedIn string       `json:"continued_trajectory_ref,omitempty"`
	Subagents   []Trajectory `json:"subagent_trajectories,omitempty"`
	Extra       Extra        `json:"extra,omitzero"`
}

// Agent is the program that ran.
type Agent struct {
	Name            string           `json:"name"`
	Version         string           `json:"version"`
	ModelName       string           `json:"model_name,omitempty"`
	ToolDefinitions []ToolDefinition `json:"tool_definitions,omitempty"`
	Extra           Extra            `json:"extra,omitzero"`
}

// ToolDefinition is a tool in the form of Chat Completions.
type ToolDefinition struct {
	Type     string   `json:"type"`
	Function Function `json:"function"`
}

// Function describes a tool. Parameters is a JSON Schema.
type Function struct {
	Name        string          `json:"name"`
	Description string          `json:"description,omitempty"`
	Parameters  json.RawMessage `json:"parameters,omitempty"`
}

// Source is who a step comes from.
type Source string

// The sources.
const (
	SourceSystem Source = "system"
	SourceUser   Source = "user"
	SourceAgent  Source = "agent"
)

// Step is a message, with the calls that it made and their results.
type Step struct {
	// StepID counts from 1, without gaps.
	StepID int `json:"step_id"`
	// Timestamp is in ISO 8601. Some programs leave out the zone, which time.Time would refuse.
	Timestamp string  `json:"timestamp,omitempty"`
	Source    Source  `json:"source"`
	Message   Content `json:"message"`

	// Only the agent's steps may have these.
	ModelName        string     `json:"model_name,omitempty"`
	ReasoningEffort  Effort     `json:"reasoning_effort,omitempty"`
	ReasoningContent string     `json:"reasoning_content,omitempty"`
	ToolCalls        []ToolCall `json:"tool_calls,omitempty"`
	Metrics          *Metrics   `json:"metrics,omitempty"`

	Observation Observation `json:"observation,omitzero"`
	// IsCopiedContext marks a step that was taken over from another trajectory.
	IsCopiedContext bool  `json:"is_copied_context,omitempty"`
	LLMCallCount    *int  `json:"llm_call_count,omitempty"`
	Extra           Extra `json:"extra,omitzero"`
}

// ToolCall is a call of a tool. Arguments is a JSON object.
type ToolCall struct {
	ToolCallID   string          `json:"tool_call_id"`
	FunctionName string          `json:"function_name"`
	Arguments    json.RawMessage `json:"arguments"`
}

// Observation is what came back to a step.
type Observation struct {
	Results []Result `json:"results"`
}

// Result is one part of an observation.
type Result struct {
	// SourceCallID names a call of the same step. It is empty for what answers no call.
	SourceCallID string        `json:"source_call_id,omitempty"`
	Content      Content       `json:"content"`
	Subagents    []SubagentRef `json:"subagent_trajectory_ref,omitempty"`
	Extra        Extra         `json:"extra,omitzero"`
}

// SubagentRef names one of Trajectory.Subagents by its ID, or a file by its path.
type SubagentRef struct {
	TrajectoryID   string `json:"trajectory_id,omitempty"`
	SessionID      string `json:"session_id,omitempty"`
	TrajectoryPath string `json:"trajectory_path,omitempty"`
}

// Metrics is what a step's request used. PromptTokens includes CachedTokens.
type Metrics struct {
	PromptTokens     int64 `json:"prompt_tokens"`
	CompletionTokens int64 `json:"completion_tokens"`
	CachedTokens     int64 `json:"cached_tokens"`
	// CostUSD is nil when the cost is unknown.
	CostUSD *float64 `json:"cost_usd,omitempty"`
}

// FinalMetrics is what the whole run used, with its sub-agents.
type FinalMetrics struct {
	TotalPromptTokens     int64 `json:"total_prompt_tokens"`
	TotalCompletionTokens int64 `json:"total_completion_tokens"`
	TotalCachedTokens     int64 `json:"total_cached_tokens"`
	// TotalCostUSD is nil when the cost is unknown.
	TotalCostUSD *float64 `json:"total_cost_usd,omitempty"`
	TotalSteps   int      `json:"total_steps"`
}
