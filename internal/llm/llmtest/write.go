package llmtest

import (
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"strings"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

type object = map[string]any

func encode(value object) string {
	data, err := json.Marshal(value)
	if err != nil {
		panic(err)
	}
	return string(data)
}

func writeJSON(w http.ResponseWriter, status int, body string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	fmt.Fprint(w, body)
}

func writeError(w http.ResponseWriter, status int, message string) {
	kind := "invalid_request_error"
	if status >= http.StatusInternalServerError {
		kind = "server_error"
	}
	writeJSON(w, status, encode(object{"type": "error", "error": object{"type": kind, "message": message}}))
}

func writeOverflow(w http.ResponseWriter, r Request, window int) {
	switch r.API {
	case transcriptv1.Api_API_ANTHROPIC:
		writeError(w, http.StatusBadRequest, fmt.Sprintf("prompt is too long: %d tokens > %d maximum", r.Tokens, window))
	case transcriptv1.Api_API_RESPONSES:
		// This API refuses inside a 200, and names no limit.
		fault := object{"code": "context_length_exceeded", "message": "Your input exceeds the context window of this model."}
		out := &stream{w: w}
		out.event("response.created", object{"response": object{"status": "in_progress"}})
		out.event("error", object{"error": fault})
		out.event("response.failed", object{"response": object{"status": "failed", "error": fault}})
	default:
		writeError(w, http.StatusBadRequest,
			fmt.Sprintf("This model's maximum context length is %d tokens. However, your messages resulted in %d tokens.", window, r.Tokens))
	}
}

// stream is a reply on its way out.
type stream struct {
	Reply
	w             http.ResponseWriter
	left, closing <-chan struct{}
	request       Request
	input, output int
	withUsage     bool
}

func (s *stream) await(event <-chan struct{}) {
	select {
	case <-event:
		return
	case <-s.left:
	case <-s.closing:
	}
	panic(http.ErrAbortHandler)
}

func (s *stream) send(name, data string) {
	s.w.Header().Set("Content-Type", "text/event-stream")
	if name != "" {
		fmt.Fprintf(s.w, "event: %s\n", name)
	}
	fmt.Fprintf(s.w, "data: %s\n\n", data)
}

func (s *stream) event(kind string, fields object) {
	fields["type"] = kind
	s.send(kind, encode(fields))
}

// fault plays Cut and Hang.
func (s *stream) fault() {
	if !s.Cut && !s.Hang {
		return
	}
	_ = http.NewResponseController(s.w).Flush() // It fails only if the client has left.
	if s.Hang {
		s.await(nil)
	}
	panic(http.ErrAbortHandler)
}

// halves splits a text, so that a client has to join pieces.
func halves(text string) []string {
	runes := []rune(text)
	if len(runes) < 2 {
		return strings.Split(text, "")
	}
	return []string{string(runes[:len(runes)/2]), string(runes[len(runes)/2:])}
}

func (s *stream) finish(done, calls, length string) string {
	switch {
	case s.Length:
		return length
	case len(s.Calls) > 0:
		return calls
	}
	return done
}

// sign gives the signature of Claude's thinking, and the mark of the calls that follow it.
func (s *stream) sign() (signature, mark string) {
	if s.Reasoning == "" {
		return "", ""
	}
	r := s.request
	return sign(r.Model, prefixes(r, "")[len(r.Messages)], s.Reasoning), thoughtMark(r.Model)
}

func writeChat(s *stream) {
	delta := func(delta object) { s.send("", encode(object{"choices": []object{{"index": 0, "delta": delta}}})) }
	delta(object{"role": "assistant", "content": nil})
	signature, mark := "", ""
	if s.request.cachesOnRequest() {
		signature, mark = s.sign()
	}
	if signature != "" {
		delta(object{"reasoning": s.Reasoning, "reasoning_details": []object{{"type": "reasoning.text", "text": s.Reasoning, "signature": signature}}})
	} else {
		for _, piece := range halves(s.Reasoning) {
			delta(object{"reasoning_content": piece})
		}
	}
	for _, piece := range halves(s.Text) {
		delta(object{"content": piece})
	}
	s.fault()
	for i, call := range s.Calls {
		delta(object{"tool_calls": []object{{"index": i, "id": call.ID + mark, "type": "function", "function": object{"name": call.Name}}}})
		for _, piece := range halves(call.Arguments) {
			delta(object{"tool_calls": []object{{"index": i, "function": object{"arguments": piece}}}})
		}
	}
	s.send("", encode(object{"choices": []object{{"index": 0, "delta": object{}, "finish_reason": s.finish("stop", "tool_calls", "length")}}}))
	if s.withUsage {
		s.send("", encode(object{"choices": []object{}, "usage": object{
			"prompt_tokens": s.input, "completion_tokens": s.output,
			"prompt_tokens_details": object{"cached_tokens": s.request.Cached, "cache_write_tokens": s.request.Written},
		}}))
	}
	s.send("", "[DONE]")
}

func writeResponses(s *stream) {
	s.event("response.created", object{"response": object{"status": "in_progress"}})
	index := 0
	item := func(added, done object, deltaKind, text string) {
		s.event("response.output_item.added", object{"output_index": index, "item": added})
		for _, piece := range halves(text) {
			s.event(deltaKind, object{"output_index": index, "delta": piece})
		}
		maps.Copy(done, added)
		s.event("response.output_item.done", object{"output_index": index, "item": done})
		index++
	}
	if s.Reasoning != "" {
		id := fmt.Sprint("rs_", s.input)
		item(object{"type": "reasoning", "id": id}, object{"encrypted_content": sealed(s.request.Model, id)}, "response.reasoning_summary_text.delta", s.Reasoning)
	}
	if s.Text != "" {
		item(object{"type": "message", "role": "assistant"},
			object{"phase": s.finish("final_answer", "commentary", "commentary"), "content": []object{{"type": "output_text", "text": s.Text}}},
			"response.output_text.delta", s.Text)
	}
	s.fault()
	for _, call := range s.Calls {
		item(object{"type": "function_call", "call_id": call.ID, "name": call.Name}, object{"arguments": call.Arguments},
			"response.function_call_arguments.delta", call.Arguments)
	}
	response := object{}
	if s.withUsage {
		response["usage"] = object{"input_tokens": s.input, "output_tokens": s.output, "input_tokens_details": object{"cached_tokens": s.request.Cached}}
	}
	if s.Length {
		response["incomplete_details"] = object{"reason": "max_output_tokens"}
	}
	s.event(s.finish("response.completed", "response.completed", "response.incomplete"), object{"response": response})
}

func writeAnthropic(s *stream) {
	usage, closing := object{}, object{}
	if s.withUsage {
		r := s.request
		usage = object{"input_tokens": s.input - r.Cached - r.Written, "cache_read_input_tokens": r.Cached, "cache_creation_input_tokens": r.Written}
		usage["cache_creation"] = object{"ephemeral_1h_input_tokens": r.WrittenForHour, "ephemeral_5m_input_tokens": r.Written - r.WrittenForHour}
		closing = object{"output_tokens": s.output}
	}
	s.event("message_start", object{"message": object{"role": "assistant", "content": []object{}, "usage": usage}})
	s.event("ping", object{})
	index := 0
	block := func(start object, deltaKind, field, text, signature string) {
		s.event("content_block_start", object{"index": index, "content_block": start})
		for _, piece := range halves(text) {
			s.event("content_block_delta", object{"index": index, "delta": object{"type": deltaKind, field: piece}})
		}
		if signature != "" {
			s.event("content_block_delta", object{"index": index, "delta": object{"type": "signature_delta", "signature": signature}})
		}
		s.event("content_block_stop", object{"index": index})
		index++
	}
	signature, mark := s.sign()
	if signature != "" {
		block(object{"type": "thinking", "thinking": ""}, "thinking_delta", "thinking", s.Reasoning, signature)
	}
	if s.Text != "" {
		block(object{"type": "text", "text": ""}, "text_delta", "text", s.Text, "")
	}
	s.fault()
	for _, call := range s.Calls {
		block(object{"type": "tool_use", "id": call.ID + mark, "name": call.Name, "input": object{}}, "input_json_delta", "partial_json", call.Arguments, "")
	}
	s.event("message_delta", object{"delta": object{"stop_reason": s.finish("end_turn", "tool_use", "max_tokens")}, "usage": closing})
	s.event("message_stop", object{})
}
