package analysis

import (
	"context"
	"encoding/json"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
	"github.com/longhaul/longhaul/internal/rpc/rpctest"
	analysisv1 "github.com/longhaul/longhaul/proto/longhaul/analysis/v1"
	compactorv1 "github.com/longhaul/longhaul/proto/longhaul/compactor/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/compactor"
	"github.com/longhaul/longhaul/services/orchestrator/internal/agent"
	"github.com/longhaul/longhaul/services/orchestrator/internal/analysis/repl"
	"github.com/longhaul/longhaul/services/orchestrator/internal/history"
)

// tinyREPL runs cells of one word and its argument.
type tinyREPL struct{}

func (tinyREPL) Close() {}

func (tinyREPL) Run(ctx context.Context, cell repl.Cell) repl.Done {
	switch verb, text, _ := strings.Cut(cell.Code, " "); verb {
	case "answer":
		return repl.Done{Answer: &repl.Answer{Content: text, Ready: true}}
	case "diff":
		return repl.Done{Answer: &repl.Answer{Content: "mended", Diff: text, Ready: true}}
	case "query", "recurse":
		reply, err := cell.Serve(ctx, repl.Call{Prompt: text, Recursive: verb == "recurse", Context: "[1]"})
		if err != nil {
			return repl.Done{Error: err.Error()}
		}
		return repl.Done{Output: reply}
	}
	return repl.Done{Error: "NameError"}
}

func cell(code string) llmtest.Reply {
	arguments, _ := json.Marshal(map[string]string{"code": code})
	return llmtest.Reply{Calls: []llmtest.Call{{Name: "python", Arguments: string(arguments)}}}
}

func TestAnalysis(t *testing.T) {
	type replies = []llmtest.Reply
	const (
		done       = transcriptv1.Outcome_OUTCOME_DONE
		incomplete = transcriptv1.Outcome_OUTCOME_INCOMPLETE
		header     = "--- a/f\n+++ b/f\n@@ -1 +1 @@\n"
	)
	down := llmtest.Reply{Status: http.StatusServiceUnavailable, Error: "overloaded"}
	for name, test := range map[string]struct {
		settings *analysisv1.Settings
		replies  replies
		outcome  transcriptv1.Outcome
		// told is in the last request.
		answer, reason, told string
	}{
		"a sub-call":                {replies: replies{cell("query what?"), {Text: "forty-two"}, cell("answer 42")}, outcome: done, answer: "42", told: "forty-two"},
		"a child":                   {settings: &analysisv1.Settings{Depth: 2}, replies: replies{cell("recurse what?"), cell("answer inner"), cell("answer outer")}, outcome: done, answer: "outer", told: "inner"},
		"prose, twice":              {replies: replies{{Text: "I will look."}, {Text: "It is 42."}}, outcome: done, answer: "It is 42.", told: "calling the python tool"},
		"prose that is cut":         {replies: replies{{Text: "Well."}, {Text: "It is ", Length: true}, {Text: "42."}}, outcome: done, answer: "It is 42."},
		"a broken patch":            {replies: replies{cell("diff " + header + "-b+B"), cell("diff " + header + "-b\n+B\n")}, outcome: done, answer: "mended", told: "no patch"},
		"a patch in another format": {replies: replies{cell("diff *** Begin Patch"), cell("answer none")}, outcome: done, answer: "none", told: "no unified diff"},
		"code as text, twice": {
			replies: replies{{Text: "```repl\nprint(1)\n```"}, {Text: "So:\n```python\nprint(len(context))\n```"}, cell("answer 42")},
			outcome: done, answer: "42", told: "was not run",
		},
		"too many iterations": {settings: &analysisv1.Settings{Iterations: 1}, replies: replies{cell("oops"), cell("answer a guess")}, outcome: incomplete, answer: "a guess", reason: "Settings.iterations", told: "last reply"},
		"too many sub-calls": {
			settings: &analysisv1.Settings{MaxSubcalls: 1}, replies: replies{cell("query a"), {Text: "A"}, cell("query b"), cell("answer half")},
			outcome: incomplete, answer: "half", reason: "Settings.max_subcalls",
		},
		"an outage of the root": {replies: replies{down}, outcome: incomplete, reason: "overloaded"},
		"an outage of a worker": {replies: replies{cell("query a"), down}, outcome: incomplete, reason: "overloaded"},
		"a key that is refused": {replies: replies{{Status: http.StatusUnauthorized, Error: "bad key"}}, outcome: transcriptv1.Outcome_OUTCOME_FAILED, reason: "bad key"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			model := llmtest.Serve(t, llmtest.Options{}, llmtest.InOrder(test.replies...))
			conn := rpctest.Serve(t, func(ctx context.Context, listener net.Listener) error {
				return compactor.Serve(ctx, listener, compactor.Config{})
			})
			services := agent.Services{Compactor: compactorv1.NewCompactorServiceClient(conn), RetryPatience: time.Millisecond}
			a, err := newAnalysis(t.Context(), services, Job{Question: "Why?", Model: model.Model(transcriptv1.Api_API_CHAT), Settings: test.settings, Publish: func(*Event) {}})
			if err != nil {
				t.Fatal(err)
			}
			a.start = func(context.Context, string) (interpreter, repl.Ready, error) {
				return tinyREPL{}, repl.Ready{Pack: &repl.Pack{}}, nil
			}
			result, err := a.run(t.Context(), history.InMemory(), "")
			if err != nil || result.GetOutcome() != test.outcome || result.GetAnswer() != test.answer || !strings.Contains(result.GetReason(), test.reason) {
				t.Fatalf("it ended with %v and %v", result, err)
			}
			sent := model.Requests()
			if last := sent[len(sent)-1]; !last.Contains(test.told) {
				t.Errorf("%q is not in %s", test.told, last.Body)
			}
			if billed := result.GetTotals().GetRequests(); test.outcome == done && int(billed) != len(sent) {
				t.Errorf("%d of %d requests were billed", billed, len(sent))
			}
		})
	}
}
