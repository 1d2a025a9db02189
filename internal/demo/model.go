package demo

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/longhaul/longhaul/internal/o200k"
)

const (
	maxRequestBytes = 1 << 20
	// messageTokens is what the framing of one message costs.
	messageTokens = 4
)

// model serves the script as streamed Chat Completions.
type model struct {
	// leap answers to LeapModel, and script to any other name.
	script, leap *script
	pause        time.Duration
}

func (m *model) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var asked request
	if err := json.NewDecoder(http.MaxBytesReader(w, r.Body, maxRequestBytes)).Decode(&asked); err != nil {
		refuse(w, "invalid_request", "the scripted model takes a Chat Completions request of at most 1 MiB: "+err.Error())
		return
	}
	size := o200k.Count(string(asked.Tools)) + m.size(asked.Messages...)
	if size > Window {
		refuse(w, "context_length_exceeded",
			fmt.Sprintf("This model's maximum context length is %d tokens. However, your messages resulted in %d tokens.", Window, size))
		return
	}
	script := m.script
	if asked.Model == LeapModel {
		script = m.leap
	}
	if r.Header.Get("X-Request-Purpose") == "summary" {
		m.stream(w, script.summarize(asked.Messages), size, 0)
		return
	}
	reply, err := script.next(asked.Messages)
	if err != nil {
		// As an answer, this would end the run as a success.
		refuse(w, "unexpected_result", err.Error())
		return
	}
	m.stream(w, reply, size, m.pause)
}

func (m *model) size(messages ...message) (tokens int) {
	for _, message := range messages {
		tokens += messageTokens + o200k.Count(string(message.Content))
		for _, call := range message.ToolCalls {
			tokens += o200k.Count(call.Function.Name + call.Function.Arguments)
		}
	}
	return tokens
}

// stream ignores write errors: they mean that the client has gone.
func (m *model) stream(w http.ResponseWriter, reply message, input int, pause time.Duration) {
	w.Header().Set("Content-Type", "text/event-stream")
	send := func(used *usage, choices ...choice) {
		data, _ := json.Marshal(chunk{ID: "chatcmpl-demo", Object: "chat.completion.chunk", Model: Model, Choices: append([]choice{}, choices...), Usage: used})
		_, _ = fmt.Fprintf(w, "data: %s\n\n", data)
		_ = http.NewResponseController(w).Flush()
	}
	send(nil, choice{Delta: message{Role: reply.Role}})
	for word := range strings.SplitAfterSeq(string(reply.Content), " ") {
		time.Sleep(pause)
		send(nil, choice{Delta: message{Content: content(word)}})
	}
	finish := "stop"
	for _, call := range reply.ToolCalls {
		finish = "tool_calls"
		send(nil, choice{Delta: message{ToolCalls: []toolCall{call}}})
	}
	send(nil, choice{FinishReason: finish})
	output := m.size(reply)
	send(&usage{PromptTokens: input, CompletionTokens: output, TotalTokens: input + output})
	_, _ = fmt.Fprint(w, "data: [DONE]\n\n")
}

func refuse(w http.ResponseWriter, code, reason string) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(http.StatusBadRequest)
	_ = json.NewEncoder(w).Encode(refusal{Error: problem{Type: "invalid_request_error", Code: code, Message: reason}})
}
