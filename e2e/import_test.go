package e2e

import (
	"bytes"
	"cmp"
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
	"github.com/longhaul/longhaul/internal/programtest"
)

const (
	importWindow = 16_000
	ourSummary   = "The agent read a few files and looked at a picture. It wrote the notes and edited one source file, while another edit failed. " +
		"Then it printed long runs of numbers, which showed nothing of use. A wait for the build was interrupted. What is left is to polish the notes."
)

// The files hold their makers' prompts, so the real programs write them anew for each run.
func TestImportTheFilesOfOtherAgents(t *testing.T) {
	t.Parallel()
	for _, agent := range []struct {
		name   string
		record func(*testing.T) recorded
		// words is all that the user typed and did not rewind. converter is Harbor's class for the agent.
		words     []string
		converter string
		todos     bool
	}{
		{"claude", recordClaude, []string{firstWords, stoppedWords, "Ask me.", steerWords, "/tidy the docs", "Go on.", lastWords}, "claude_code.ClaudeCode", true},
		{"codex", func(t *testing.T) recorded { return recordCodex(t, "gpt-5.5", false) }, []string{firstWords, stoppedWords, "Go on.", lastWords}, "codex.Codex", true},
		{"codex with scripts", func(t *testing.T) recorded { return recordCodex(t, "gpt-6.3-astra", true) }, []string{firstWords, stoppedWords, "Go on.", lastWords}, "", true},
		{"pi", recordPi, []string{firstWords, stoppedWords, "Go on.", lastWords}, "", false},
	} {
		t.Run(agent.name, func(t *testing.T) {
			t.Parallel()
			u, left := newUser(t), agent.record(t)

			id := u.importFile(left.file)
			if got := u.usersWords(id); !slices.Equal(got, agent.words) {
				t.Errorf("the user's words are %q, want %q", got, agent.words)
			}
			if exported := u.ok("sessions", "export", id); strings.Contains(exported, rewoundWords) || strings.Contains(exported, theirThought) || !strings.Contains(exported, theirSummary) {
				t.Error("the session has rewound words or thinking, or lacks the summary")
			}
			for _, api := range []string{"chat", "responses", "anthropic"} {
				id = u.importFile(left.file)
				checkpoint := u.goOn(id, api, agent.todos)
				if agent.name == "claude" && !strings.Contains(checkpoint, answerWords) {
					t.Errorf("the user's answer is not in %s", checkpoint)
				}
			}

			// Longhaul's own trajectory of the session, with a compaction in it, gives the same again, but for images.
			again := u.importFile(u.scratchFile([]byte(u.ok("sessions", "export", "--atif", id))))
			copied := strings.Split(u.ok("sessions", "export", again), "\n")
			for i, line := range strings.Split(strings.TrimSpace(u.ok("sessions", "export", id)), "\n") {
				if !strings.Contains(line, "image_url") && copied[i] != line {
					t.Fatalf("through ATIF, %.300s became %.300s", line, copied[i])
				}
			}

			id = u.importFile(u.scratchFile(left.earlyBody))
			if got := u.usersWords(id); len(got) < 3 || !slices.Equal(got, agent.words[:len(got)]) {
				t.Errorf("the user's words in the request are %q", got)
			}
			u.goOn(id, "anthropic", agent.todos)

			// After a compaction, a request has the summary in a message of the user's.
			var pretty bytes.Buffer
			if err := json.Indent(&pretty, left.lastBody, "", "  "); err != nil {
				t.Fatal(err)
			}
			for _, data := range []string{pretty.String(), gjson.GetBytes(left.lastBody, "[messages,input].0").Raw} {
				got := u.usersWords(u.importFile(u.scratchFile([]byte(data))))
				if !slices.Contains(got, lastWords) || slices.ContainsFunc(got, func(words string) bool { return !slices.Contains(agent.words, words) }) {
					t.Errorf("the user's words in the compacted request are %q", got)
				}
			}

			if agent.converter != "" {
				id = u.importFile(harborsATIF(t, agent.converter, cmp.Or(left.firstFile, left.file)))
				if got := u.usersWords(id); got[0] != firstWords || strings.Contains(strings.Join(got, ""), theirRules) || strings.Contains(strings.Join(got, ""), theirSummary) {
					t.Errorf("the user's words in the trajectory are %q", got)
				}
				u.goOn(id, "responses", agent.todos)
			}
		})
	}
}

func TestImportKeepsTypedWordsThatLookLikeAnAgents(t *testing.T) {
	t.Parallel()
	u, a := newUser(t), newClaude(t)
	words := []string{"<user_instructions>Never touch prod.</user_instructions>\nFix the bug", "Stop hook feedback: is all that it prints."}
	for _, prompt := range words {
		a.run([]string{"claude", "-p", prompt, "--continue"})
	}
	id := u.importFile(a.sessionFile(".claude/projects/*/*.jsonl"))
	for _, id := range []string{id, u.importFile(u.scratchFile([]byte(u.ok("sessions", "export", "--atif", id))))} {
		if got := u.usersWords(id); !slices.Equal(got, words) {
			t.Errorf("the user's words are %q", got)
		}
	}
}

