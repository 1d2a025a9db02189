package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"image"
	"image/png"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/longhaul/longhaul/internal/atif"
	"github.com/longhaul/longhaul/internal/llm/llmtest"
	"github.com/longhaul/longhaul/internal/programtest"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

var somePrices = &transcriptv1.Prices{Input: 2, CachedInput: 0.5, Output: 8}

func readJSON[T any](t *testing.T, path string) (value T) {
	t.Helper()
	text, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(text, &value)
	}
	if err != nil {
		t.Fatal(err)
	}
	return value
}

// validTrajectory reads a file that Harbor's validator accepts.
func validTrajectory(t *testing.T, path string) atif.Trajectory {
	t.Helper()
	validator := programtest.Command(t, "harbor", "python", "-m", "harbor.utils.trajectory_validator", path)
	validator.Env = append(validator.Env, "HOME="+t.TempDir(), "HARBOR_TELEMETRY=0")
	if result := finish(t, validator); result.status != 0 {
		t.Fatalf("Harbor refuses the trajectory:\n%s%s", result.stdout, result.stderr)
	}
	return readJSON[atif.Trajectory](t, path)
}

func (u *user) trajectory(id string) (_ atif.Trajectory, folder string) {
	u.t.Helper()
	folder = filepath.Join(u.t.TempDir(), "new")
	u.ok("sessions", "export", id, "--atif", "--into", folder)
	return validTrajectory(u.t, filepath.Join(folder, "trajectory.json")), folder
}

func stepWith(t *testing.T, trajectory atif.Trajectory, text string) atif.Step {
	t.Helper()
	at := slices.IndexFunc(trajectory.Steps, func(step atif.Step) bool { return strings.Contains(step.Message.Text(), text) })
	if at < 0 {
		t.Fatalf("no step says %q", text)
	}
	return trajectory.Steps[at]
}

// addUp sums the steps, the compactions and the sub-agents.
func addUp(trajectory atif.Trajectory) (input, cached, output int64, cost float64) {
	for _, step := range trajectory.Steps {
		metrics := step.Metrics
		if compaction := step.Extra.Longhaul.Compaction; compaction != nil {
			metrics = compaction.Metrics
		}
		if metrics != nil {
			input, cached, output, cost = input+metrics.PromptTokens, cached+metrics.CachedTokens, output+metrics.CompletionTokens, cost+*metrics.CostUSD
		}
	}
	for _, child := range trajectory.Subagents {
		i, c, o, usd := addUp(child)
		input, cached, output, cost = input+i, cached+c, output+o, cost+usd
	}
	return input, cached, output, cost
}

