package llm

import (
	"bytes"
	"cmp"
	"encoding/json"
	"strings"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"
)

// chatChunk has the fields that compatible servers add to the SDK's, and is lenient where they differ.
type chatChunk struct {
	Choices []struct {
		Delta        chatDelta `json:"delta"`
		FinishReason string    `json:"finish_reason"`
		// NativeReason is the provider's own, which OpenRouter passes on.
		NativeReason string `json:"native_finish_reason"`
	} `json:"choices"`
	Usage *chatUsage `json:"usage"`
}

type chatDelta struct {
	// Content is a string, or a list of parts from Mistral's reasoning models.
	Content          json.RawMessage   `json:"content"`
	Refusal          string            `json:"refusal"`
	ReasoningContent string            `json:"reasoning_content"`
	Reasoning        string            `json:"reasoning"`
	ReasoningDetails []json.RawMessage `json:"reasoning_details"`
	ToolCalls        []chatCallDelta   `json:"tool_calls"`
}

type chatCallDelta struct {
	Index    int    `json:"index"`
	ID       string `json:"id"`
	Function struct {
		Name string `json:"name"`
		// Arguments are a piece of a string, or from some servers a whole object.
		Arguments json.RawMessage `json:"arguments"`
	} `json:"function"`
	ExtraContent json.RawMessage `json:"extra_content"`
}

type chatUsage struct {
	Prompt        int32 `json:"prompt_tokens"`
	Completion    int32 `json:"completion_tokens"`
	Total         int32 `json:"total_tokens"`
	PromptDetails struct {
		Cached     int32 `json:"cached_tokens"`
		CacheWrite int32 `json:"cache_write_tokens"`
	} `json:"prompt_tokens_details"`
	CompletionDetails struct {
		Reasoning int32 `json:"reasoning_tokens"`
	} `json:"completion_tokens_details"`
	DeepSeekCached int32 `json:"prompt_cache_hit_tokens"`
	KimiCached     int32 `json:"cached_tokens"`
	// Gateways to Claude pass these on.
	ClaudeCached  int32 `json:"cache_read_input_tokens"`
	ClaudeWritten int32 `json:"cache_creation_input_tokens"`
	reportedCost
}

func isSet(value json.RawMessage) bool { return len(value) > 0 && string(value) != "null" }

func readChat(d *draft, data []byte) (bool, error) {
	var chunk chatChunk
	if err := json.Unmarshal(data, &chunk); err != nil {
		return false, err
	}
	if usage := chunk.Usage; usage != nil && usage.Prompt+usage.Completion > 0 {
		// xAI counts reasoning in the total alone.
		d.counts.input, d.counts.output = usage.Prompt, max(usage.Completion, usage.Total-usage.Prompt)
		d.counts.cached = cmp.Or(usage.PromptDetails.Cached, usage.DeepSeekCached, usage.KimiCached, usage.ClaudeCached)
		d.counts.written, d.counts.reasoning = cmp.Or(usage.PromptDetails.CacheWrite, usage.ClaudeWritten), usage.CompletionDetails.Reasoning
		d.counts.cost = usage.dollars()
	}
	if len(chunk.Choices) == 0 {
		return false, nil
	}
	choice := chunk.Choices[0]
	readChatDelta(d, choice.Delta)
	if choice.FinishReason == "" {
		return false, nil
	}
	reasons := strings.TrimSpace(choice.FinishReason + " " + choice.NativeReason)
	fault := &refusal{words: "the reply ended with " + reasons, text: strings.ToLower(reasons)}
	if fault.isMalformedCall() {
		return false, fault
	}
	switch choice.FinishReason {
	case "stop", "tool_calls", "function_call", "eos", "end_turn":
		d.end(FinishDone, "")
	case "length", "model_length", "max_tokens", "model_context_window_exceeded":
		d.end(FinishLength, "")
	case "error", "network_error", "insufficient_system_resource":
		return false, fault
	default:
		d.end(FinishOther, choice.FinishReason)
	}
	return false, nil
}

