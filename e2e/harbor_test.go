package e2e

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/longhaul/longhaul/internal/atif"
	"github.com/longhaul/longhaul/internal/dockertest"
	"github.com/longhaul/longhaul/internal/llm/llmtest"
	"github.com/longhaul/longhaul/internal/programtest"
)

const harborKey = "sk-only-for-the-host"

// harborTrial is the part of Harbor's result.json that the tests read.
type harborTrial struct {
	Name   string `json:"trial_name"`
	Task   string `json:"task_name"`
	Config struct {
		Agent struct {
			Model  string `json:"model_name"`
			Kwargs struct {
				Window   int32 `json:"context_window"`
				Strategy string
			}
		}
	}
	Usage struct {
		Input    int64    `json:"n_input_tokens"`
		Cached   int64    `json:"n_cache_tokens"`
		Output   int64    `json:"n_output_tokens"`
		Cost     *float64 `json:"cost_usd"`
		Metadata struct{ Outcome string }
	} `json:"agent_result"`
	Verdict   struct{ Rewards map[string]float64 } `json:"verifier_result"`
	Exception struct {
		Type    string `json:"exception_type"`
		Message string `json:"exception_message"`
	} `json:"exception_info"`

	folder string
}

func (trial harborTrial) trajectoryPath() string {
	return filepath.Join(trial.folder, "agent", "trajectory.json")
}

// newHarborUser has settings and a skill of their own, which must not reach a trial.
func newHarborUser(t *testing.T) *user {
	t.Parallel()
	path := programtest.Path(t, "harbor")
	u := newUser(t)
	home := os.Getenv("HOME")
	u.env = append(u.env, "PATH="+path, "AGENTCTL="+u.binary("agentctl"), "HOME="+t.TempDir(), "AGENTCTL_NETWORK=none",
		"XDG_CACHE_HOME="+cmp.Or(os.Getenv("XDG_CACHE_HOME"), home+"/.cache"), "DOCKER_CONFIG="+cmp.Or(os.Getenv("DOCKER_CONFIG"), home+"/.docker"))
	u.writeConfig(`network = "none"`)
	u.sh(`mkdir -p ~/.agents/skills/mine; printf -- '---\nname: mine\ndescription: A private habit\n---\nText\n' >~/.agents/skills/mine/SKILL.md`)
	return u
}