func TestATIFHoldsAWholeSession(t *testing.T) {
	t.Parallel()
	programtest.Path(t, "harbor")
	u := newUser(t)
	var picture bytes.Buffer
	if err := png.Encode(&picture, image.NewGray(image.Rect(0, 0, 4, 4))); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(u.workspace, "dot.png"), picture.Bytes(), 0o644); err != nil {
		t.Fatal(err)
	}
	var reviews atomic.Int32
	steps := llmtest.InOrder(
		llmtest.Reply{Text: "Looking.", Reasoning: "First the numbers.", Calls: []llmtest.Call{
			{Name: "bash", Arguments: `{"command": "seq 20000 | tee numbers"}`},
			{Name: "read_file", Arguments: `{"path": "dot.png"}`},
			{Name: "read_file", Arguments: `{"path": `},
		}},
		llmtest.Reply{Text: "Handing out.", Calls: []llmtest.Call{delegation(1), delegation(2)}},
		llmtest.Reply{Text: "First answer."},
		llmtest.Reply{Text: "Second answer."},
		llmtest.Reply{Text: "Waiting.", Calls: []llmtest.Call{{Name: "bash", Arguments: `{"command": "touch waiting; sleep 600"}`}}},
		llmtest.Reply{Text: "The fork's own."},
	)
	model := u.serveModel(llmtest.Options{Window: 64_000, Prices: somePrices}, func(r llmtest.Request) llmtest.Reply {
		switch r.Purpose {
		case "step":
			return steps(r)
		case "review":
			return chatCall("", "verdict", map[string]any{"approve": reviews.Add(1) > 1, "findings": "a number is missing"})
		case "delegate":
			return llmtest.Reply{Text: "Report on " + r.Last().Text}
		}
		return llmtest.Reply{Text: "## Goal\nCount.\n\n## Done\nThe numbers were listed.\n\n## Next steps\nWait."}
	})
	u.ok("run", "--review", "--reasoning-effort", "low", "--attach", "dot.png", "--keep-messages", "1", "--keep-tokens", "1", "Count \u009b31m")
	id := query[string](u, "SELECT id FROM sessions ORDER BY rowid")[0]
	u.chatLines(0, argv("--session", id), argv("/pin Keep it short"))
	u.ok("compact", id)
	waiting := u.watchRun("--session", id, "Wait")
	u.awaitFile("waiting")
	if err := waiting.command.Process.Signal(os.Interrupt); err != nil {
		t.Fatal(err)
	}
	waiting.wait()

	got, folder := u.trajectory(id)
	if first := got.Steps[0]; first.Extra.Longhaul.Kind != atif.KindSystemPrompt || first.Message.Text() != model.Requests("step")[0].System {
		t.Errorf("the first step is %+v", first)
	}
	if prompt := stepWith(t, got, "Count"); prompt.Source != atif.SourceUser || len(prompt.Message) != 2 {
		t.Errorf("the prompt is %+v", prompt)
	} else if saved, _ := os.ReadFile(filepath.Join(folder, prompt.Message[1].Source.Path)); !bytes.Equal(saved, picture.Bytes()) {
		t.Errorf("the image is %q", saved)
	}
	if pin := stepWith(t, got, "Keep it short"); pin.Source != atif.SourceUser || pin.Extra.Longhaul.Kind != atif.KindPin {
		t.Errorf("the pin is %+v", pin)
	}
	if notice := stepWith(t, got, "a number is missing"); notice.Source != atif.SourceSystem || notice.Extra.Longhaul.Kind != atif.KindNotice {
		t.Errorf("the notice is %+v", notice)
	}
	looking := stepWith(t, got, "Looking.")
	results := looking.Observation.Results
	if looking.ReasoningContent != "First the numbers." || looking.ReasoningEffort != "low" || len(results) != 3 {
		t.Fatalf("the first reply is %.200v", looking)
	}
	if whole := "\n9999\n10000\n"; !strings.Contains(results[0].Content.Text(), whole) || model.Requests("step")[1].Contains(whole) {
		t.Error("the long result should be capped for the model, and whole in the trajectory")
	}
	if shown := results[1].Content; shown[len(shown)-1].Type != atif.PartImage || results[1].Extra.Longhaul.Status != "" || results[2].Extra.Longhaul.Status != atif.StatusError {
		t.Errorf("the image and the failure are %+v", results[1:])
	}
	if cut := stepWith(t, got, "Waiting.").Observation.Results[0]; cut.Extra.Longhaul.Status != atif.StatusInterrupted {
		t.Errorf("the interrupted call is %+v", cut)
	}

	compaction := stepWith(t, got, "Compacted")
	requireText(t, compaction.Observation.Results[0].Content.Text(), "The numbers were listed.")
	if details := compaction.Extra.Longhaul.Compaction; compaction.Extra.ContextManagement.Type != "compaction" || details.Strategy != "summary" ||
		slices.Contains(details.KeptSteps, looking.StepID) || !slices.Contains(details.KeptSteps, compaction.StepID-1) {
		t.Errorf("the compaction at step %d is %+v", compaction.StepID, details)
	}

	child := func(result atif.Result) atif.Trajectory {
		return got.Subagents[slices.IndexFunc(got.Subagents, func(child atif.Trajectory) bool { return child.TrajectoryID == result.Subagents[0].TrajectoryID })]
	}
	for i, result := range stepWith(t, got, "Handing out.").Observation.Results {
		stepWith(t, child(result), fmt.Sprint("Report on Read part ", i+1))
	}
	for _, answer := range []string{"First answer.", "Second answer."} {
		if kind := child(stepWith(t, got, answer).Observation.Results[0]).Extra.Longhaul.Session.Child; kind != "reviewer" {
			t.Errorf("%q was judged by a %q", answer, kind)
		}
	}

	var sent int64
	for _, request := range model.Requests() {
		sent += int64(request.Tokens)
	}
	input, cached, output, cost := addUp(got)
	bill := query[float64](u, "SELECT cost_usd FROM sessions WHERE id = ?", id)[0]
	if final := got.FinalMetrics; final.TotalPromptTokens != sent || input != sent || final.TotalCachedTokens != cached || cached == 0 ||
		final.TotalCompletionTokens != output || *final.TotalCostUSD != bill || math.Abs(cost-bill) > 1e-9 {
		t.Errorf("the totals are %+v and the parts %v, for %d tokens and $%v", final, []any{input, cached, output, cost}, sent, bill)
	}

	// On standard output there is no place for an image, and a terminal may be reading.
	printed := u.run("sessions", "export", id, "--atif")
	requireText(t, printed.stderr, "--into FOLDER")
	requireText(t, printed.stdout, `[image \"dot.png\" left out`, `Count \u009b31m`)
	alone := filepath.Join(t.TempDir(), "alone.json")
	if err := os.WriteFile(alone, []byte(printed.stdout), 0o600); err != nil {
		t.Fatal(err)
	}
	validTrajectory(t, alone)

	u.ok("sessions", "fork", id)
	forkID := u.latestID()
	u.ok("run", "--session", forkID, "Go on")
	fork, _ := u.trajectory(forkID)
	if input, _, _, _ := addUp(fork); input == 0 || input != fork.FinalMetrics.TotalPromptTokens || len(fork.Subagents) > 0 ||
		!stepWith(t, fork, "Waiting.").IsCopiedContext || stepWith(t, fork, "Go on").IsCopiedContext {
		t.Errorf("the fork's steps have %d tokens, and it has %+v", input, fork.FinalMetrics)
	}
}

