package llm

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/anthropics/anthropic-sdk-go/v2"
)

func readAnthropic(d *draft, data []byte) (bool, error) {
	var event anthropic.MessageStreamEventUnion
	if err := json.Unmarshal(data, &event); err != nil {
		return false, err
	}
	switch event.Type {
	case "message_start":
		usage := event.Message.Usage
		d.counts.writtenForMinutes = int32(usage.CacheCreation.Ephemeral5mInputTokens)
		countAnthropicInput(d, usage.InputTokens, usage.CacheReadInputTokens, usage.CacheCreationInputTokens)
	case "content_block_start":
		switch block := event.ContentBlock; block.Type {
		case "text":
			d.addText(block.Text)
		case "thinking", "redacted_thinking":
			started := d.startThought()
			started.Signature, started.Encrypted = block.Signature, block.Data
			d.addReasoning(block.Thinking)
		case "tool_use":
			d.startCall(int(event.Index), block.ID, block.Name)
		}
	case "content_block_delta":
		d.addText(event.Delta.Text)
		d.addReasoning(event.Delta.Thinking)
		d.addArguments(d.callAt(int(event.Index)), event.Delta.PartialJSON)
		if event.Delta.Signature != "" {
			d.currentThought().Signature += event.Delta.Signature
		}
	case "message_delta":
		usage := event.Usage
		var reported reportedCost
		if json.Unmarshal([]byte(usage.RawJSON()), &reported) == nil {
			d.counts.cost = reported.dollars()
		}
		countAnthropicInput(d, usage.InputTokens, usage.CacheReadInputTokens, usage.CacheCreationInputTokens)
		d.counts.output, d.counts.reasoning = int32(usage.OutputTokens), int32(usage.OutputTokensDetails.ThinkingTokens)
		switch reason := event.Delta.StopReason; reason {
		case "":
		case anthropic.StopReasonEndTurn, anthropic.StopReasonToolUse, anthropic.StopReasonStopSequence:
			d.end(FinishDone, "")
		case anthropic.StopReasonMaxTokens, anthropic.StopReasonModelContextWindowExceeded:
			d.end(FinishLength, "")
		default:
			details := event.Delta.StopDetails
			d.end(FinishOther, strings.Join(slices.DeleteFunc([]string{string(reason), string(details.Category), details.Explanation}, isBlank), ": "))
		}
	case "message_stop":
		return true, nil
	}
	return false, nil
}

func isBlank(text string) bool { return strings.TrimSpace(text) == "" }

// countAnthropicInput adds up three counts that the API keeps apart. A later event may repeat any of them.
func countAnthropicInput(d *draft, uncached, cached, written int64) {
	c := &d.counts
	rest := cmp.Or(int32(uncached), c.input-c.cached-c.written)
	c.cached, c.written = cmp.Or(int32(cached), c.cached), cmp.Or(int32(written), c.written)
	c.input = rest + c.cached + c.written
}
