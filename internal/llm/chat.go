package llm

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/packages/param"
	"github.com/openai/openai-go/v3/shared"
	"google.golang.org/protobuf/proto"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	openRouterURL   = "https://openrouter.ai/api/v1"
	maxChatID       = 40
	mistralID       = 9
	maxCacheKey     = 64
	unsignedCall    = `{"google":{"thought_signature":"skip_thought_signature_validator"}}`
	betweenRoles    = "I have the results."
	imagesOfResults = "The images in the results above:"
)

func encodeChat(e *encoder) ([]byte, error) {
	params := openai.ChatCompletionNewParams{Model: e.model.GetName(), ReasoningEffort: shared.ReasoningEffort(e.effort())}
	for _, tool := range e.Tools {
		function := shared.FunctionDefinitionParam{Name: tool.GetName(), Description: openai.String(tool.GetDescription())}
		// As a map, the schema would lose the order of its properties, which models follow.
		function.SetExtraFields(map[string]any{"parameters": schemaOf(tool)})
		params.Tools = append(params.Tools, openai.ChatCompletionFunctionTool(function))
	}
	if !e.noStreamOptions {
		params.StreamOptions.IncludeUsage = openai.Bool(true)
	}
	if limit := int64(e.outputCap(e.model, e.Request)); limit > 0 && e.completionTokens {
		params.MaxCompletionTokens = openai.Int(limit)
	} else if limit > 0 {
		params.MaxTokens = openai.Int(limit)
	}
	if e.CacheKey != "" && sameEndpoint(baseOf(e.model), openAIURL) {
		params.PromptCacheKey = openai.String(fitID(e.CacheKey, maxCacheKey))
	}
	if strings.Contains(e.model.GetName(), "claude") && sameEndpoint(baseOf(e.model), openRouterURL) {
		// Claude caches nothing unless it is asked to.
		params.SetExtraFields(map[string]any{"cache_control": json.RawMessage(`{"type":"ephemeral"}`)})
	}
	params.Temperature, params.TopP = e.sampling(e.Temperature), e.sampling(e.TopP)

	var items [][]byte
	if e.System != "" {
		items = append(items, e.marshal(openai.SystemMessage(e.System)))
	}
	for _, message := range e.chatOrder() {
		items = append(items, e.items(form{message: message, stale: message.GetNumber() < e.refusedBelow()}, e.chatMessage)...)
	}
	return e.streamed(params, "messages", items)
}

func (e *encoder) sampling(value *float64) param.Opt[float64] {
	if value == nil || e.noSampling {
		return param.Opt[float64]{}
	}
	return openai.Float(*value)
}

// chatOrder is the request's messages, with what this API and this server need between them.
func (e *encoder) chatOrder() []*transcriptv1.Message {
	ordered := make([]*transcriptv1.Message, 0, len(e.Messages))
	add := func(message *transcriptv1.Message) {
		if e.alternate && len(ordered) > 0 && message.GetRole() == transcriptv1.Role_ROLE_USER {
			switch last := ordered[len(ordered)-1]; last.GetRole() {
			case transcriptv1.Role_ROLE_TOOL:
				ordered = append(ordered, &transcriptv1.Message{Role: transcriptv1.Role_ROLE_ASSISTANT, Text: betweenRoles})
			case transcriptv1.Role_ROLE_USER:
				ordered[len(ordered)-1] = joined(last, message)
				return
			}
		}
		// A deletion can leave two replies in a row, which Gemini and others refuse.
		if len(ordered) > 0 && message.GetRole() == transcriptv1.Role_ROLE_ASSISTANT {
			if last := ordered[len(ordered)-1]; last.GetRole() == transcriptv1.Role_ROLE_ASSISTANT {
				ordered[len(ordered)-1] = joined(last, message)
				return
			}
		}
		ordered = append(ordered, message)
	}
	// A result can hold only text, so its images follow the step's results as a user's.
	var images []*transcriptv1.Image
	for i, message := range e.Messages {
		if message.GetRole() == transcriptv1.Role_ROLE_ASSISTANT && strings.TrimSpace(message.GetText()) == "" && len(message.GetToolCalls()) == 0 {
			continue
		}
		add(message)
		if message.GetRole() != transcriptv1.Role_ROLE_TOOL || e.noImages {
			continue
		}
		images = append(images, message.GetImages()...)
		if len(images) > 0 && (i+1 == len(e.Messages) || e.Messages[i+1].GetRole() != transcriptv1.Role_ROLE_TOOL) {
			add(&transcriptv1.Message{Role: transcriptv1.Role_ROLE_USER, Text: imagesOfResults, Images: images})
			images = nil
		}
	}
	return ordered
}

