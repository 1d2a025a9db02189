package atif

// Extra is the part of an `extra` object that Longhaul knows. Any program may put anything
// there, so Longhaul's own facts are under one key, where no other's can clash with them.
type Extra struct {
	// ContextManagement marks a system step at which the context was made smaller.
	ContextManagement *ContextManagement `json:"context_management,omitempty"`
	Longhaul          Details            `json:"longhaul,omitzero"`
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
