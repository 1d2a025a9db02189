package llm

import (
	"cmp"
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
	for _, tool := range e.Tools {
		// A strict schema may have no optional arguments.
		function := responses.FunctionToolParam{Name: tool.GetName(), Description: openai.String(tool.GetDescription()), Strict: openai.Bool(false)}
		function.SetExtraFields(map[string]any{"parameters": schemaOf(tool)})
		params.Tools = append(params.Tools, responses.ToolUnionParam{OfFunction: &function})
	}
	params.Reasoning.Effort = shared.ReasoningEffort(e.effort())
	if !e.noReasoning {
		params.Include = []responses.ResponseIncludable{responses.ResponseIncludableReasoningEncryptedContent}
		if !e.noSummary {
			params.Reasoning.Summary = shared.ReasoningSummaryAuto
		}
	}
	if limit := e.outputCap(e.model, e.Request); limit > 0 {
		params.MaxOutputTokens = openai.Int(int64(max(limit, minResponsesOutput)))
	}
	if e.CacheKey != "" {
		params.PromptCacheKey = openai.String(fitID(e.CacheKey, maxCacheKey))
	}
	params.Temperature, params.TopP = e.sampling(e.Temperature), e.sampling(e.TopP)

	items := make([][]byte, 0, 2*len(e.Messages))
	for _, message := range e.Messages {
		items = append(items, e.items(form{message: message, stale: message.GetNumber() < e.refusedBelow()}, e.responsesItems)...)
	}
	return e.streamed(params, "input", items)
}

func (e *encoder) responsesItems(f form) []json.Marshaler {
	if f.message.GetRole() == transcriptv1.Role_ROLE_ASSISTANT {
		return e.responsesReply(f)
	}
	text, images := e.content(f.message)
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
	parts := partsOf(f.message, own && !f.stale)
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

// responsesEvent is the little that is read of the SDK's union of all events,
// whose decoder is slow to build and to run.
type responsesEvent struct {
	Type         string        `json:"type"`
	OutputIndex  int           `json:"output_index"`
	SummaryIndex int           `json:"summary_index"`
	Delta        string        `json:"delta"`
	Item         responsesItem `json:"item"`
	Response     struct {
		Error             json.RawMessage `json:"error"`
		IncompleteDetails struct {
			Reason string `json:"reason"`
		} `json:"incomplete_details"`
		Usage struct {
			Input        int32 `json:"input_tokens"`
			Output       int32 `json:"output_tokens"`
			InputDetails struct {
				Cached     int32 `json:"cached_tokens"`
				CacheWrite int32 `json:"cache_write_tokens"`
			} `json:"input_tokens_details"`
			OutputDetails struct {
				Reasoning int32 `json:"reasoning_tokens"`
			} `json:"output_tokens_details"`
		} `json:"usage"`
	} `json:"response"`
}

type responsesItem struct {
	Type      string `json:"type"`
	ID        string `json:"id"`
	CallID    string `json:"call_id"`
	Name      string `json:"name"`
	Arguments string `json:"arguments"`
	Encrypted string `json:"encrypted_content"`
	Phase     string `json:"phase"`
	Content   []struct {
		Text string `json:"text"`
	} `json:"content"`
}

func readResponses(d *draft, data []byte) (bool, error) {
	var event responsesEvent
	if err := json.Unmarshal(data, &event); err != nil {
		return false, err
	}
	switch event.Type {
	case "response.output_text.delta":
		d.addText(event.Delta)
	case "response.refusal.delta":
		d.addText(event.Delta)
		d.finish, d.reason = FinishOther, "refusal"
	case "response.reasoning_summary_part.added":
		if event.SummaryIndex > 0 {
			d.addReasoning("\n\n")
		}
	case "response.reasoning_summary_text.delta":
		d.addReasoning(event.Delta)
	case "response.reasoning_text.delta":
		d.currentThought().Field = rawReasoning
		d.addReasoning(event.Delta)
	case "response.function_call_arguments.delta":
		d.addArguments(d.callAt(event.OutputIndex), event.Delta)
	case "response.output_item.added":
		startResponsesItem(d, event.OutputIndex, event.Item)
	case "response.output_item.done":
		finishResponsesItem(d, event.OutputIndex, event.Item)
	case "response.failed":
		if !isSet(event.Response.Error) {
			return false, &refusal{words: "the response failed, and no reason was given"}
		}
		return false, newRefusal(0, nil, event.Response.Error)
	case "response.completed", "response.incomplete":
		usage := event.Response.Usage
		d.counts.input, d.counts.cached, d.counts.written = usage.Input, usage.InputDetails.Cached, usage.InputDetails.CacheWrite
		d.counts.output, d.counts.reasoning = usage.Output, usage.OutputDetails.Reasoning
		switch reason := event.Response.IncompleteDetails.Reason; {
		case reason == "max_output_tokens":
			d.end(FinishLength, "")
		case event.Type == "response.incomplete":
			d.end(FinishOther, cmp.Or(reason, "incomplete"))
		default:
			d.end(FinishDone, "")
		}
		return true, nil
	}
	return false, nil
}

func startResponsesItem(d *draft, index int, item responsesItem) {
	switch item.Type {
	case "reasoning":
		d.startThought()
	case "function_call":
		d.startCall(index, item.CallID, item.Name)
	case "message":
		if d.text.Len() > 0 {
			d.addText("\n\n")
		}
	}
}

// finishResponsesItem prefers the finished item to its pieces, which some servers do not send.
func finishResponsesItem(d *draft, index int, item responsesItem) {
	switch item.Type {
	case "reasoning":
		d.currentThought().ID, d.currentThought().Encrypted = item.ID, item.Encrypted
	case "function_call":
		call := d.callAt(index)
		// llama.cpp numbers no items, so there the ID tells the calls apart.
		for _, started := range d.calls {
			if started.index == index && started.id == item.CallID {
				call = started
			}
		}
		if call == nil {
			call = d.startCall(index, item.CallID, item.Name)
		}
		call.id, call.name = cmp.Or(item.CallID, call.id), cmp.Or(item.Name, call.name)
		if item.Arguments != "" {
			call.arguments.Reset()
			call.arguments.WriteString(item.Arguments)
		}
	case "message":
		d.phase = item.Phase
		if d.text.Len() == 0 {
			for _, part := range item.Content {
				d.addText(part.Text)
			}
		}
	}
}
