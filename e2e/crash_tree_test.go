package e2e

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// treeTask is a parent that hands out round after round of three readers and a writer. Each child takes three steps and reports.
type treeTask struct {
	ledger ledgerTask
	mu     sync.Mutex
	// asked counts the requests of each child, by its task.
	asked map[string]int
	tasks atomic.Int64
}

func (task *treeTask) reply(r llmtest.Request) llmtest.Reply {
	switch {
	case r.Purpose == "delegate":
		return task.childReply(r)
	case r.Purpose != "step":
		return llmtest.Reply{Text: "## Goal\nKeep the ledger."}
	case task.ledger.ending.Load():
		return llmtest.Reply{Text: ledgerAnswer}
	}
	var round llmtest.Reply
	for _, kind := range []string{"read", "read", "read", "write"} {
		name := fmt.Sprint(kind, "-", task.tasks.Add(1))
		round.Calls = append(round.Calls, llmtest.Call{ID: name, Name: "delegate", Arguments: fmt.Sprintf(`{"task": %q, "write": %t}`, name, kind == "write")})
	}
	round.Calls = append(round.Calls, task.ledger.call())
	return round
}

func (task *treeTask) childReply(r llmtest.Request) llmtest.Reply {
	name := r.Messages[1].Text
	task.mu.Lock()
	task.asked[name]++
	task.mu.Unlock()
	call := task.ledger.call()
	if strings.HasPrefix(name, "read") {
		call.Arguments = fmt.Sprintf(`{"command": "sleep 0.02; echo %s"}`, call.ID)
	}
	if stepsIn(r) == 3 {
		return llmtest.Reply{Text: "report on " + name}
	}
	// The first of a round is the slowest, so that others finish while it is still awaited.
	delay := 10 * time.Millisecond
	if strings.HasPrefix(name, "read") && name[len(name)-1]%4 == 1 {
		delay *= 15
	}
	return llmtest.Reply{Calls: []llmtest.Call{call}, Delay: delay}
}

func (task *treeTask) requestsOf(name string) int {
	task.mu.Lock()
	defer task.mu.Unlock()
	return task.asked[name]
}

func TestCrashOfATree(t *testing.T) {
	t.Parallel()
	u, task, random := newUser(t), &treeTask{asked: map[string]int{}}, rand.New(rand.NewPCG(*crashSeed, 0))
	u.serveModel(llmtest.Options{Window: 32_000, Prices: &transcriptv1.Prices{Input: 100, CachedInput: 100, Output: 100}}, task.reply)
	// No run lives long enough to spend this alone.
	budget := float64(*crashKills) / 2
	limits := []string{"--max-steps", "0", "--max-cost", fmt.Sprint(budget)}

	finished, kills, undelivered := map[string]int{}, 0, 0
	for run := u.watchRun(append(limits, "Keep the ledger.")...); ; run = u.watchRun(append(limits, "--continue")...) {
		wanted := 1 + random.IntN(16)
		eventually(t, "children are at work", func() bool {
			return run.hasEnded() || len(slices.DeleteFunc(run.events(), func(e *sessionEvent) bool { return e.GetChild() == nil })) >= wanted
		})
		time.Sleep(time.Duration(random.Int64N(int64(60 * time.Millisecond))))
		_ = run.command.Process.Kill()
		if status := run.wait(); status != -1 && status != 3 {
			t.Fatalf("a run ended with status %d: %s", status, &run.stderr)
		}
		if query[string](u, "SELECT outcome FROM sessions WHERE parent_id IS NULL")[0] != "" {
			break
		}
		if kills++; kills > 10**crashKills {
			t.Fatalf("after %d kills the budget is still not spent", kills)
		}
		for _, name := range query[string](u, "SELECT title FROM sessions WHERE outcome = 'done'") {
			if finished[name] == 0 {
				finished[name] = task.requestsOf(name)
			}
		}
		undelivered += len(query[string](u, "SELECT id FROM sessions WHERE outcome = 'done' AND parent_call NOT IN (SELECT tool_call_id FROM messages)"))
	}

	// Four requests may be under way when the limit is reached.
	cost, dearest := query[float64](u, "SELECT cost_usd FROM sessions WHERE parent_id IS NULL")[0], query[float64](u, "SELECT max(cost_usd) FROM charges")[0]
	if cost < budget || cost > budget+4*dearest {
		t.Errorf("the tree stopped at $%.2f of $%.2f", cost, budget)
	}
	task.ledger.ending.Store(true)
	u.ok("run", "--continue")

	for name, requests := range finished {
		if got := task.requestsOf(name); got != requests {
			t.Errorf("%s had finished after %d requests, and has made %d", name, requests, got)
		}
	}
	if undelivered == 0 {
		t.Error("no kill fell between a child's end and its result")
	}
	for fault, statement := range treeFaults {
		if found := query[string](u, statement); len(found) > 0 {
			t.Errorf("the database has %s: %q", fault, found)
		}
	}
	if ran := u.lines("ledger"); len(slices.Compact(slices.Clone(ran))) != len(ran) {
		t.Errorf("a command ran twice: %q", ran)
	}
	u.requireNoContainer()
	t.Logf("seed %d, %d kills, %d children, %d times one had finished unheard; stopped at $%.2f of $%.2f", *crashSeed, kills, len(task.asked), undelivered, cost, budget)
}

