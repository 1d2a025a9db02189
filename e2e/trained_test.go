package e2e

import (
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/longhaul/longhaul/internal/dockertest"
	"github.com/longhaul/longhaul/internal/llm"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	trainedName   = "smollm2"
	trainedWindow = 5120
	trainedCheck  = "PYTHONPATH=src python3 -B -W ignore -m unittest"
	trainedTask   = "Three tests fail, because expire() in src/cachetools/__init__.py returns None. " +
		"It must return the list of the (key, value) pairs that it removed. Read that file, and then fix it."
)

// TestTrainedModel judges Longhaul, not the model: a run may leave the task unsolved, but may not break.
func TestTrainedModel(t *testing.T) {
	folder := os.Getenv("LONGHAUL_TRAINED_MODEL")
	if folder == "" {
		t.Skip("scripts/trained-model downloads a model and runs this test")
	}
	window := strconv.Itoa(trainedWindow)
	ollama := func(t *testing.T) string {
		port := freePort(t)
		return startModelServer(t, folder, port, documentedCommand(t, "Ollama", documentedWindow, window),
			"OLLAMA_HOST=127.0.0.1:"+port, "OLLAMA_MODELS="+filepath.Join(folder, "ollama"), "OLLAMA_NO_CLOUD=1")
	}

	t.Run("llama.cpp", func(t *testing.T) {
		newTrainedUser(t, folder).runTask("--base-url", startLlamaServer(t, folder, trainedName+".gguf", trainedWindow))
	})
	t.Run("ollama", func(t *testing.T) {
		newTrainedUser(t, folder).runTask("--base-url", ollama(t), "--model", trainedName)
	})
	t.Run("litellm", func(t *testing.T) {
		port, secret := freePort(t), rand.Text()+rand.Text()
		// Left alone, LiteLLM fetches a list of prices from the internet.
		baseURL := startModelServer(t, folder, port, documentedCommand(t, "LiteLLM", "SECRET", secret, "NAME", trainedName, "URL", ollama(t)),
			"PORT="+port, "LITELLM_LOCAL_MODEL_COST_MAP=True")
		u := newTrainedUser(t, folder)
		u.env = append(u.env, "OPENAI_API_KEY=sk-"+secret)
		u.runTask("--base-url", baseURL, "--context-window", window)
	})
	t.Run("delete", func(t *testing.T) {
		u := newTrainedUser(t, folder)
		analyst{u.user}.write(filepath.Join(u.configDir, "agentctl", "config.toml"), "planner_turns = 3\n")
		u.watch("run", "--base-url", ollama(t), "--strategy", "delete", "--network", "none", "--max-steps", "1", "--max-output", "400",
			"--session", u.importReads(), "Go on.")
		u.report()
		u.checkLog("an unfinished session")
		u.requireAtLeast(1, "SELECT count(*) FROM charges WHERE purpose = 'plan'")
	})
	// agentctl asks only a hosted provider for titles, so this calls the function that it would.
	t.Run("title", func(t *testing.T) {
		client, err := llm.New(llm.Credentials{}, &transcriptv1.Model{Name: trainedName, BaseUrl: ollama(t), ContextWindow: trainedWindow})
		if err != nil {
			t.Fatal(err)
		}
		title, err := llm.Title(t.Context(), client, trainedTask)
		if t.Logf("title: %q", title); err != nil {
			t.Error(err)
		}
	})
	t.Run("analyze", func(t *testing.T) {
		u := newTrainedUser(t, folder)
		analyst{u.user}.write(filepath.Join(u.configDir, "agentctl", "config.toml"), fmt.Sprintf("[analyze]\nimage = %q\niterations = 4\n", dockertest.Debian))
		u.watch("analyze", "--base-url", ollama(t), "Which files contain the text 'def expire'?")
		u.requireAtLeast(1, "SELECT count(*) FROM messages WHERE role = 'assistant'")
	})
}

// trainedUser works on a copy of the repository that scripts/trained-model left in folder.
type trainedUser struct {
	*user
	folder string
}

func newTrainedUser(t *testing.T, folder string) trainedUser {
	u := trainedUser{newUser(t), folder}
	if err := os.CopyFS(u.workspace, os.DirFS(filepath.Join(folder, "repository"))); err != nil {
		t.Fatal(err)
	}
	requireText(t, u.inContainer("! "+trainedCheck), "FAILED (errors=3)")
	return u
}

