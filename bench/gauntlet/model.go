package main

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

const summaryHeading = "## Progress record"

var (
	markPattern    = regexp.MustCompile(`@@done (\d+)@@`)
	summaryPattern = regexp.MustCompile(`@@summary \d+@@`)
	asksForSummary = regexp.MustCompile(`(?i)summari[sz]e|summary`)
	asksForTitle   = regexp.MustCompile(`(?i)title generator|generate a title`)
	// shellTools maps the shell tools of known agents to their command argument.
	shellTools = map[string]string{"bash": "command", "shell_command": "command", "exec_command": "cmd"}
)

func mark(step int) string { return fmt.Sprintf("@@done %d@@", step) }

// model plays a forgetful model: it knows only what each request shows it, and
// its summaries keep the progress mark and nothing else.
type model struct {
	sc      scenario
	dumpDir string

	mu sync.Mutex
	*meter
	tally
	requests, stepRequests, highestAsked int
	searched                             bool
	awaited                              []int // Steps whose results the next request must show.
	summariesSeen                        map[string]bool
}

func newModel(sc scenario) (*model, error) {
	m, err := newMeter()
	return &model{sc: sc, meter: m, summariesSeen: map[string]bool{}}, err
}

func (m *model) ServeHTTP(w http.ResponseWriter, hr *http.Request) {
	arrived := time.Now()
	if !strings.HasSuffix(hr.URL.Path, "/chat/completions") && !strings.HasSuffix(hr.URL.Path, "/responses") {
		writeError(w, http.StatusNotFound, "not_found", hr.URL.Path)
		return
	}
	body, err := io.ReadAll(hr.Body)
	if err != nil {
		return
	}
	r, err := parseRequest(hr.URL.Path, body)
	if err != nil {
		writeError(w, http.StatusBadRequest, "invalid_request_error", err.Error())
		return
	}
	purpose := purposeOf(r, hr.Header.Get("X-Request-Purpose"))
	m.mu.Lock()
	m.dump(purpose, body)
	out, ok := m.answer(w, r, purpose, arrived)
	m.mu.Unlock()
	if !ok {
		return
	}
	delay := map[string]int{"step": m.sc.StepMs, "summary": m.sc.SummaryMs}[purpose]
	select {
	case <-time.After(time.Until(arrived.Add(time.Duration(delay) * time.Millisecond))):
	case <-hr.Context().Done():
		return
	}
	if purpose == "step" {
		m.mu.Lock()
		m.lastReply = time.Now()
		m.mu.Unlock()
	}
	if r.responses {
		writeResponses(w, out)
	} else {
		writeChat(w, r.stream, out)
	}
}

func (m *model) dump(purpose string, body []byte) {
	m.requests++
	if m.dumpDir == "" {
		return
	}
	if err := os.WriteFile(filepath.Join(m.dumpDir, fmt.Sprintf("%05d-%s.json", m.requests, purpose)), body, 0o644); err != nil {
		fmt.Fprintln(os.Stderr, err)
	}
}

// purposeOf trusts the header, and guesses for agents that send none.
func purposeOf(r request, header string) string {
	last := r.items[len(r.items)-1]
	switch {
	case header != "":
		return header
	case len(r.tools) == 0 && asksForTitle.MatchString(r.items[0].text):
		return "title"
	case len(r.tools) == 0 || r.forbidsTools:
		return "summary"
	case last.role != "tool" && asksForSummary.MatchString(last.text) &&
		!strings.Contains(last.text, summaryHeading) && !strings.Contains(last.text, rule):
		return "summary"
	}
	return "step"
}

