package main

import (
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"regexp"
	"strconv"
	"sync"
	"time"
)

// prompt tells the model whose request it is, and how many commands to ask for.
const prompt = "This is session %d. Run %d commands."

var promptPattern = regexp.MustCompile(`This is session (\d+)\. Run (\d+) commands\.`)

// model does as little as it can, because it shares the machine with the services.
type model struct {
	think    time.Duration
	sessions []modelSession
}

type modelSession struct {
	mu      sync.Mutex
	calls   int
	replied time.Time
	// gaps are the times from each reply to the next request.
	gaps []time.Duration
}

func (m *model) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	match := promptPattern.FindSubmatch(body)
	if err != nil || match == nil || r.Header.Get("X-Request-Purpose") != "step" {
		http.Error(w, "the load benchmark answers only its own steps", http.StatusNotFound)
		return
	}
	number, _ := strconv.Atoi(string(match[1]))
	commands, _ := strconv.Atoi(string(match[2]))
	s := &m.sessions[number]
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.replied.IsZero() {
		s.gaps = append(s.gaps, time.Since(s.replied))
	}
	// Varied times keep the sessions from moving in step.
	time.Sleep(m.think/2 + rand.N(m.think+1))

	delta, finish := `"content":"Done."`, "stop"
	if s.calls++; s.calls <= commands {
		delta, finish = fmt.Sprintf(`"tool_calls":[{"index":0,"id":"call_%d","type":"function",`+
			`"function":{"name":"bash","arguments":"{\"command\":\"seq %[1]d 400\"}"}}]`, s.calls), "tool_calls"
	}
	w.Header().Set("Content-Type", "text/event-stream")
	s.replied = time.Now()
	fmt.Fprintf(w, `data: {"choices":[{"index":0,"delta":{"role":"assistant",%s},"finish_reason":%q}],`+
		`"usage":{"prompt_tokens":%d,"completion_tokens":20}}`+"\n\ndata: [DONE]\n\n", delta, finish, len(body)/3)
}

// gaps leaves out each session's first, which waits for the container.
func (m *model) gaps() (all []time.Duration) {
	for i := range m.sessions {
		s := &m.sessions[i]
		s.mu.Lock()
		all = append(all, s.gaps[min(1, len(s.gaps)):]...)
		s.mu.Unlock()
	}
	return all
}