func joined(first, second *transcriptv1.Message) *transcriptv1.Message {
	both := proto.CloneOf(second)
	both.Text, both.Images = first.GetText()+"\n\n"+second.GetText(), slices.Concat(first.GetImages(), second.GetImages())
	return both
}

func (e *encoder) chatMessage(f form) []json.Marshaler {
	text, images := e.content(f.message)
	switch {
	case f.message.GetRole() == transcriptv1.Role_ROLE_ASSISTANT:
		return []json.Marshaler{e.chatReply(f.message, f.stale)}
	case f.message.GetRole() == transcriptv1.Role_ROLE_TOOL:
		return []json.Marshaler{openai.ToolMessage(text, e.chatID(f.message.GetToolCallId()))}
	case len(images) == 0:
		return []json.Marshaler{openai.UserMessage(text)}
	}
	var parts []openai.ChatCompletionContentPartUnionParam
	if text != "" {
		parts = append(parts, openai.TextContentPart(text))
	}
	for _, image := range images {
		parts = append(parts, openai.ImageContentPart(openai.ChatCompletionContentPartImageImageURLParam{URL: dataURL(image)}))
	}
	return []json.Marshaler{openai.UserMessage(parts)}
}

func (e *encoder) chatReply(message *transcriptv1.Message, stale bool) openai.ChatCompletionAssistantMessageParam {
	var reply openai.ChatCompletionAssistantMessageParam
	extras := map[string]any{}
	if e.fillReasoning {
		extras["reasoning_content"] = ""
	}
	own := e.isOwn(message)
	for _, part := range partsOf(message, own && !e.noEcho && !stale) {
		switch {
		case part.thought != nil && len(part.thought.Details) > 0:
			extras["reasoning_details"] = part.thought.Details
		case part.thought != nil && part.thought.Field != "":
			extras[part.thought.Field] = part.text
		case part.call != nil:
			reply.ToolCalls = append(reply.ToolCalls, e.chatCall(part.call, own))
		case part.thought == nil:
			reply.Content.OfString = openai.String(part.text)
		}
	}
	if len(extras) > 0 {
		reply.SetExtraFields(extras)
	}
	return reply
}

func (e *encoder) chatCall(call *transcriptv1.ToolCall, own bool) openai.ChatCompletionMessageToolCallUnionParam {
	function := openai.ChatCompletionMessageFunctionToolCallParam{
		ID:       e.chatID(call.GetId()),
		Function: openai.ChatCompletionMessageFunctionToolCallFunctionParam{Name: call.GetName(), Arguments: argumentsOf(call)},
	}
	if own && isObject(call.GetProviderData()) {
		function.SetExtraFields(map[string]any{"extra_content": json.RawMessage(call.GetProviderData())})
	} else if e.fillSignatures {
		function.SetExtraFields(map[string]any{"extra_content": json.RawMessage(unsignedCall)})
	}
	return openai.ChatCompletionMessageToolCallUnionParam{OfFunction: &function}
}

func (e *encoder) chatID(id string) string {
	if e.alternate && (len(id) != mistralID || strings.ContainsFunc(id, func(r rune) bool { return !isAlphanumeric(r) })) {
		return hashID(id, mistralID)
	}
	return fitID(id, maxChatID)
}
