package llm

import (
	"encoding/json"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/responses"
	"github.com/openai/openai-go/v3/shared"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	maxResponsesID     = 64
	minResponsesOutput = 16
	// rawReasoning marks reasoning that came as it was written, as open models give it.
	rawReasoning = "content"
)

// encodeResponses sends the whole conversation and has none of it stored, so that the log stays the only state.
func encodeResponses(e *encoder) ([]byte, error) {
	params := responses.ResponseNewParams{Model: e.model.GetName(), Store: openai.Bool(false)}
	if e.System != "" {
		params.Instructions = openai.String(e.System)
	}
	for _, tool := range e.offered.list {
		// A strict schema may have no optional arguments.
		function := responses.FunctionToolParam{Name: tool.name, Description: openai.String(tool.description()), Strict: openai.Bool(false)}
		function.SetExtraFields(map[string]any{"parameters": json.RawMessage(tool.schema)})
		params.Tools = append(params.Tools, responses.ToolUnionParam{OfFunction: &function})
	}
	params.Reasoning.Effort = shared.ReasoningEffort(e.effort())
	if !e.noReasoning {
		params.Include = []responses.ResponseIncludable{responses.ResponseIncludableReasoningEncryptedContent}
		if !e.noSummary {
			params.Reasoning.Summary = shared.ReasoningSummaryAuto
		}
	}
	if e.outputCap > 0 {
		params.MaxOutputTokens = openai.Int(int64(max(e.outputCap, minResponsesOutput)))
	}
	if e.CacheKey != "" {
		params.PromptCacheKey = openai.String(fitID(e.CacheKey, maxCacheKey))
	}
	params.Temperature, params.TopP = e.sampling(e.Temperature), e.sampling(e.TopP)

	items := make([][]byte, 0, 2*len(e.Messages))
	for _, message := range e.history() {
		items = append(items, e.items(form{message: message}, e.responsesItems)...)
	}
	return e.streamed(params, "input", items)
}

func (e *encoder) responsesItems(f form) []json.Marshaler {
	if f.message.GetRole() == transcriptv1.Role_ROLE_ASSISTANT {
		return e.responsesReply(f)
	}
	text, images := textOf(f.message), f.message.GetImages()
	if f.message.GetRole() == transcriptv1.Role_ROLE_TOOL {
		result := responses.ResponseInputItemFunctionCallOutputParam{CallID: openai.String(fitID(f.message.GetToolCallId(), maxResponsesID))}
		if len(images) == 0 {
			result.Output.OfString = openai.String(text)
			return []json.Marshaler{result}
		}
		parts := responses.ResponseFunctionCallOutputItemListParam{{OfInputText: &responses.ResponseInputTextContentParam{Text: text}}}
		for _, image := range images {
			parts = append(parts, responses.ResponseFunctionCallOutputItemUnionParam{
				OfInputImage: &responses.ResponseInputImageContentParam{ImageURL: openai.String(dataURL(image))},
			})
		}
		result.Output.OfResponseFunctionCallOutputItemArray = parts
		return []json.Marshaler{result}
	}
	user := responses.EasyInputMessageParam{Role: responses.EasyInputMessageRoleUser, Type: responses.EasyInputMessageTypeMessage}
	if len(images) == 0 {
		user.Content.OfString = openai.String(text)
		return []json.Marshaler{user}
	}
	parts := responses.ResponseInputMessageContentListParam{{OfInputText: &responses.ResponseInputTextParam{Text: text}}}
	for _, image := range images {
		parts = append(parts, responses.ResponseInputContentUnionParam{
			OfInputImage: &responses.ResponseInputImageParam{Detail: responses.ResponseInputImageDetailAuto, ImageURL: openai.String(dataURL(image))},
		})
	}
	user.Content.OfInputItemContentList = parts
	return []json.Marshaler{user}
}

func (e *encoder) responsesReply(f form) (items []json.Marshaler) {
	own := e.isOwn(f.message)
	parts := partsOf(f.message, own)
	for len(parts) > 0 && parts[len(parts)-1].thought != nil {
		// Reasoning is refused without the item that it led to, such as a call that was cut off.
		parts = parts[:len(parts)-1]
	}
	for _, part := range parts {
		switch {
		case part.call != nil:
			items = append(items, responses.ResponseFunctionToolCallParam{
				CallID: fitID(part.call.GetId(), maxResponsesID), Name: part.call.GetName(), Arguments: argumentsOf(part.call),
			})
		case part.thought == nil:
			text := responses.EasyInputMessageParam{Role: responses.EasyInputMessageRoleAssistant, Type: responses.EasyInputMessageTypeMessage}
			text.Content.OfString = openai.String(part.text)
			if own {
				text.Phase = responses.EasyInputMessagePhase(f.message.GetProviderData())
			}
			items = append(items, text)
		case part.thought.Encrypted != "" || part.thought.Field == rawReasoning:
			items = append(items, reasoningItem(part))
		}
	}
	return items
}

func reasoningItem(part part) responses.ResponseReasoningItemParam {
	item := responses.ResponseReasoningItemParam{ID: part.thought.ID, Summary: []responses.ResponseReasoningItemSummaryParam{}}
	if part.thought.Encrypted != "" {
		item.EncryptedContent = openai.String(part.thought.Encrypted)
	}
	if part.thought.Field == rawReasoning {
		item.Content = []responses.ResponseReasoningItemContentParam{{Text: part.text}}
	} else if part.text != "" {
		item.Summary = []responses.ResponseReasoningItemSummaryParam{{Text: part.text}}
	}
	return item
}
