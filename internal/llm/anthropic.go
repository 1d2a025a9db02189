package llm

import (
	"encoding/base64"
	"encoding/json"
	"strings"

	"github.com/anthropics/anthropic-sdk-go/v2"
	"github.com/anthropics/anthropic-sdk-go/v2/packages/param"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	// The API demands a cap, and every model accepts this one.
	safeAnthropicOutput = 4096
	minThinkingBudget   = 1024
	maxAnthropicID      = 64
)

func encodeAnthropic(e *encoder) ([]byte, error) {
	params := anthropic.MessageNewParams{Model: e.model.GetName(), MaxTokens: int64(e.outputCap)}
	if e.outputCap == 0 {
		params.MaxTokens = int64(lowest(e.MaxOutput, OutputCap(e.model), safeAnthropicOutput))
	}
	if !isBlank(e.System) {
		params.System = []anthropic.TextBlockParam{{Text: e.System, CacheControl: cacheControl(e.cacheLife())}}
	}
	for _, tool := range e.offered.list {
		params.Tools = append(params.Tools, anthropic.ToolUnionParam{OfTool: &anthropic.ToolParam{
			Name: tool.name, Description: anthropic.String(tool.description()),
			InputSchema: param.Override[anthropic.ToolInputSchemaParam](json.RawMessage(tool.schema)),
		}})
	}
	e.setThinking(&params)

	var turns, blocks [][]byte
	user := e.marshal(anthropic.NewUserMessage())
	assistant := e.marshal(anthropic.NewAssistantMessage())
	replying := false
	endTurn := func() {
		if len(blocks) > 0 && replying {
			turns = append(turns, e.withList(assistant, "content", blocks))
		} else if len(blocks) > 0 {
			turns = append(turns, e.withList(user, "content", blocks))
		}
		blocks = blocks[:0]
	}
	messages := e.history()
	marks := e.cacheMarks(messages)
	for i, message := range messages {
		items := e.items(form{message: message, cache: marks[i]}, e.anthropicBlocks)
		isReply := message.GetRole() == transcriptv1.Role_ROLE_ASSISTANT
		if isReply && len(turns)+len(blocks) == 0 {
			// A conversation may not begin with a reply.
			blocks = append(blocks, e.items(form{message: fillerPrompt}, e.anthropicBlocks)...)
		}
		// Anthropic joins such turns again. In one turn, llama.cpp would move the words ahead of the results.
		followsResults := !e.alternate && i > 0 && message.GetRole() == transcriptv1.Role_ROLE_USER && messages[i-1].GetRole() == transcriptv1.Role_ROLE_TOOL
		if len(items) > 0 && (isReply != replying || followsResults) {
			endTurn()
			replying = isReply
		}
		blocks = append(blocks, items...)
	}
	endTurn()
	return e.streamed(params, "messages", turns)
}

func cacheControl(life cacheLife) (control anthropic.CacheControlEphemeralParam) {
	if life != notCached {
		control = anthropic.NewCacheControlEphemeralParam()
	}
	if life == cacheForHour {
		control.TTL = anthropic.CacheControlEphemeralTTLTTL1h
	}
	return control
}

// setThinking gives a step and its summary the same settings, since a change loses the cache.
func (e *encoder) setThinking(params *anthropic.MessageNewParams) {
	effort, name := e.effort(), e.model.GetName()
	switch {
	case effort == "none":
		params.Thinking.OfDisabled = new(anthropic.NewThinkingConfigDisabledParam())
	case claudeBefore(name, 4, 6):
		if budget := e.thinkingBudget(effort, int32(params.MaxTokens)); budget > 0 && !e.LowestEffort {
			params.Thinking.OfEnabled = &anthropic.ThinkingConfigEnabledParam{BudgetTokens: int64(budget)}
		}
	case effort != "" || isClaude(name) && !e.noReasoning:
		params.Thinking.OfAdaptive = &anthropic.ThinkingConfigAdaptiveParam{Display: anthropic.ThinkingConfigAdaptiveDisplaySummarized}
		params.OutputConfig.Effort = anthropic.OutputConfigEffort(strings.Replace(effort, "minimal", "low", 1))
	}
}

