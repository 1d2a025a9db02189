package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
)

func TestDeletionsHoldAcrossResumeAndForkAndCanBeSearched(t *testing.T) {
	u := newUser(t)
	calling := func(tool, arguments string) llmtest.Reply {
		return llmtest.Reply{Calls: []llmtest.Call{{Name: tool, Arguments: arguments}}}
	}
	steps := 0
	// With one slot, a compaction runs at the threshold itself, so the test does not depend on timing.
	model := u.serveModel(llmtest.Options{Window: 16_000, Slots: 1}, func(r llmtest.Request) llmtest.Reply {
		switch {
		case r.Purpose == "plan":
			return calling("context_grep_delete", `{"pattern":"stale"}`)
		case r.Purpose != "step":
			return llmtest.Reply{Text: "Reading logs"}
		case r.Last().Text == "Look it up.":
			return calling("history_search", `{"query":"stale2x"}`)
		case steps == 30:
			return llmtest.Reply{Text: "Done."}
		}
		if steps++; steps == 1 {
			return calling("bash", `{"command":"echo port $((8000+123))"}`)
		}
		return calling("bash", fmt.Sprintf(`{"command":"printf 'stale%%dx\\n' %d; seq 500"}`, steps))
	})
	lastStep := func() llmtest.Request { return model.Requests("step")[len(model.Requests("step"))-1] }

	u.ok("run", "--strategy", "delete", "Read the logs.")
	if ran := query[string](u, "SELECT strategy FROM compactions"); len(ran) < 2 || slices.ContainsFunc(ran, func(s string) bool { return s != "delete" }) {
		t.Fatalf("the compactions were %v", ran)
	}
	original := query[string](u, "SELECT id FROM sessions")[0]
	fork := strings.TrimSpace(u.ok("sessions", "fork", original))
	for _, id := range []string{original, fork} {
		u.ok("run", "--session", id, "Go on.")
		if sent := lastStep(); sent.Contains("stale2x") || !sent.Contains("port 8123") {
			t.Errorf("session %s shows what was deleted, or lacks what was not", id)
		}
		u.ok("run", "--session", id, "Look it up.")
		if found := lastStep().Last().Text; !strings.Contains(found, "stale2x 1 2 3") {
			t.Errorf("session %s: the search gave %q", id, found)
		}
	}
}