func TestImportRefusesAnUnknownKindWithThoseThatWork(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	result := u.run("sessions", "import", u.scratchFile([]byte(`{"event":"start"}`)))
	if result.status != 2 || !strings.Contains(result.stderr, "Claude Code, Codex or pi as it lies on disk, an ATIF trajectory") {
		t.Errorf("got %+v", result)
	}
}

func (u *user) scratchFile(data []byte) string {
	path := filepath.Join(u.t.TempDir(), "saved.json")
	if err := os.WriteFile(path, data, 0o600); err != nil {
		u.t.Fatal(err)
	}
	return path
}

func (u *user) importFile(path string) (id string) {
	u.t.Helper()
	return strings.TrimSpace(u.ok("sessions", "import", path))
}

func (u *user) usersWords(id string) (words []string) {
	u.t.Helper()
	for line := range strings.Lines(u.ok("sessions", "export", id)) {
		if gjson.Get(line, "role").Str == "user" {
			words = append(words, cmp.Or(gjson.Get(line, "content").Str, gjson.Get(line, "content.0.text").Str))
		}
	}
	return words
}

// goOn continues an imported session in a small window, and gives the checkpoint that the model
// was sent. The server fails the test on a request that its provider would refuse.
func (u *user) goOn(id, api string, todos bool) (checkpoint string) {
	u.t.Helper()
	server := u.serveModel(llmtest.Options{Window: importWindow}, func(r llmtest.Request) llmtest.Reply {
		switch {
		case r.Purpose != "step":
			return llmtest.Reply{Text: ourSummary}
		case r.Last().Role != "tool":
			return llmtest.Reply{Calls: []llmtest.Call{{ID: "ours", Name: "bash", Arguments: `{"command":"echo ` + id + ` | tee after.txt"}`}}}
		}
		return llmtest.Reply{Text: "Finished."}
	})
	result := u.run("run", "--session", id, "--api", api, "--context-window", strconv.Itoa(importWindow), "Carry on.")
	if u.t.Log(result.stderr); result.status != 0 {
		u.t.Fatalf("%s: exit status %d", api, result.status)
	}
	if data, _ := os.ReadFile(filepath.Join(u.workspace, "after.txt")); string(data) != id+"\n" {
		u.t.Errorf("%s: the model's command left %q", api, data)
	}
	if slices.ContainsFunc(server.Requests(), func(r llmtest.Request) bool { return r.Overflowed }) {
		u.t.Errorf("%s: a request was over the window", api)
	}
	checkpoint = server.Requests("step")[0].Messages[0].Text
	changed := regexp.MustCompile(`(?s)Files changed\n(.*?)(?:\n\n|$)`).FindStringSubmatch(checkpoint)
	if changed == nil || !slices.Equal(slices.Sorted(slices.Values(regexp.MustCompile(`\S+\.txt`).FindAllString(changed[1], -1))), []string{"notes.txt", "src/edited.txt"}) {
		u.t.Errorf("%s: the changed files are wrong in %s", api, checkpoint)
	}
	wanted := []string{firstWords, stoppedWords, ourSummary, "\nshot.png"}
	if todos {
		wanted = append(wanted, "[done] Draft", "[active] Polish")
	}
	for _, want := range wanted {
		if !strings.Contains(checkpoint, want) {
			u.t.Errorf("%s: %q is not in %s", api, want, checkpoint)
		}
	}
	for _, unwanted := range []string{theirRules, theirSummary, childsTask, "Drop"} {
		if strings.Contains(checkpoint, unwanted) {
			u.t.Errorf("%s: %q is in %s", api, unwanted, checkpoint)
		}
	}
	return checkpoint
}

// harborsATIF converts a session file as Harbor does at the end of a trial.
func harborsATIF(t *testing.T, converter, file string) string {
	const script = `
import importlib, json, pathlib, shutil, sys
module, name = sys.argv[1].split(".")
folder = pathlib.Path(sys.argv[3])
shutil.copy(sys.argv[2], folder)
agent = getattr(importlib.import_module("harbor.agents.installed." + module), name)(logs_dir=folder)
(folder / "trajectory.json").write_text(json.dumps(agent._convert_events_to_trajectory(folder).to_json_dict(), indent=2))
`
	folder := t.TempDir()
	command := programtest.Command(t, "harbor", "python", "-c", script, converter, file, folder)
	command.Env = append(command.Env, "HOME="+t.TempDir(), "HARBOR_TELEMETRY=0", "LITELLM_LOCAL_MODEL_COST_MAP=True")
	if result := finish(t, command); result.status != 0 {
		t.Fatalf("%+v", result)
	}
	return filepath.Join(folder, "trajectory.json")
}
