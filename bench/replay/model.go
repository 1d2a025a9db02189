package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
)

var (
	wordLimit = regexp.MustCompile(`in at most (\d+) words`)
	goal      = regexp.MustCompile(`(?m)^Free (\d+) tokens`)
	deletable = regexp.MustCompile(`(?m)^entry (\d+), (\d+) tokens`)
)

// model is a scripted Chat Completions server. Its summaries have the length that is
// asked for and say nothing; its plans delete the oldest entries that it is told of.
type model struct {
	*provider
	window    int32
	overflows atomic.Int32
}

type chatRequest struct {
	Tools    json.RawMessage
	Messages []struct {
		Content   json.RawMessage
		ToolCalls []struct {
			Function struct{ Name, Arguments string }
		} `json:"tool_calls"`
	}
}

func (m *model) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var request chatRequest
	if err := json.NewDecoder(r.Body).Decode(&request); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	var last string
	size := m.count(string(request.Tools))
	for _, message := range request.Messages {
		last = ""
		if len(message.Content) > 0 && json.Unmarshal(message.Content, &last) != nil {
			size += perImage // Only a message with images has parts.
		}
		text := last
		for _, call := range message.ToolCalls {
			text += "\n" + call.Function.Name + " " + call.Function.Arguments
		}
		size += m.count(text)
	}
	if size*m.usual > float64(m.window) {
		m.overflows.Add(1)
		http.Error(w, fmt.Sprintf(`{"error":{"message":"This model's maximum context length is %d tokens."}}`, m.window), http.StatusBadRequest)
		return
	}
	delta := fmt.Sprintf(`{"content":%q}`, "## Summary\n"+strings.Repeat("work ", lastNumber(wordLimit, last)))
	if r.Header.Get("X-Request-Purpose") == "plan" {
		delta = plan(last, len(request.Messages))
	}
	w.Header().Set("Content-Type", "text/event-stream")
	fmt.Fprintf(w, "data: {\"choices\":[{\"delta\":%s,\"finish_reason\":\"stop\"}]}\n\ndata: [DONE]\n\n", delta)
}

func plan(told string, turn int) string {
	var targets []string
	wanted, freed := lastNumber(goal, told), 0
	for _, entry := range deletable.FindAllStringSubmatch(told, -1) {
		if wanted > 0 && freed >= wanted {
			break
		}
		tokens, _ := strconv.Atoi(entry[2]) // The pattern admits only digits.
		targets, freed = append(targets, `{"entry":`+entry[1]+`}`), freed+tokens
	}
	if len(targets) == 0 {
		return `{"content":"Nothing more can go."}`
	}
	return fmt.Sprintf(`{"tool_calls":[{"index":0,"id":"plan_%d","function":{"name":"context_delete","arguments":%q}}]}`,
		turn, `{"deletions":[`+strings.Join(targets, ",")+`]}`)
}

// lastNumber is the number in a pattern's last match; 0 if it has none.
func lastNumber(pattern *regexp.Regexp, text string) (number int) {
	for _, match := range pattern.FindAllStringSubmatch(text, -1) {
		number, _ = strconv.Atoi(match[1]) // The pattern admits only digits.
	}
	return number
}
