package main

import (
	"encoding/json"
	"errors"
	"slices"
	"strings"
)

// request is a Chat Completions or Responses request, reduced to what is judged.
type request struct {
	responses    bool
	stream       bool
	wantsUsage   bool
	forbidsTools bool
	toolsText    string
	tools        []string
	items        []item
}

type item struct {
	role    string
	text    string
	calls   []string // IDs of the tool calls it makes.
	answers string   // ID of the tool call it answers.
}

type wireFunction struct{ Name, Arguments string }

type wireItem struct {
	wireFunction
	Type, Role      string
	Content, Output json.RawMessage
	CallID          string `json:"call_id"`
	ToolCallID      string `json:"tool_call_id"`
	ToolCalls       []struct {
		ID       string
		Function wireFunction
	} `json:"tool_calls"`
}

func parseRequest(path string, body []byte) (request, error) {
	var w struct {
		Stream        bool
		StreamOptions struct {
			IncludeUsage bool `json:"include_usage"`
		} `json:"stream_options"`
		ToolChoice      json.RawMessage `json:"tool_choice"`
		Tools           []json.RawMessage
		Instructions    string
		Messages, Input []wireItem
	}
	if err := json.Unmarshal(body, &w); err != nil {
		return request{}, err
	}
	r := request{responses: strings.HasSuffix(path, "/responses"), stream: w.Stream}
	r.wantsUsage = r.responses || !w.Stream || w.StreamOptions.IncludeUsage
	r.forbidsTools = string(w.ToolChoice) == `"none"`
	for _, raw := range w.Tools {
		var t struct {
			Name     string
			Function wireFunction
		}
		if err := json.Unmarshal(raw, &t); err != nil {
			return r, err
		}
		r.tools = append(r.tools, t.Name+t.Function.Name)
		r.toolsText += string(raw)
	}
	if w.Instructions != "" {
		r.items = append(r.items, item{role: "system", text: w.Instructions})
	}
	for _, m := range slices.Concat(w.Messages, w.Input) {
		it := item{role: m.Role, text: textOf(m.Content), answers: m.ToolCallID}
		switch m.Type {
		case "function_call":
			it = item{role: "assistant", text: m.Name + m.Arguments, calls: []string{m.CallID}}
		case "function_call_output":
			it = item{role: "tool", text: textOf(m.Output), answers: m.CallID}
		}
		for _, c := range m.ToolCalls {
			it.calls = append(it.calls, c.ID)
			it.text += c.Function.Name + c.Function.Arguments
		}
		r.items = append(r.items, it)
	}
	if len(r.items) == 0 {
		return r, errors.New("no messages")
	}
	return r, nil
}

// textOf reads content that is either a string or a list of parts.
func textOf(raw json.RawMessage) string {
	var text string
	if json.Unmarshal(raw, &text) == nil {
		return text
	}
	var parts []struct{ Text string }
	_ = json.Unmarshal(raw, &parts) // Absent content is empty text.
	for _, p := range parts {
		text += p.Text
	}
	return text
}

// pairingFault names the first tool call or result that lacks its partner.
func (r request) pairingFault() string {
	var open []string
	for _, it := range r.items {
		if it.role == "tool" {
			at := slices.Index(open, it.answers)
			if at < 0 {
				return "tool result without its call: " + it.answers
			}
			open = slices.Delete(open, at, at+1)
			continue
		}
		if len(open) > 0 && (!r.responses || it.role != "assistant") {
			break
		}
		open = append(open, it.calls...)
	}
	if len(open) > 0 {
		return "tool call without its result: " + open[0]
	}
	return ""
}

func (r request) contains(text string) bool {
	return slices.ContainsFunc(r.items, func(it item) bool { return strings.Contains(it.text, text) })
}
