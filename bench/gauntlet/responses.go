package main

import (
	"fmt"
	"net/http"
)

type responseEvent struct {
	Type     string        `json:"type"`
	Response *response     `json:"response,omitempty"`
	Index    *int          `json:"output_index,omitempty"`
	Item     *responseItem `json:"item,omitempty"`
	ItemID   string        `json:"item_id,omitempty"`
	Delta    *string       `json:"delta,omitempty"`
}

type response struct {
	ID     string         `json:"id"`
	Object string         `json:"object"`
	Model  string         `json:"model"`
	Status string         `json:"status"`
	Output []responseItem `json:"output,omitempty"`
	Usage  *responseUsage `json:"usage,omitempty"`
}

type responseItem struct {
	Type      string         `json:"type"`
	ID        string         `json:"id"`
	Role      string         `json:"role,omitempty"`
	Status    string         `json:"status,omitempty"`
	Content   []responsePart `json:"content,omitempty"`
	CallID    string         `json:"call_id,omitempty"`
	Name      string         `json:"name,omitempty"`
	Arguments string         `json:"arguments,omitempty"`
}

type responsePart struct {
	Type string `json:"type"`
	Text string `json:"text"`
}

type responseUsage struct {
	Input   int          `json:"input_tokens"`
	Output  int          `json:"output_tokens"`
	Total   int          `json:"total_tokens"`
	Details cachedTokens `json:"input_tokens_details"`
}

func writeResponses(w http.ResponseWriter, r reply) {
	w.Header().Set("Content-Type", "text/event-stream")
	send := func(event responseEvent) {
		fmt.Fprintf(w, "event: %s\ndata: %s\n\n", event.Type, mustJSON(event))
	}
	whole := &response{ID: "resp_1", Object: "response", Model: "gauntlet", Status: "in_progress"}
	send(responseEvent{Type: "response.created", Response: whole})
	if r.cut {
		dropConnection(w)
	}
	items := []responseItem{{Type: "message", ID: fmt.Sprint("msg_", r.input), Role: "assistant", Status: "completed",
		Content: []responsePart{{"output_text", r.text}}}}
	for _, c := range r.calls {
		items = append(items, responseItem{Type: "function_call", ID: "fc_" + c.id, CallID: c.id, Name: c.name, Arguments: c.arguments})
	}
	for i, it := range items {
		send(responseEvent{Type: "response.output_item.added", Index: &i, Item: &it})
		if i == 0 {
			send(responseEvent{Type: "response.output_text.delta", Index: &i, ItemID: it.ID, Delta: &r.text})
		}
		send(responseEvent{Type: "response.output_item.done", Index: &i, Item: &it})
	}
	whole.Status, whole.Output = "completed", items
	if r.usage {
		whole.Usage = &responseUsage{r.input, r.output, r.input + r.output, cachedTokens{r.cached}}
	}
	send(responseEvent{Type: "response.completed", Response: whole})
}
