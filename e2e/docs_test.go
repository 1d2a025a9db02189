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

// runAPIExample starts the orchestrator as the doc does, and returns what a script printed, in the workspace.
func runAPIExample(t *testing.T, script string, env ...string) string {
	u := newUser(t)
	model := llmtest.Serve(t, llmtest.Options{Window: 32_000}, llmtest.InOrder(
		llmtest.Reply{Calls: []llmtest.Call{{Name: "write_file", Arguments: `{"path": "hello.txt", "content": "hello"}`}}},
		llmtest.Reply{Text: "It is written."},
	))
	sockets := socketFolder(t)
	setUp := strings.NewReplacer("$HOME", sockets, "gpt-5", llmtest.ModelName, "buildpack-deps:scm", dockertest.Busybox).
		Replace(apiExample(t, "A session", "sh"))
	variables, serve, _ := strings.Cut(setUp, "\n")
	requireText(t, variables, sockets, llmtest.ModelName, dockertest.Busybox)
	path := filepath.Dir(u.binary("agentctl")) + string(filepath.ListSeparator) + os.Getenv("PATH")
	server := exec.CommandContext(t.Context(), "sh", "-ec", variables+"\nexec "+serve)
	server.Dir, server.Env, server.Stderr = u.workspace, slices.Concat(u.env, []string{"OPENAI_BASE_URL=" + model.URL, "PATH=" + path}), t.Output()
	if err := server.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = server.Wait() })
	awaitSocket(t, filepath.Join(sockets, "longhaul.sock"))

	example := exec.CommandContext(t.Context(), "sh", "-ec", variables+"\n"+script)
	example.Dir, example.Env = u.workspace, slices.Concat(u.env, env, []string{"PWD=" + u.workspace, "PROJECT=" + u.workspace})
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
	output := runAPIExample(t, apiExample(t, "From grpcurl", "sh"))
	requireText(t, output, `"outcome": "OUTCOME_DONE"`, `"answer": "It is written."`, `"sessions": [`)
}

func TestAPIFromGo(t *testing.T) {
	t.Parallel()
	program := filepath.Join(t.TempDir(), "example")
	if err := os.WriteFile(program+".go", []byte(apiExample(t, "From Go", "go")), 0o600); err != nil {
		t.Fatal(err)
	}
	mustRun(t, os.Environ(), "go", "build", "-ldflags=-s -w", "-o", program, program+".go")
	requireText(t, runAPIExample(t, `"$PROGRAM"`, "PROGRAM="+program), `calling "write_file"`, `OUTCOME_DONE: "It is written."`)
}

func TestAPIFromPython(t *testing.T) {
	t.Parallel()
	if testing.Short() {
		t.Skip("-short leaves out the tests that need a download")
	}
	folder := t.TempDir()
	root, err := filepath.Abs("..")
	if err == nil {
		err = os.WriteFile(filepath.Join(folder, "client.py"), []byte(apiExample(t, "From Python", "python")), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	// The constraint keeps a new release of a package from failing the test.
	output := runAPIExample(t, "cd \"$CLIENT\"\n"+apiExample(t, "From Python", "sh"), "CLIENT="+folder, "LONGHAUL="+root,
		"PIP_CONSTRAINT="+root+"/examples/compactor/requirements.txt", "PIP_DISABLE_PIP_VERSION_CHECK=1")
	requireText(t, output, "calling 'write_file'", "OUTCOME_DONE: 'It is written.'")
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