func TestATIFOfAnImportedSessionAndAnUnknownPrice(t *testing.T) {
	t.Parallel()
	programtest.Path(t, "harbor")
	u := newUser(t)
	u.serveModel(llmtest.Options{}, llmtest.InOrder(llmtest.Reply{Text: "Went on."}))
	u.sh(`cat >old.jsonl <<'END'
{"role": "user", "content": "List it"}
{"role": "assistant", "content": "Listing.", "tool_calls": [{"id": "a", "type": "function", "function": {"name": "ls", "arguments": "[1]"}}]}
END`)
	u.ok("sessions", "import", "old.jsonl")
	id := u.latestID()
	imported, _ := u.trajectory(id)
	if step := stepWith(t, imported, "Listing."); step.Metrics != nil || step.Observation.Results[0].Extra.Longhaul.Status != atif.StatusInterrupted {
		t.Errorf("the imported reply is %+v", step)
	}

	u.ok("run", "--session", id, "Go on")
	continued, folder := u.trajectory(id)
	if step, final := stepWith(t, continued, "Went on."), continued.FinalMetrics; step.Metrics.CostUSD != nil || final.TotalCostUSD != nil || final.TotalPromptTokens == 0 {
		t.Errorf("with no price, the step has %+v and the session %+v", step.Metrics, final)
	}

	u.sh(`ln -sf "$PWD/old.jsonl" ` + filepath.Join(folder, "trajectory.json"))
	u.ok("sessions", "export", id, "--atif", "--into", folder)
	u.expectSh("grep -c role old.jsonl", "2")
	u.expectExit(2, argv("sessions", "export", id, "--atif", "--html"), "not both")
	u.expectExit(2, argv("sessions", "export", id, "--into", folder), "needs --atif")
}