func readChatDelta(d *draft, delta chatDelta) {
	if delta.ReasoningContent != "" {
		d.currentThought().Field = "reasoning_content"
	} else if delta.Reasoning != "" {
		d.currentThought().Field = "reasoning"
	}
	d.addReasoning(cmp.Or(delta.ReasoningContent, delta.Reasoning))
	for _, detail := range delta.ReasoningDetails {
		d.currentThought().addDetail(detail)
	}
	if content := gjson.ParseBytes(delta.Content); content.IsArray() {
		for _, part := range content.Array() {
			d.addReasoning(part.Get("thinking.0.text").Str)
			d.addText(part.Get("text").Str)
		}
	} else {
		d.addText(valid(content.Str))
	}
	if delta.Refusal != "" {
		d.addText(delta.Refusal)
		d.finish, d.reason = FinishOther, "refusal"
	}
	for _, piece := range delta.ToolCalls {
		call := chatCallFor(d, piece)
		call.id, call.name = cmp.Or(call.id, piece.ID), cmp.Or(call.name, piece.Function.Name)
		d.addArguments(call, gjson.ParseBytes(piece.Function.Arguments).String())
		if isSet(piece.ExtraContent) {
			call.providerData = string(piece.ExtraContent)
		}
	}
}

// chatCallFor finds the call that a piece belongs to. The index alone does not tell: some
// servers leave it out or always send 0, and some send no ID, or the same one for every call.
func chatCallFor(d *draft, piece chatCallDelta) *draftCall {
	call := d.callAt(piece.Index)
	switch {
	case call == nil:
	case piece.ID != "" && call.id != "" && piece.ID != call.id:
		for _, earlier := range d.calls {
			if earlier.id == piece.ID && piece.Function.Name == "" {
				return earlier
			}
		}
		if piece.Function.Name == "" {
			return call
		}
	case piece.Function.Name == "" || call.name == "":
		return call
	case piece.Function.Name == call.name && (!opensObject(piece.Function.Arguments) || !isObject(call.arguments.String())):
		return call
	}
	return d.startCall(piece.Index, piece.ID, piece.Function.Name)
}

func opensObject(arguments json.RawMessage) bool {
	return bytes.HasPrefix(bytes.TrimPrefix(arguments, []byte(`"`)), []byte("{"))
}

// draftDetail is a block of OpenRouter's reasoning: its first piece, and the text of all.
type draftDetail struct {
	first                  json.RawMessage
	kind, index, signature string
	text                   strings.Builder
}

// textField is empty for a kind of block that does not come in pieces.
func (d *draftDetail) textField() string {
	return map[string]string{"reasoning.text": "text", "reasoning.summary": "summary"}[d.kind]
}

// addDetail joins the pieces of a block, because its signature covers the whole text.
func (t *draftThought) addDetail(piece json.RawMessage) {
	next := gjson.ParseBytes(piece)
	detail := &draftDetail{first: piece, kind: next.Get("type").Str, index: next.Get("index").Raw}
	field := detail.textField()
	if n := len(t.details); n > 0 && field != "" && t.details[n-1].kind == detail.kind && t.details[n-1].index == detail.index && t.details[n-1].signature == "" {
		detail = t.details[n-1]
	} else {
		t.details = append(t.details, detail)
	}
	detail.signature = next.Get("signature").Str
	detail.text.WriteString(next.Get(field).Str)
}

func (d *draftDetail) joined() (whole []byte, err error) {
	whole = d.first
	if d.text.Len() > 0 {
		whole, err = sjson.SetBytes(whole, d.textField(), d.text.String())
	}
	if d.signature != "" && err == nil {
		whole, err = sjson.SetBytes(whole, "signature", d.signature)
	}
	return whole, err
}
