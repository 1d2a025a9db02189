package e2e

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// greedyAnalysis asks for far more than any budget allows, and then tells how many replies it got.
func greedyAnalysis(request llmtest.Request) llmtest.Reply {
	switch {
	case request.Purpose == "subquery":
		// Each reply is as long as it may be.
		return llmtest.Reply{Text: strings.TrimSpace(strings.Repeat(" yes", request.MaxOutput))}
	case request.Contains("This is your last reply"):
		return pythonCell(pythonAnswer(`f"{sum(reply.startswith('yes') for reply in replies)} were read"`))
	case slices.Contains(request.Tools, "analyze"):
		return llmtest.Reply{Calls: []llmtest.Call{{Name: "analyze", Arguments: `{"question":"Read it all."}`}}}
	}
	return pythonCell(`replies = llm_query_batched(["word " * 1000] * 200)`)
}

func TestAnalyzeStopsWithinEachBudget(t *testing.T) {
	for name, c := range map[string]struct {
		setting, spent string
		least, most    float64
	}{
		"max_tokens":   {"max_tokens = '40k'", "sum(input_tokens + output_tokens)", 32_000, 40_000},
		"max_cost":     {"max_cost = 0.25", "sum(cost_usd)", 0.2, 0.25},
		"max_subcalls": {"max_subcalls = 11", "sum(purpose = 'subquery')", 11, 11},
	} {
		t.Run(name, func(t *testing.T) {
			a := newAnalyst(t, c.setting+"\nconcurrency = 16\n[analyze.worker]\nmax_output_tokens = 1000")
			model := a.serveModel(llmtest.Options{Window: 32_000, Prices: &transcriptv1.Prices{Input: 2, CachedInput: 2, CacheWrite: 2, Output: 10}}, greedyAnalysis)
			result := a.run("analyze", "Read it all.")
			a.expect(result.stdout, "[incomplete: ", "(analyze."+name+")", fmt.Sprintf("\n%d were read", len(model.Requests("subquery"))))
			spent, charges := query[float64](a.user, "SELECT "+c.spent+" FROM charges")[0], query[int](a.user, "SELECT count(*) FROM charges")[0]
			if result.status != 3 || spent < c.least || spent > c.most || charges != len(model.Requests()) {
				t.Errorf("status %d; spent %v in %d of %d requests\n%s", result.status, spent, charges, len(model.Requests()), result.stderr)
			}
		})
	}
}

func TestAnalyzeToolStaysWithinTheTurnsCost(t *testing.T) {
	a := newAnalyst(t, "tool = true\n[analyze.worker]\nmax_output_tokens = 1000")
	model := a.serveModel(llmtest.Options{Window: 32_000, Prices: &transcriptv1.Prices{Input: 2, Output: 10}}, greedyAnalysis)
	a.run("run", "--max-cost", "0.25", "--max-steps", "1", "Read it all.")
	if spent := query[float64](a.user, "SELECT sum(cost_usd) FROM charges GROUP BY session_id ORDER BY 1 DESC")[0]; spent < 0.15 || spent > 0.25 {
		t.Errorf("the turn cost $%v, in %d requests", spent, len(model.Requests()))
	}
}

func TestAnalyzeStopsAtItsTime(t *testing.T) {
	a := newAnalyst(t, "max_time = '6s'")
	a.serveModel(llmtest.Options{}, pythonCells(
		func(llmtest.Request) llmtest.Reply { return llmtest.Reply{Hang: true} },
		`answer["content"] = "a first guess"`, `llm_query("Take your time.")`))
	result := a.run("analyze", "Think.")
	if a.expect(result.stdout, "(analyze.max_time)]\na first guess"); result.status != 3 {
		t.Errorf("%+v", result)
	}
	a.requireNoContainer()
}

func TestAnalyzeAsksForTheBestAnswerAtItsOwnLimits(t *testing.T) {
	for name, reply := range map[string]llmtest.Reply{"iterations": pythonCell("1 + 1"), "consecutive_errors": pythonCell("1 / 0")} {
		t.Run(name, func(t *testing.T) {
			a := newAnalyst(t, name+" = 3")
			model := a.serveModel(llmtest.Options{}, llmtest.InOrder(reply, llmtest.Reply{Text: "Let me see."}, reply, llmtest.Reply{Text: "Probably two."}))
			result := a.run("analyze", "Add.")
			a.expect(result.stdout, "(analyze."+name+")]\nProbably two.")
			if result.status != 3 || len(model.Requests()) != 4 {
				t.Errorf("%d requests, %+v", len(model.Requests()), result)
			}
		})
	}
}

func TestAnalyzeIsStoredWhenInterrupted(t *testing.T) {
	a := newAnalyst(t, "")
	model := a.serveModel(llmtest.Options{}, pythonCells(
		func(llmtest.Request) llmtest.Reply { return llmtest.Reply{Hang: true} },
		`answer["content"] = "a first " + "guess"`, `llm_query("Take your time.")`))
	command := a.command("analyze", "Think.")
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	eventually(t, "the sub-call is made", func() bool { return len(model.Requests("subquery")) > 0 })
	if err := command.Process.Signal(os.Interrupt); err != nil {
		t.Fatal(err)
	}
	if err := command.Wait(); command.ProcessState.ExitCode() != 130 {
		t.Errorf("it ended with %v", err)
	}
	id := query[string](a.user, "SELECT id FROM sessions")[0]
	a.expect(a.ok("sessions", "list"), "interrupted")
	a.expect(a.ok("sessions", "export", id), "a first guess")
	a.requireNoContainer()

	// The strict server would refuse a history that has a call without a result.
	a.serveModel(llmtest.Options{}, llmtest.InOrder(llmtest.Reply{Text: "Carried on."}))
	a.expect(a.ok("run", "--session", id, "Go on."), "Carried on.")
}

func TestAnalyzeFailsAtOnceWhenTheWorkerIsRefused(t *testing.T) {
	a := newAnalyst(t, "concurrency = 1")
	model := a.serveModel(llmtest.Options{Window: 32_000}, func(request llmtest.Request) llmtest.Reply {
		if request.Purpose == "subquery" {
			return llmtest.Reply{Status: 402, Error: "the balance is empty"}
		}
		return pythonCell("llm_query_batched(['word'] * 50)\n" + pythonAnswer(`"all is well"`))
	})
	if result := a.run("analyze", "Read it all."); result.status != 1 || !strings.Contains(result.stderr, "balance is empty") || len(model.Requests()) != 2 {
		t.Errorf("got %+v after %d requests", result, len(model.Requests()))
	}
}