var treeFaults = map[string]string{
	"two children for one task": "SELECT title FROM sessions GROUP BY title HAVING count(*) > 1",
	"children that were left":   "SELECT title FROM sessions WHERE outcome != 'done' AND outcome_reason NOT LIKE '%max_cost%'",
	"lost reports": `SELECT title FROM sessions JOIN messages ON tool_call_id = parent_call
		WHERE outcome = 'done' AND parent_id IS NOT NULL AND text != 'report on ' || title`,
	"calls without exactly one result": `SELECT id FROM tool_calls c
		WHERE (SELECT count(*) FROM messages WHERE tool_call_id = c.id AND session_id = c.session_id) != 1`,
	"charges that the parent lacks": `SELECT c.id FROM charges c JOIN sessions s ON s.id = c.session_id
		WHERE parent_id IS NOT NULL AND c.id NOT IN (SELECT id FROM charges WHERE session_id = parent_id)`,
	"totals that differ from the charges": "SELECT id FROM sessions s WHERE requests != (SELECT count(*) FROM charges WHERE session_id = s.id)",
}

func TestANewPromptAfterAKillGetsWhatTheChildrenHad(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	model := u.serveModel(llmtest.Options{Window: 32_000}, func(r llmtest.Request) llmtest.Reply {
		switch last := r.Last(); {
		case last.Text == "Start.":
			return llmtest.Reply{Calls: []llmtest.Call{{Name: "delegate", Arguments: `{"task": "slow"}`}, {Name: "delegate", Arguments: `{"task": "quick"}`}}}
		case last.Text == "slow":
			return chatCall("", "bash", map[string]any{"command": "echo half of it"})
		case last.Role == "tool":
			return llmtest.Reply{Hang: true}
		}
		return llmtest.Reply{Text: "All of it."}
	})
	run := u.watchRun("Start.")
	run.await(t, "one child is done", func(e *sessionEvent) bool {
		return e.GetChild().GetSession().GetOutcome() == transcriptv1.Outcome_OUTCOME_DONE
	})
	eventually(t, "the other has taken a step", func() bool { return len(model.Requests("delegate")) == 3 })
	_ = run.command.Process.Kill()
	run.wait()

	u.ok("run", "--continue", "Something else.")
	if sent := model.Requests("step")[1]; !sent.Contains("it was killed") || !sent.Contains("→ half of it") || !sent.Contains("All of it.") {
		t.Errorf("the parent was sent %v", sent.Messages)
	}
	if got := len(model.Requests("delegate")); got != 3 {
		t.Errorf("the children have made %d requests", got)
	}
}
