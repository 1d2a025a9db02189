package atif

// Extra is the part of an `extra` object that Longhaul knows. Any program may put anything
// there, so Longhaul's own facts are under one key, where no other's can clash with them.
type Extra struct {
	// ContextManagement marks a system step at which the context was made smaller.
	ContextManagement *ContextManagement `json:"context_management,omitempty"`
	Longhaul          Details            `json:"longhaul,omitzero"`

	// Harbor writes these when it converts the logs of Claude Code and Codex.
	Cwd         string `json:"cwd,omitempty"`
	IsSidechain bool   `json:"is_sidechain,omitempty"`
	IsError     bool   `json:"tool_result_is_error,omitempty"`
}

// ContextManagement says how the context changed. Harbor's agents write "compaction" and "replace".
type ContextManagement struct {
	Type     string `json:"type"`
	Boundary string `json:"boundary"`
}

// Details is what Longhaul's log says and ATIF has no field for.
type Details struct {
	// Kind tells apart the steps that share a source.
	Kind Kind `json:"kind,omitempty"`
	// Status is set for a result whose call did not succeed.
	Status Status `json:"status,omitempty"`
	// Compaction is set beside Extra.ContextManagement.
	Compaction *Compaction `json:"compaction,omitempty"`
	// Session is set for a trajectory.
	Session *Session `json:"session,omitempty"`
}

// Compaction describes one. The checkpoint that the model was sent is its step's observation.
type Compaction struct {
	Strategy     string `json:"strategy"`
	TokensBefore int32  `json:"tokens_before"`
	TokensAfter  int32  `json:"tokens_after"`
	// KeptSteps stay in view after the checkpoint, though some may be shortened.
	KeptSteps []int `json:"kept_steps,omitempty"`
	// Metrics is what its requests used. ATIF allows a system step no metrics of its own.
	Metrics *Metrics `json:"metrics,omitempty"`
}

// Session is how a session stands. The window and the outcome are the latest.
type Session struct {
	// Child is "reader", "writer" or "reviewer", unless the session is the user's own.
	Child         string `json:"child,omitempty"`
	ForkedFrom    string `json:"forked_from,omitempty"`
	ContextWindow int32  `json:"context_window,omitempty"`
	Outcome       string `json:"outcome,omitempty"`
	Reason        string `json:"reason,omitempty"`
}

// Kind is what a step of the user's or the system's is. A prompt has none.
type Kind string

// The kinds of steps. A pin has the user as its source, and the others the system.
const (
	KindPin          Kind = "pin"
	KindNotice       Kind = "notice"
	KindSystemPrompt Kind = "system_prompt"
)

// Status is how a call ended.
type Status string

// The statuses.
const (
	StatusError       Status = "error"
	StatusInterrupted Status = "interrupted"
)
