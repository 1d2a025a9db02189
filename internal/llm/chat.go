package llm

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/openai/openai-go/v3"
	"github.com/openai/openai-go/v3/packages/param"
	"github.com/openai/openai-go/v3/shared"
	"google.golang.org/protobuf/proto"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	maxChatID    = 40
	mistralID    = 9
	maxCacheKey  = 64
	unsignedCall = `{"google":{"thought_signature":"skip_thought_signature_validator"}}`
)

func encodeChat(e *encoder) ([]byte, error) {
	params := openai.ChatCompletionNewParams{Model: e.model.GetName(), ReasoningEffort: shared.ReasoningEffort(e.effort())}
	for _, tool := range e.offered.list {
		function := shared.FunctionDefinitionParam{Name: tool.name, Description: openai.String(tool.description())}
		// As a map, the schema would lose the order of its properties, which models follow.
		function.SetExtraFields(map[string]any{"parameters": json.RawMessage(tool.schema)})
		params.Tools = append(params.Tools, openai.ChatCompletionFunctionTool(function))
	}
	if !e.noStreamOptions {
		params.StreamOptions.IncludeUsage = openai.Bool(true)
	}
	if limit := int64(e.outputCap); limit > 0 && e.completionTokens {
		params.MaxCompletionTokens = openai.Int(limit)
	} else if limit > 0 {
		params.MaxTokens = openai.Int(limit)
	}
	if e.CacheKey != "" && sameEndpoint(baseOf(e.model), openAIURL) {
		params.PromptCacheKey = openai.String(fitID(e.CacheKey, maxCacheKey))
	}
	params.Temperature, params.TopP = e.sampling(e.Temperature), e.sampling(e.TopP)

	var items [][]byte
	if life := e.cacheLife(); e.System != "" && life != notCached {
		items = append(items, e.marshal(openai.SystemMessage([]openai.ChatCompletionContentPartTextParam{textPart(e.System, life)})))
	} else if e.System != "" {
		items = append(items, e.marshal(openai.SystemMessage(e.System)))
	}
	messages := e.chatOrder(e.history())
	marks := e.cacheMarks(messages)
	for i, message := range messages {
		items = append(items, e.items(form{message: message, cache: marks[i]}, e.chatMessage)...)
	}
	return e.streamed(params, "messages", items)
}

// cacheField is Anthropic's cache mark, which gateways take on a part of a message.
func cacheField(life cacheLife) map[string]any {
	if life == notCached {
		return nil
	}
	return map[string]any{"cache_control": cacheControl(life)}
}

func textPart(text string, life cacheLife) openai.ChatCompletionContentPartTextParam {
	part := openai.ChatCompletionContentPartTextParam{Text: text}
	part.SetExtraFields(cacheField(life))
	return part
}

func (e *encoder) sampling(value *float64) param.Opt[float64] {
	if value == nil || e.noSampling {
		return param.Opt[float64]{}
	}
	return openai.Float(*value)
}

// chatOrder puts between messages what this API and this server need.
func (e *encoder) chatOrder(messages []*transcriptv1.Message) []*transcriptv1.Message {
	ordered := make([]*transcriptv1.Message, 0, len(messages))
	add := func(message *transcriptv1.Message) {
		if e.alternate && len(ordered) > 0 && message.GetRole() == transcriptv1.Role_ROLE_USER {
			switch last := ordered[len(ordered)-1]; last.GetRole() {
			case transcriptv1.Role_ROLE_TOOL:
				ordered = append(ordered, fillerReply)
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
	var shown []*transcriptv1.Message
	for i, message := range messages {
		if message.GetRole() == transcriptv1.Role_ROLE_ASSISTANT && strings.TrimSpace(message.GetText()) == "" && len(message.GetToolCalls()) == 0 {
			continue
		}
		add(message)
		if message.GetRole() == transcriptv1.Role_ROLE_TOOL && len(message.GetImages()) > 0 {
			shown = append(shown, e.memos.variants.get(variant{message: message, imagesAlone: true}, imagesOfResult))
		}
		if i+1 == len(messages) || messages[i+1].GetRole() != transcriptv1.Role_ROLE_TOOL {
			for _, images := range shown {
				add(images)
			}
			shown = nil
		}
	}
	return ordered
}

func imagesOfResult(key variant) *transcriptv1.Message {
	var names []string
	for _, image := range key.message.GetImages() {
		names = append(names, strconv.Quote(image.GetName()))
	}
	text := fmt.Sprintf("What %s showed above (%s):", cmp.Or(key.message.GetToolName(), "the tool"), strings.Join(names, ", "))
	return &transcriptv1.Message{Role: transcriptv1.Role_ROLE_USER, Text: text, Images: key.message.GetImages()}
}

func joined(first, second *transcriptv1.Message) *transcriptv1.Message {
	both := proto.CloneOf(second)
	both.Text, both.Images = first.GetText()+"\n\n"+second.GetText(), slices.Concat(first.GetImages(), second.GetImages())
	return both
}

func (e *encoder) chatMessage(f form) []json.Marshaler {
	text, images, id := textOf(f.message), f.message.GetImages(), e.chatID(f.message.GetToolCallId())
	switch role := f.message.GetRole(); {
	case role == transcriptv1.Role_ROLE_ASSISTANT:
		return []json.Marshaler{e.chatReply(f.message)}
	case role == transcriptv1.Role_ROLE_TOOL && f.cache != notCached:
		return []json.Marshaler{openai.ToolMessage([]openai.ChatCompletionContentPartTextParam{textPart(text, f.cache)}, id)}
	case role == transcriptv1.Role_ROLE_TOOL:
		return []json.Marshaler{openai.ToolMessage(text, id)}
	case len(images) == 0 && (f.cache == notCached || text == ""):
		return []json.Marshaler{openai.UserMessage(text)}
	case len(images) == 0:
		return []json.Marshaler{openai.UserMessage([]openai.ChatCompletionContentPartUnionParam{{OfText: new(textPart(text, f.cache))}})}
	}
	var parts []openai.ChatCompletionContentPartUnionParam
	if text != "" {
		parts = append(parts, openai.TextContentPart(text))
	}
	for _, image := range images {
		parts = append(parts, openai.ImageContentPart(openai.ChatCompletionContentPartImageImageURLParam{URL: dataURL(image)}))
	}
	parts[len(parts)-1].OfImageURL.SetExtraFields(cacheField(f.cache))
	return []json.Marshaler{openai.UserMessage(parts)}
}

func (e *encoder) chatReply(message *transcriptv1.Message) openai.ChatCompletionAssistantMessageParam {
	var reply openai.ChatCompletionAssistantMessageParam
	extras := map[string]any{}
	if e.fillReasoning {
		extras["reasoning_content"] = ""
	}
	own := e.isOwn(message)
	for _, part := range partsOf(message, own && !e.noEcho) {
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
