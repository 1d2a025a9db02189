package main

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/longhaul/longhaul/internal/dockertest"
	"github.com/longhaul/longhaul/internal/llm/llmtest"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// patience ends a wait that would hang. It is no judgement of speed.
const patience = 2 * time.Minute

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"agentctl": main})
}

// TestWithoutEngine runs the scripts that must work where there is no Docker.
func TestWithoutEngine(t *testing.T) {
	runScripts(t, "testdata/no-engine", func(env *testscript.Env) {
		env.Setenv("DOCKER_HOST", "unix://"+filepath.Join(env.WorkDir, "no-engine.sock"))
	})
}

func TestWithEngine(t *testing.T) {
	dockertest.Require(t)
	host := dockertest.Docker(t, "context", "inspect", "--format", "{{.Endpoints.docker.Host}}")
	runScripts(t, "testdata/engine", func(env *testscript.Env) {
		env.Setenv("DOCKER_HOST", host)
		env.Setenv("AGENTCTL_IMAGE", dockertest.Busybox)
	})
}

// runScripts starts each script in a new workspace, which holds the script's files under project/.
// Those under config/ are the user's. The model at $MODEL does as obey says.
func runScripts(t *testing.T, folder string, setup func(*testscript.Env)) {
	testscript.Run(t, testscript.Params{
		Dir:                 folder,
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			t := env.T().(testing.TB)
			// A socket's path must be short, and a test's own folder has a long name.
			data, err := os.MkdirTemp("", "agentctl")
			if err != nil {
				return err
			}
			t.Cleanup(func() { os.RemoveAll(data) })
			model := llmtest.Serve(t, llmtest.Options{Window: 32_000, Prices: &transcriptv1.Prices{Input: 1, CachedInput: 0.1, Output: 4}}, obey)
			env.Values["model"], env.Cd = model, dockertest.Workspace(t)
			env.Vars = append(env.Vars, "HOME="+filepath.Join(env.WorkDir, "home"), "XDG_CONFIG_HOME="+filepath.Join(env.WorkDir, "config"),
				"AGENTCTL_DATA_DIR="+data, "DATA="+data, "PROJECT="+env.Cd, "MODEL="+model.URL, "AGENTCTL_BASE_URL="+model.URL)
			setup(env)
			project := filepath.Join(env.WorkDir, "project")
			if err := os.MkdirAll(project, 0o755); err != nil {
				return err
			}
			return os.CopyFS(env.Cd, os.DirFS(project))
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			"exits": exits, "capture": capture, "sent": sent, "jsonl": jsonl,
			"await": await, "freeport": freePort, "await-port": awaitPort,
		},
	})
}

// obey takes its steps from the first line of the latest prompt, where " ; " parts them: "bash COMMAND",
// "call TOOL JSON", "say TEXT" (with Go's escapes) and "refuse". After the last it says "finished".
func obey(request llmtest.Request) llmtest.Reply {
	if request.Purpose == "summary" {
		return llmtest.Reply{Text: "## Goal\nA scripted summary"}
	}
	if request.Purpose != "step" {
		return llmtest.Reply{Text: "A scripted " + request.Purpose}
	}
	var steps []string
	for _, message := range request.Messages {
		if message.Role == "user" && !strings.HasPrefix(message.Text, "Today is ") {
			line, _, _ := strings.Cut(message.Text, "\n")
			steps = strings.Split(line, " ; ")
		} else if message.Role == "assistant" && len(steps) > 0 {
			steps = steps[1:]
		}
	}
	switch verb, rest, _ := strings.Cut(append(steps, "")[0], " "); verb {
	case "bash":
		arguments, _ := json.Marshal(map[string]string{"command": rest})
		return llmtest.Reply{Calls: []llmtest.Call{{Name: "bash", Arguments: string(arguments)}}}
	case "call":
		name, arguments, _ := strings.Cut(rest, " ")
		return llmtest.Reply{Calls: []llmtest.Call{{Name: name, Arguments: arguments}}}
	case "say":
		text, _ := strconv.Unquote(`"` + rest + `"`)
		return llmtest.Reply{Text: text}
	case "refuse":
		return llmtest.Reply{Status: 400, Error: "the script refuses"}
	}
	return llmtest.Reply{Text: "finished"}
}

// exits STATUS ARGS... runs agentctl, and requires that exit status.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	got := "0"
	if err := ts.Exec("agentctl", args[1:]...); err != nil {
		got = strings.TrimPrefix(err.Error(), "exit status ")
	}
	if got != args[0] {
		ts.Fatalf("exit status %s, want %s", got, args[0])
	}
}

// capture NAME FILE PATTERN sets a variable to the pattern's first group.
func capture(ts *testscript.TestScript, _ bool, args []string) {
	match := regexp.MustCompile("(?m)" + args[2]).FindStringSubmatch(ts.ReadFile(args[1]))
	if match == nil {
		ts.Fatalf("no match for %s in %s", args[2], args[1])
	}
	ts.Setenv(args[0], match[1])
}

// sent [PURPOSE] prints the number of requests of that purpose (by default, steps), and then the last of them.
func sent(ts *testscript.TestScript, _ bool, args []string) {
	requests := ts.Value("model").(*llmtest.Server).Requests(append(args, "step")[0])
	fmt.Fprintln(ts.Stdout(), "requests:", len(requests))
	for _, request := range requests[max(len(requests)-1, 0):] {
		fmt.Fprintf(ts.Stdout(), "model: %s\nsystem: %s\ntools: %v\n", request.Model, request.System, request.Tools)
		for _, message := range request.Messages {
			fmt.Fprintf(ts.Stdout(), "%s (%d images): %s\n", message.Role, message.Images, message.Text)
		}
	}
}

// [!] await GLOB waits until a file matches, or until none does.
func await(ts *testscript.TestScript, gone bool, args []string) {
	eventually(ts, func() bool {
		matches, err := filepath.Glob(ts.MkAbs(args[0]))
		ts.Check(err)
		return (len(matches) == 0) == gone
	})
}

// freeport NAME sets a variable to a port on loopback that is not in use.
func freePort(ts *testscript.TestScript, _ bool, args []string) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	ts.Check(err)
	defer listener.Close()
	ts.Setenv(args[0], strconv.Itoa(listener.Addr().(*net.TCPAddr).Port))
}

// await-port PORT waits until the script's server listens there.
func awaitPort(ts *testscript.TestScript, _ bool, args []string) {
	eventually(ts, func() bool {
		conn, err := net.Dial("tcp", "127.0.0.1:"+args[0])
		return err == nil && conn.Close() == nil
	})
}

func eventually(ts *testscript.TestScript, holds func() bool) {
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(25 * time.Millisecond) {
		if time.Now().After(deadline) {
			ts.Fatalf("gave up waiting")
		}
	}
}

// jsonl requires that standard output has lines, and that each is JSON.
func jsonl(ts *testscript.TestScript, _ bool, _ []string) {
	lines := strings.Split(strings.TrimSuffix(ts.ReadFile("stdout"), "\n"), "\n")
	if i := slices.IndexFunc(lines, func(line string) bool { return !json.Valid([]byte(line)) }); i >= 0 {
		ts.Fatalf("line %d is not JSON: %s", i+1, lines[i])
	}
}