// answer returns the reply to r, or writes a refusal and returns false.
func (m *model) answer(w http.ResponseWriter, r request, purpose string, arrived time.Time) (reply, bool) {
	if fault := r.pairingFault(); fault != "" {
		m.Malformed++
		writeError(w, http.StatusBadRequest, "invalid_request_error", fault)
		return reply{}, false
	}
	size := m.size(r)
	if size > m.sc.Window {
		m.Overflows++
		body := strings.NewReplacer("%[1]d", strconv.Itoa(m.sc.Window), "%[2]d", strconv.Itoa(size)).Replace(m.sc.OverflowBody)
		writeJSON(w, m.sc.OverflowStatus, body)
		return reply{}, false
	}
	out := reply{text: "Reading the steps"}
	switch purpose {
	case "summary":
		m.Summaries++
		if m.SummariesUsed > 0 && len(summariesIn(r)) == 0 {
			m.Unchained++
		}
		if m.sc.Summary == "error" {
			writeError(w, http.StatusInternalServerError, "server_error", "The server had an error.")
			return reply{}, false
		}
		out = m.summarize(r)
	case "step":
		m.stepRequests++
		if n := m.sc.FailEvery; n > 0 && m.stepRequests%n == 0 {
			return failure(w, m.stepRequests/n)
		}
		m.observeStep(arrived, size, r.contains(rule))
		m.audit(r)
		out = m.step(r)
	}
	out.input, out.cached, out.output = size, m.admit(r), m.count(out.text)
	for _, c := range out.calls {
		out.output += m.count(c.name + c.arguments)
	}
	out.usage = r.wantsUsage && !m.sc.NoUsage
	m.observeCost(purpose, out)
	return out, true
}

func failure(w http.ResponseWriter, nth int) (reply, bool) {
	switch nth % 3 {
	case 0:
		return reply{text: "Next I", cut: true}, true
	case 1:
		w.Header().Set("Retry-After", "1")
		writeError(w, http.StatusTooManyRequests, "rate_limit_exceeded", "Rate limit reached on tokens per min. Please try again in 1s.")
	case 2:
		writeError(w, http.StatusInternalServerError, "server_error", "The server had an error.")
	}
	return reply{}, false
}

func progress(r request) (done int) {
	for _, it := range r.items {
		for _, match := range markPattern.FindAllStringSubmatch(it.text, -1) {
			n, _ := strconv.Atoi(match[1]) // The pattern admits digits only.
			done = max(done, n)
		}
	}
	return done
}

func summariesIn(r request) (marks []string) {
	for _, it := range r.items {
		marks = append(marks, summaryPattern.FindAllString(it.text, -1)...)
	}
	return marks
}

// audit notes which summaries a step request carries, and which fresh results it lacks.
func (m *model) audit(r request) {
	for _, summary := range summariesIn(r) {
		m.summariesSeen[summary] = true
	}
	m.SummariesUsed = len(m.summariesSeen)
	for _, step := range m.awaited {
		if !r.contains(mark(step)) {
			m.ResultsLost++
		}
	}
	m.awaited = nil
}

func (m *model) summarize(r request) reply {
	lines := 50
	switch m.sc.Summary {
	case "empty":
		return reply{}
	case "huge":
		lines = m.sc.Window / 16
	}
	return reply{text: fmt.Sprintf("%s\n@@summary %d@@ %s\n%s", summaryHeading, m.Summaries, mark(progress(r)),
		strings.Repeat("- One more file was read in order, and nothing in it needs a change.\n", lines))}
}

func (m *model) step(r request) reply {
	done := progress(r)
	if done >= m.sc.Steps {
		return m.conclude(r)
	}
	at := slices.IndexFunc(r.tools, func(name string) bool { return shellTools[name] != "" })
	if at < 0 || m.Repeated > m.sc.Steps {
		return reply{text: "I cannot go on."}
	}
	name := r.tools[at]
	out := reply{text: "Next I read on."}
	for step := done + 1; step <= min(done+m.sc.Parallel, m.sc.Steps); step++ {
		if step <= m.highestAsked {
			m.Repeated++
		}
		m.highestAsked = max(m.highestAsked, step)
		m.awaited = append(m.awaited, step)
		args := map[string]string{shellTools[name]: m.sc.command(step)}
		if strings.Contains(r.toolsText, "concise description of what this command does") {
			args["description"] = "read a file"
		}
		out.calls = append(out.calls, toolCall{fmt.Sprintf("call_%d_%d", m.requests, step), name, mustJSON(args)})
	}
	m.Reached = max(m.Reached, done)
	return out
}

// conclude needs a fact from step 3, and searches the history for it if the agent offers that.
func (m *model) conclude(r request) reply {
	m.Reached = m.sc.Steps
	m.Recalled = r.contains(needle)
	if !m.Recalled && !m.searched && slices.Contains(r.tools, "history_search") {
		m.searched = true
		return reply{text: "I look it up.", calls: []toolCall{{"call_search", "history_search", mustJSON(map[string]string{"query": needleKey})}}}
	}
	m.concluded = true
	return reply{text: "All steps are read."}
}
