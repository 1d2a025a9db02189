package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/longhaul/longhaul/internal/dockertest"
	"github.com/longhaul/longhaul/internal/llm/llmtest"
)

// docBlocks are the blocks of code in a language, in one section of a page under docs/. There is at least one.
func docBlocks(t *testing.T, page, heading, language string) (blocks []string) {
	t.Helper()
	doc, err := os.ReadFile(filepath.Join("../docs", page))
	if err != nil {
		t.Fatal(err)
	}
	_, section, _ := strings.Cut(string(doc), "## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for _, block := range strings.Split(section, "```"+language+"\n")[1:] {
		code, _, _ := strings.Cut(block, "```")
		blocks = append(blocks, code)
	}
	if len(blocks) == 0 {
		t.Fatalf("docs/%s has no %s block under %q", page, language, heading)
	}
	return blocks
}

func apiExample(t *testing.T, heading, language string) string {
	t.Helper()
	return docBlocks(t, "api.md", heading, language)[0]
}

// runAPIExample starts the orchestrator as the doc does, and returns what the example printed.
func runAPIExample(t *testing.T, example *exec.Cmd) string {
	u := newUser(t)
	model := llmtest.Serve(t, llmtest.Options{Window: 32_000}, llmtest.InOrder(
		llmtest.Reply{Calls: []llmtest.Call{{Name: "write_file", Arguments: `{"path": "hello.txt", "content": "hello"}`}}},
		llmtest.Reply{Text: "It is written."},
	))
	socket := filepath.Join(socketFolder(t), "api.sock")
	u.env = append(u.env, "OPENAI_BASE_URL="+model.URL, "SOCKET="+socket, "MODEL="+llmtest.ModelName, "IMAGE="+dockertest.Busybox)
	requireText(t, apiExample(t, "A session", "sh"), `agentctl serve --listen "unix:$SOCKET"`)
	server := u.command("serve", "--listen", "unix:"+socket)
	server.Stderr = t.Output()
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Wait() })
	awaitSocket(t, socket)

	example.Dir, example.Env = u.workspace, append(u.env, "PWD="+u.workspace)
	result := finish(t, example)
	if result.status != 0 {
		t.Fatalf("exit status %d\n%s%s", result.status, result.stdout, result.stderr)
	}
	if got := u.lines("hello.txt"); !slices.Equal(got, []string{"hello"}) {
		t.Errorf("hello.txt holds %q", got)
	}
	u.checkLog()
	return result.stdout + result.stderr
}

func TestAPIFromGrpcurl(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("grpcurl"); err != nil && os.Getenv("LONGHAUL_REQUIRE_DOCKER") == "" {
		t.Skip("this test needs grpcurl, which scripts/test installs")
	}
	output := runAPIExample(t, exec.Command("sh", "-ec", apiExample(t, "From grpcurl", "sh")))
	requireText(t, output, `"outcome": "OUTCOME_DONE"`, `"answer": "It is written."`, `"sessions": [`)
}

func TestAPIFromGo(t *testing.T) {
	t.Parallel()
	program := filepath.Join(t.TempDir(), "example")
	if err := os.WriteFile(program+".go", []byte(apiExample(t, "From Go", "go")), 0o600); err != nil {
		t.Fatal(err)
	}
	mustRun(t, os.Environ(), "go", "build", "-ldflags=-s -w", "-o", program, program+".go")
	requireText(t, runAPIExample(t, exec.Command(program)), `calling "write_file"`, `OUTCOME_DONE: "It is written."`)
}

// TestDeployedFlags keeps a renamed flag from breaking deployments that CI does not start.
func TestDeployedFlags(t *testing.T) {
	t.Parallel()
	for _, name := range serviceNames {
		command := regexp.MustCompile(`command:\n +- ` + name + `\n((?: +(?:- --|#).*\n)+)`)
		for _, file := range []string{"../deploy/compose/compose.yaml", "../deploy/kubernetes/" + name + ".yaml"} {
			text, err := os.ReadFile(file)
			match := command.FindSubmatch(text)
			if match == nil {
				t.Fatalf("%s has no command for %s (%v)", file, name, err)
			}
			// Parsing stops at --help, with success only if every flag before it was good.
			args := append(regexp.MustCompile(`--\S+`).FindAllString(string(match[1]), -1), "--help")
			if result := finish(t, exec.Command(binary(t, name), args...)); result.status != 0 {
				t.Errorf("%s: %s %q: %s", file, name, args, result.stderr)
			}
		}
	}
}
