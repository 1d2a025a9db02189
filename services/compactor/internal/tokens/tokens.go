// Package tokens estimates sizes with the o200k tokenizer.
package tokens

import (
	"strings"
	"sync"

	"github.com/tiktoken-go/tokenizer/codec"

	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	// What chat templates put around a message, a call and a tool's definition.
	perMessage, perCall, perTool = 6, 12, 16
	// PerImage is about the most that providers charge for an image, which they scale down first.
	PerImage = 1600
)

// pieceBytes is how much the tokenizer is given at once. It takes forty times the
// memory of an unbroken run, and more than linear time.
const pieceBytes = 4096

var o200k = sync.OnceValue(codec.NewO200kBase)

// Load builds the vocabulary, which the first Count would otherwise wait for.
func Load() { o200k() }

// Count estimates a text.
func Count(text string) int32 {
	var total int32
	for text != "" {
		piece := transcript.Head(text, pieceBytes)
		if space := strings.LastIndexByte(piece, ' '); len(piece) < len(text) && space > pieceBytes/2 {
			piece = piece[:space] // A word's token begins with the space before it.
		}
		piece = text[:max(len(piece), 1)]
		n, _ := o200k().Count(piece) // It fails only on a regexp timeout, and none is set.
		total, text = total+int32(n), text[len(piece):]
	}
	return total
}

// Message estimates all that is sent of a message.
func Message(message *transcriptv1.Message) int32 {
	total := perMessage + Count(message.GetText()) + PerImage*int32(len(message.GetImages()))
	for _, call := range message.GetToolCalls() {
		total += perCall + Count(call.GetName()) + Count(call.GetArguments())
	}
	var reasoning int32
	for _, block := range message.GetReasoning() {
		reasoning += Count(block.GetText())
		if block.GetProviderData() != "" {
			// Encrypted reasoning comes back at its full length, whatever its readable part.
			reasoning = max(reasoning, message.GetUsage().GetReasoningTokens())
		}
	}
	return total + reasoning
}

// Prefix estimates the system prompt and the tools.
func Prefix(settings *transcriptv1.Settings) int32 {
	total := perMessage + Count(settings.GetSystemPrompt())
	for _, tool := range settings.GetTools() {
		total += perTool + Count(tool.GetName()) + Count(tool.GetDescription()) + Count(tool.GetParameters())
	}
	return total
}
