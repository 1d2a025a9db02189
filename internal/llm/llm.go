// Package llm puts the model providers' APIs behind one interface.
package llm

import (
	"context"
	"time"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// Client streams replies from one model. It is safe for concurrent use.
type Client interface {
	// Stream makes one request, which it changes to suit a server that refuses it. It does not retry
	// faults of the provider. Those come back as *Error; a cancelled ctx gives its own error.
	// onDelta may be nil.
	//
	// Beside an error, Reply.Message is nil unless the provider may bill the request. Then
	// it has only the usage. So a caller charges Reply.Message.GetUsage() whenever that is not nil.
	Stream(ctx context.Context, request Request, onDelta func(Delta)) (Reply, error)
}

// Purpose is sent as X-Request-Purpose, so that gateways can attribute cost.
type Purpose string

// The purposes that a request can have.
const (
	PurposeStep     Purpose = "step"
	PurposeSummary  Purpose = "summary"
	PurposePlan     Purpose = "plan"
	PurposeSubquery Purpose = "subquery"
	PurposeTitle    Purpose = "title"
	PurposeDelegate Purpose = "delegate"
	PurposeReview   Purpose = "review"
)

// Request is one model request. Its messages and tools must never change once
// they have been sent: clients keep their encoded form, by pointer.
type Request struct {
	Purpose  Purpose
	System   string
	Tools    []*transcriptv1.Tool
	Messages []*transcriptv1.Message
	// RebasedAt is the record at which the conversation's prefix last changed. Replies
	// numbered below it were written after other words than those that now precede them.
	RebasedAt int32
	// MaxOutput is the room that the window has left for the reply; 0 for no limit.
	// The client lowers it to OutputCap, and to what the server accepts.
	MaxOutput int32
	// CacheKey is the same for all requests that share a prefix.
	CacheKey string
	// LowestEffort asks for as little reasoning as the model allows.
	LowestEffort bool
	// Temperature and TopP are the model's own when nil.
	Temperature, TopP *float64
	// IdleTimeout is how long the server may stay silent; 0 for the default.
	IdleTimeout time.Duration
}

// Delta is the next piece of a reply. Both fields are empty when the model is writing a call.
type Delta struct {
	Text, Reasoning string
}

// Finish is why a reply ended.
type Finish int

// The ways in which a reply can end.
const (
	// FinishDone is a whole reply, with or without calls.
	FinishDone Finish = iota
	// FinishLength is a reply that the output limit or the window cut off.
	FinishLength
	// FinishOther is a refusal, a content filter, or a reason that is not known.
	FinishOther
)

// Reply is a model's answer.
type Reply struct {
	// Message has its text, reasoning, calls, model, API and usage (never nil, and
	// priced if it can be). It is valid UTF-8 and always safe to send back: call
	// IDs are unique in the request, and arguments are a JSON object.
	Message *transcriptv1.Message
	Finish  Finish
	// Reason names a FinishOther in the provider's words.
	Reason string
	// BrokenArguments holds, by call ID, arguments that were no JSON object. Message has "{}" for them.
	BrokenArguments map[string]string
	// CutOffCall names the tool whose call a FinishLength cut off. That call is not in Message.
	CutOffCall string
	// CutByWindow marks a FinishLength that would have come later after a smaller context.
	CutByWindow bool
	// Warnings are what the user should know, such as an image or a tool that had to be left out. A client gives each once.
	Warnings []string
}

// ErrorKind says what can be done about an Error.
type ErrorKind int

// The kinds of Error.
const (
	// Fatal does not mend itself: a bad key, an unknown model, an empty balance, an invalid request.
	Fatal ErrorKind = iota
	// Transient may pass: a rate limit, a server fault, a cut or silent stream.
	Transient
	// Overflow is a request too large for the model's window.
	Overflow
)

// Error is a provider's failure.
type Error struct {
	Kind ErrorKind
	// Message is one line with the provider's own words and, where it is known, the mend. It holds no key.
	Message string
	// Window is the real limit that an Overflow names; 0 if it names none.
	Window int32
	// Sent is the size of the request by the provider's count, if an Overflow names it.
	Sent int32
	// RetryAfter is how long the provider asks to be left alone; 0 if it does not say.
	RetryAfter time.Duration
	// Unreachable is set when no connection could be made at all.
	Unreachable bool
	// MayBeBilled is set when the provider took the request, and its reply broke off.
	MayBeBilled bool
	// Lasting marks a Fatal that any other request would meet too: the key, the balance, the model or the URL.
	Lasting bool
	// PoolFull marks a Transient from a server whose slots share one pool, which other requests had filled.
	PoolFull bool
}

func (e *Error) Error() string { return e.Message }
