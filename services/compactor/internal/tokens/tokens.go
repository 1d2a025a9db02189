// Package tokens estimates sizes with the o200k tokenizer.
package tokens

import (
	"github.com/longhaul/longhaul/internal/o200k"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	// What chat templates put around a message, a call and a tool's definition.
	perMessage, perCall, perTool = 6, 12, 16
	// PerImage is about the most that providers charge for an image, which they scale down first.
	PerImage = 1600
)

// Count estimates a text.
func Count(text string) int32 { return int32(o200k.Count(text)) }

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
