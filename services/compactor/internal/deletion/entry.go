package deletion

import (
	"fmt"
	"slices"
	"strings"

	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/compactor/internal/compact"
	"github.com/longhaul/longhaul/services/compactor/internal/tokens"
)

const (
	// A long text is divided into blocks of at most this many bytes, at line ends where it has them.
	blockBytes = 2000
	// Blocks share their message's size by their bytes. These stand in for what has no text.
	bytesPerToken, callFrameBytes = 4, 48
)

type kind string

const (
	kindText      kind = "text"
	kindReasoning kind = "reasoning"
	kindCall      kind = "call"
	kindImages    kind = "images"
)

// entry is one message as the planner sees it.
type entry struct {
	message *transcriptv1.Message
	blocks  []block
	// protection says why the entry must stay as it is; empty if it need not.
	protection string
	// answer is set for a reply that ended a turn.
	answer bool
	// caller and call are the reply and the block that a result answers.
	caller *entry
	call   *block
	// listed is set once the planner has been told of the entry.
	listed bool
}

// block is the least that can be deleted.
type block struct {
	kind    kind
	text    string
	tokens  int32
	deleted bool
	// toolCall and result belong to a call.
	toolCall *transcriptv1.ToolCall
	result   *entry
}

func newEntry(message *transcriptv1.Message) entry {
	var blocks []block
	add := func(b block, extraBytes int32) {
		b.tokens = int32(len(b.text)) + extraBytes + 1
		blocks = append(blocks, b)
	}
	// All of a reply's reasoning is one block, so that it is never edited in part.
	if len(message.GetReasoning()) > 0 {
		var text strings.Builder
		for _, reasoning := range message.GetReasoning() {
			text.WriteString(reasoning.GetText() + "\n")
		}
		add(block{kind: kindReasoning, text: text.String()}, max(bytesPerToken*message.GetUsage().GetReasoningTokens()-int32(text.Len()), 0))
	}
	for text := message.GetText(); text != ""; {
		piece := transcript.Head(text, blockBytes)
		if end := strings.LastIndexByte(piece, '\n'); len(piece) < len(text) && end > blockBytes/2 {
			piece = piece[:end+1]
		}
		add(block{kind: kindText, text: piece}, 0)
		text = text[len(piece):]
	}
	for _, call := range message.GetToolCalls() {
		add(block{kind: kindCall, text: call.GetName() + " " + call.GetArguments(), toolCall: call}, callFrameBytes)
	}
	if images := int32(len(message.GetImages())); images > 0 {
		add(block{kind: kindImages}, images*tokens.PerImage*bytesPerToken)
	}
	if len(blocks) == 0 {
		add(block{kind: kindText}, 0)
	}

	var bytes int64
	for _, b := range blocks {
		bytes += int64(b.tokens)
	}
	for i, b := range blocks {
		blocks[i].tokens = int32(int64(message.GetTokens()) * int64(b.tokens) / bytes)
	}
	return entry{message: message, blocks: blocks}
}

func (e *entry) number() int32 { return e.message.GetNumber() }

// tokens is about what is left of the entry.
func (e *entry) tokens() (total int32) {
	for _, b := range e.blocks {
		if !b.deleted {
			total += b.tokens
		}
	}
	return total
}

// gone reports whether nothing is left to send. Providers refuse reasoning that leads to nothing.
func (e *entry) gone() bool {
	return !slices.ContainsFunc(e.blocks, func(b block) bool { return !b.deleted && b.kind != kindReasoning })
}

func (e *entry) touched() bool {
	return slices.ContainsFunc(e.blocks, func(b block) bool { return b.deleted })
}

// text is what is left of the entry, for matching.
func (e *entry) text() string {
	var text strings.Builder
	for _, b := range e.blocks {
		if !b.deleted {
			if b.kind == kindCall {
				text.WriteByte('\n')
			}
			text.WriteString(b.text)
		}
	}
	return text.String()
}

// remainder is what the model will be sent of the entry; nil for nothing.
func (e *entry) remainder() *transcriptv1.Message {
	if !e.touched() {
		return e.message
	}
	// A request whose answer had vanished would look like new work.
	if e.gone() && !e.answer {
		return nil
	}
	changed := compact.Changed(e.message, func(message *transcriptv1.Message) {
		// A signature covers the whole reply, so reasoning outlasts no change to it.
		message.Reasoning, message.ToolCalls, message.Diff = nil, nil, ""
		var text strings.Builder
		inGap := false
		for _, b := range e.blocks {
			switch {
			case b.kind == kindText && !b.deleted:
				text.WriteString(b.text)
				inGap = false
			case b.kind == kindText && !inGap && (e.answer || e.hasText()):
				fmt.Fprintf(&text, "[… deleted; history_read message %d has it …]\n", e.number())
				inGap = true
			case b.kind == kindCall && !b.deleted:
				message.ToolCalls = append(message.ToolCalls, b.toolCall)
			case b.kind == kindImages && b.deleted:
				message.Images = nil
			}
		}
		message.Text = text.String()
	})
	if changed.GetTokens() >= e.message.GetTokens() && len(changed.GetToolCalls()) == len(e.message.GetToolCalls()) {
		return e.message // The note of a gap would be longer than the gap.
	}
	return changed
}

func (e *entry) hasText() bool {
	return slices.ContainsFunc(e.blocks, func(b block) bool { return b.kind == kindText && !b.deleted })
}