// thinkingBudget is what older models take in place of an effort; 0 for no thinking. It must stay below the
// cap, which shrinks as the window fills. So it is a share of the window that still fits at the usual threshold.
func (e *encoder) thinkingBudget(effort string, limit int32) int32 {
	wanted := map[string]int32{"minimal": 1024, "low": 2048, "medium": 8192, "high": 16384, "xhigh": 24576, "max": 24576}[effort]
	budget := max(lowest(wanted, OutputCap(e.model)*4/5, e.model.GetContextWindow()/10), minThinkingBudget)
	switch {
	case wanted == 0 || limit <= minThinkingBudget:
		return 0
	case limit <= budget:
		return minThinkingBudget
	}
	return budget
}

func (e *encoder) anthropicBlocks(f form) []json.Marshaler {
	var blocks []anthropic.ContentBlockParamUnion
	switch text := textOf(f.message); f.message.GetRole() {
	case transcriptv1.Role_ROLE_ASSISTANT:
		blocks = e.anthropicReply(f.message)
	case transcriptv1.Role_ROLE_TOOL:
		// A result that is marked as an error may hold only text.
		failed := f.message.GetToolStatus() == transcriptv1.ToolStatus_TOOL_STATUS_ERROR && len(f.message.GetImages()) == 0
		result := anthropic.NewToolResultBlock(anthropicID(f.message.GetToolCallId()), text, failed)
		for _, image := range f.message.GetImages() {
			result.OfToolResult.Content = append(result.OfToolResult.Content,
				anthropic.ToolResultBlockParamContentUnion{OfImage: imageBlock(image).OfImage})
		}
		blocks = append(blocks, result)
	default:
		if !isBlank(text) {
			blocks = append(blocks, anthropic.NewTextBlock(text))
		}
		for _, image := range f.message.GetImages() {
			blocks = append(blocks, imageBlock(image))
		}
	}
	if len(blocks) > 0 {
		if control := blocks[len(blocks)-1].GetCacheControl(); control != nil {
			*control = cacheControl(f.cache)
		}
	}
	items := make([]json.Marshaler, len(blocks))
	for i, block := range blocks {
		items[i] = block
	}
	return items
}

func (e *encoder) anthropicReply(message *transcriptv1.Message) (blocks []anthropic.ContentBlockParamUnion) {
	for _, part := range partsOf(message, e.isOwn(message)) {
		switch {
		case part.call != nil:
			blocks = append(blocks, anthropic.NewToolUseBlock(anthropicID(part.call.GetId()), json.RawMessage(argumentsOf(part.call)), part.call.GetName()))
		case part.thought == nil:
			blocks = append(blocks, anthropic.NewTextBlock(part.text))
		case part.thought.Encrypted != "":
			blocks = append(blocks, anthropic.NewRedactedThinkingBlock(part.thought.Encrypted))
		case part.thought.Signature != "":
			blocks = append(blocks, anthropic.NewThinkingBlock(part.thought.Signature, part.text))
		}
	}
	for len(blocks) > 0 && blocks[len(blocks)-1].OfText == nil && blocks[len(blocks)-1].OfToolUse == nil {
		// A reply may not end with thinking, as one does whose call was cut off.
		blocks = blocks[:len(blocks)-1]
	}
	return blocks
}

func imageBlock(image *transcriptv1.Image) anthropic.ContentBlockParamUnion {
	return anthropic.NewImageBlockBase64(image.GetMediaType(), base64.StdEncoding.EncodeToString(image.GetData()))
}

func anthropicID(id string) string {
	if strings.ContainsFunc(id, func(r rune) bool { return !isAlphanumeric(r) && r != '_' && r != '-' }) {
		return hashID(id, maxChatID)
	}
	return fitID(id, maxAnthropicID)
}