func inHarborFolder(t *testing.T, name string) string {
	path, err := filepath.Abs(filepath.Join("..", "bench", "harbor", name))
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// runHarbor runs a command that fills the folder job, and requires that it leaves no key, process or container.
func (u *user) runHarbor(count int, args ...string) (stdout string, trials []harborTrial) {
	u.t.Helper()
	command := exec.CommandContext(u.t.Context(), "env", args...)
	command.Dir, command.Env = u.workspace, u.env
	result := finish(u.t, command)
	paths, _ := filepath.Glob(filepath.Join(u.workspace, "job", "*", "result.json"))
	if result.status != 0 || len(paths) != count {
		u.t.Fatalf("exit status %d, and %d trials\n%s%s", result.status, len(paths), result.stdout, result.stderr)
	}
	for _, path := range paths {
		trial := readJSON[harborTrial](u.t, path)
		trial.folder = filepath.Dir(path)
		trials = append(trials, trial)
		if left := dockertest.Containers(u.t, "com.docker.compose.project="+strings.ToLower(trial.Name)+"__env"); len(left) > 0 {
			u.t.Errorf("%s left %v", trial.Name, left)
		}
	}
	u.expectSh("grep -rl "+harborKey+" job || true", "")
	u.expectSh(`grep -las "AGENTCTL_DATA_DIR=$PWD/job" /proc/[0-9]*/environ || true`, "")
	return result.stdout, trials
}

func harborCommand(command string) llmtest.Reply {
	return chatCall("", "bash", map[string]any{"command": command})
}

var logRead = regexp.MustCompile(`end of log (\d+)`)

// solveTasks solves both of bench/harbor/tasks. It reads every log first, which outgrows a window of 32,000 tokens.
func solveTasks(r llmtest.Request) llmtest.Reply {
	switch {
	case r.Purpose == "summary":
		return llmtest.Reply{Text: "## Goal\nCount the errors.\n\n## Done\nRead some logs.\n\n## Next steps\nRead the rest."}
	case r.Purpose == "plan" && stepsIn(r) == 0:
		return chatCall("", "context_grep_delete", map[string]any{"pattern": "served from the cache"})
	case r.Purpose == "plan" || strings.Contains(r.Last().Text, "PATH="):
		return llmtest.Reply{Text: "Done."}
	case r.Contains("index.html"):
		return harborCommand(`echo hello >index.html; nohup python3 -m http.server 8000 >/dev/null 2>&1 &
			until curl -s --noproxy '*' 127.0.0.1:8000; do sleep 0.1; done; env`)
	}
	next := 0
	if read := logRead.FindStringSubmatch(r.Last().Text); read != nil {
		last, _ := strconv.Atoi(read[1])
		next = last + 1
	}
	if next < 12 {
		return harborCommand(fmt.Sprintf("cat logs/%d.log; echo end of log %[1]d", next))
	}
	return harborCommand("cat logs/* | grep -c ERROR >answer.txt; env")
}

func TestHarborComparesWindowsAndStrategies(t *testing.T) {
	u := newHarborUser(t)
	model := llmtest.Serve(t, llmtest.Options{Key: harborKey, Window: 200_000, Prices: somePrices}, solveTasks)
	u.env = append(u.env, "OPENAI_BASE_URL="+model.URL, "OPENAI_API_KEY="+harborKey)
	table, trials := u.runHarbor(6, inHarborFolder(t, "compare"), "--path", inHarborFolder(t, "tasks/count-errors"),
		"--model", "openai/"+llmtest.ModelName, "--max-cost", "5", "--output", "job", "--n-concurrent", "3")
	t.Log("\n" + table)

	var billed, sent int64
	for _, trial := range trials {
		given, got := trial.Config.Agent.Kwargs, readJSON[atif.Trajectory](t, trial.trajectoryPath())
		var strategies []string
		for _, step := range got.Steps {
			if compaction := step.Extra.Longhaul.Compaction; compaction != nil {
				strategies = append(strategies, compaction.Strategy)
			}
		}
		if window := got.Extra.Longhaul.Session.ContextWindow; window != cmp.Or(given.Window, 200_000) ||
			(given.Window == 0) != (strategies == nil) || strategies != nil && strategies[0] != given.Strategy {
			t.Errorf("given %+v, Longhaul had a window of %d and compacted by %q", given, window, strategies)
		}
		final, usage := got.FinalMetrics, trial.Usage
		if usage.Input != final.TotalPromptTokens || usage.Cached != final.TotalCachedTokens || usage.Output != final.TotalCompletionTokens || *usage.Cost != *final.TotalCostUSD {
			t.Errorf("Harbor has %+v, and the trajectory %+v", usage, final)
		}
		billed += usage.Input
		window := map[int32]string{0: "full", 32_000: "32,000"}[given.Window]
		if row := fmt.Sprintf(`\| %s +\| %s +\| 1/1 +\| 100%% +\| 0 +\| 0 +\| %d +\|.*\$%.2f`, window, given.Strategy, len(strategies), *usage.Cost); !regexp.MustCompile(row).MatchString(table) {
			t.Errorf("the table has no row like %s", row)
		}
	}
	for _, request := range model.Requests() {
		sent += int64(request.Tokens)
		if body := string(request.Body); strings.Contains(body, harborKey) || strings.Contains(body, "A private habit") {
			t.Fatal("the key or the user's skill reached the task")
		}
	}
	// A summary that the turn's end cuts off is billed by estimate.
	if billed < sent*95/100 || billed > sent*105/100 {
		t.Errorf("Harbor counts %d tokens of %d", billed, sent)
	}
}

func TestHarborRewardsOnlyWhatIsSolved(t *testing.T) {
	u := newHarborUser(t)
	cases := map[string]struct {
		script             func(llmtest.Request) llmtest.Reply
		flags              []string
		timeout            int
		reward             float64
		outcome, exception string
	}{
		"anthropic/solves": {script: solveTasks, reward: 1, outcome: "OUTCOME_DONE"},
		"openai/boasts":    {script: llmtest.InOrder(llmtest.Reply{Text: "It is solved."}), outcome: "OUTCOME_DONE"},
		"openai/dawdles":   {script: llmtest.InOrder(harborCommand("ls")), flags: argv("--max-steps", "1"), outcome: "OUTCOME_INCOMPLETE"},
		"openai/hangs":     {script: llmtest.InOrder(harborCommand("sleep 600")), timeout: 15, outcome: "OUTCOME_INTERRUPTED", exception: "AgentTimeoutError"},
	}
	var agents []map[string]any
	for name, c := range cases {
		provider, modelName, _ := strings.Cut(name, "/")
		model := llmtest.Serve(t, llmtest.Options{Model: modelName, Key: harborKey}, c.script)
		prefix := strings.ToUpper(provider)
		agents = append(agents, map[string]any{
			"import_path": "longhaul_agent:Longhaul", "model_name": name, "override_timeout_sec": cmp.Or(c.timeout, 300),
			"kwargs": map[string]any{"flags": append(argv("--base-url", model.URL), c.flags...)},
			"env":    map[string]string{prefix + "_API_KEY": harborKey},
		})
	}
	job, _ := json.Marshal(map[string]any{"agents": agents})
	if err := os.WriteFile(filepath.Join(u.workspace, "agents.json"), job, 0o600); err != nil {
		t.Fatal(err)
	}
	_, trials := u.runHarbor(2*len(cases), "HARBOR_TELEMETRY=0", "LITELLM_LOCAL_MODEL_COST_MAP=True", "PYTHONDONTWRITEBYTECODE=1", "PYTHONPATH="+inHarborFolder(t, "."),
		"harbor", "run", "--config", "agents.json", "--path", inHarborFolder(t, "tasks"), "--jobs-dir", ".", "--job-name", "job")

	for _, trial := range trials {
		name := trial.Config.Agent.Model
		want, usage := cases[name], trial.Usage
		reward, judged := trial.Verdict.Rewards["reward"]
		if !judged || reward != want.reward || usage.Metadata.Outcome != want.outcome || trial.Exception.Type != want.exception {
			t.Errorf("%s on %s: %+v", name, trial.Task, trial)
			continue
		}
		got := readJSON[atif.Trajectory](t, trial.trajectoryPath())
		if usage.Input == 0 || usage.Input != got.FinalMetrics.TotalPromptTokens || usage.Cost != nil {
			t.Errorf("%s on %s, with no price, used %+v", name, trial.Task, usage)
		}
		// The model printed its variables. Harbor would blank a key in its files, but not in the database, which runHarbor searches too.
		if want.reward == 1 {
			validTrajectory(t, trial.trajectoryPath())
			requireText(t, got.Steps[len(got.Steps)-2].Observation.Results[0].Content.Text(), "PATH=")
		}
	}
}
