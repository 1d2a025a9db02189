package main

import (
	"fmt"
	"net/http"
)

type chatEnvelope struct {
	ID      string       `json:"id"`
	Object  string       `json:"object"`
	Created int          `json:"created"`
	Model   string       `json:"model"`
	Choices []chatChoice `json:"choices"`
	Usage   *chatUsage   `json:"usage"`
}

type chatChoice struct {
	Index   int          `json:"index"`
	Message *chatMessage `json:"message,omitempty"`
	Delta   *chatMessage `json:"delta,omitempty"`
	Finish  string       `json:"finish_reason,omitempty"`
}

type chatMessage struct {
	Role    string     `json:"role,omitempty"`
	Content *string    `json:"content,omitempty"`
	Calls   []chatCall `json:"tool_calls,omitempty"`
}

type chatCall struct {
	Index    int          `json:"index"`
	ID       string       `json:"id"`
	Type     string       `json:"type"`
	Function chatFunction `json:"function"`
}

type chatFunction struct {
	Name      string `json:"name"`
	Arguments string `json:"arguments"`
}

type chatUsage struct {
	Input   int          `json:"prompt_tokens"`
	Output  int          `json:"completion_tokens"`
	Total   int          `json:"total_tokens"`
	Details cachedTokens `json:"prompt_tokens_details"`
}

func writeChat(w http.ResponseWriter, stream bool, r reply) {
	message, finish := chatMessage{Role: "assistant", Content: &r.text}, "stop"
	var calls []chatCall
	for i, c := range r.calls {
		calls, finish = append(calls, chatCall{i, c.id, "function", chatFunction{c.name, c.arguments}}), "tool_calls"
	}
	var usage *chatUsage
	if r.usage {
		usage = &chatUsage{r.input, r.output, r.input + r.output, cachedTokens{r.cached}}
	}
	envelope := func(kind string, usage *chatUsage, choices ...chatChoice) string {
		return mustJSON(chatEnvelope{"chatcmpl-1", kind, 1, "gauntlet", append([]chatChoice{}, choices...), usage})
	}
	if !stream {
		if r.cut {
			dropConnection(w)
		}
		message.Calls = calls
		writeJSON(w, http.StatusOK, envelope("chat.completion", usage, chatChoice{Message: &message, Finish: finish}))
		return
	}
	w.Header().Set("Content-Type", "text/event-stream")
	send := func(usage *chatUsage, choices ...chatChoice) {
		fmt.Fprintf(w, "data: %s\n\n", envelope("chat.completion.chunk", usage, choices...))
	}
	send(nil, chatChoice{Delta: &message})
	if r.cut {
		dropConnection(w)
	}
	for _, c := range calls {
		send(nil, chatChoice{Delta: &chatMessage{Calls: []chatCall{c}}})
	}
	send(nil, chatChoice{Delta: &chatMessage{}, Finish: finish})
	if usage != nil {
		send(usage)
	}
	fmt.Fprint(w, "data: [DONE]\n\n")
}