// watch shows a command's output as it comes, for as long as the model takes. It keeps the transcript.
func (u trainedUser) watch(args ...string) (status int) {
	u.t.Helper()
	u.t.Logf("$ agentctl %.60q", args)
	command := exec.CommandContext(u.t.Context(), u.binary("agentctl"), args...)
	command.Dir, command.Env, command.Stdout, command.Stderr = u.workspace, u.env, os.Stdout, os.Stdout
	err := command.Run()
	for _, id := range query[string](u.user, "SELECT id FROM sessions") {
		transcript := filepath.Join(u.folder, filepath.Base(u.t.Name())+".jsonl")
		if err := os.WriteFile(transcript, []byte(u.ok("sessions", "export", id)), 0o600); err != nil {
			u.t.Fatal(err)
		}
	}
	if status = command.ProcessState.ExitCode(); status != 0 && status != 3 {
		u.report()
		u.t.Fatalf("the run neither finished nor stopped as incomplete: %v", err)
	}
	return status
}

// runTask resumes a model that stops short, as its user would, until the context has been compacted twice.
func (u trainedUser) runTask(flags ...string) {
	u.t.Helper()
	// Reading is several times faster than writing, so pastes fill the window, and replies are kept short.
	const turns, linesAPaste, compactions = 10, 130, 2
	run := slices.Concat([]string{"run", "--network", "none", "--until", trainedCheck, "--max-output", "400"}, flags)
	status := u.watch(append(run, "--max-steps", "2", trainedTask)...)
	for turn := range turns {
		if status == 0 || query[int](u.user, "SELECT count(*) FROM compactions")[0] >= compactions {
			break
		}
		paste := u.inContainer(fmt.Sprintf("cat tests/test_ttl.py tests/test_tlru.py src/cachetools/__init__.py | sed -n '%d,+%dp'", turn*linesAPaste+1, linesAPaste-1))
		status = u.watch(append(run, "--max-steps", "1", "--continue", paste+"\n\nThe tests still fail. That is a part of the project. Go on.")...)
	}
	u.report()
	u.requireNoContainer()

	solved := strings.HasSuffix(u.inContainer(trainedCheck+" || true"), "\nOK")
	u.t.Logf("solved: %t", solved)
	if status == 0 && !solved {
		u.t.Error("the exit status is 0, but the tests fail")
	}
	u.checkLog("an unfinished session")
	u.requireAtLeast(1, "SELECT count(*) FROM messages WHERE tool_status = 'ok'")
	if status != 0 {
		u.requireAtLeast(compactions, "SELECT count(*) FROM compactions")
	}
}

// importReads makes a session that is full of tool results, which a deletion plan may take out.
func (u trainedUser) importReads() (id string) {
	const reads, lines = 16, 30
	log := fmt.Sprintf(`{"role":"user","content":%q}`+"\n", trainedTask)
	for i := range reads {
		command := fmt.Sprintf("sed -n '%d,+%dp' src/cachetools/__init__.py", i*lines+1, lines-1)
		log += fmt.Sprintf(`{"role":"assistant","tool_calls":[{"id":"c%[1]d","type":"function","function":{"name":"bash","arguments":%[2]q}}]}
{"role":"tool","tool_call_id":"c%[1]d","content":%[3]q}
`, i, fmt.Sprintf(`{"command":%q}`, command), u.inContainer(command))
	}
	file := filepath.Join(u.t.TempDir(), "reads.jsonl")
	analyst{u.user}.write(file, log)
	return strings.TrimSpace(u.ok("sessions", "import", file))
}

// report prints the figures of docs/providers.md.
func (u trainedUser) report() {
	for _, figure := range [][2]string{
		{"replies", "SELECT count(*) FROM messages WHERE role = 'assistant'"},
		{"calls", "SELECT count(*) || ' ' || tool_name || ' ' || tool_status FROM messages WHERE role = 'tool' GROUP BY tool_name, tool_status"},
		{"compactions", "SELECT triggered_by || ' ' || strategy || ' ' || tokens_before || '→' || tokens_after FROM compactions ORDER BY number"},
		{"requests", `SELECT printf('%d %s (%d in, %d%% cached, %d out)', count(*), purpose, sum(input_tokens),
			100 * sum(cached_tokens) / sum(input_tokens), sum(output_tokens)) FROM charges GROUP BY purpose`},
	} {
		u.t.Logf("%s: %s", figure[0], strings.Join(query[string](u.user, figure[1]), ", "))
	}
}
