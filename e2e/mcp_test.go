package e2e

import (
	"bytes"
	"fmt"
	"image"
	"image/png"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
	"github.com/longhaul/longhaul/internal/programtest"
)

// mcpFolder is where npm has installed the reference servers, and a Node.
func mcpFolder(t *testing.T) string {
	t.Helper()
	bin := filepath.SplitList(programtest.Path(t, "mcp"))[0]
	return filepath.Dir(filepath.Dir(bin))
}

// newMCPUser has the docs' configuration for a mounted server, with each old string replaced by the new one after it.
// The sandbox has no network.
func newMCPUser(t *testing.T, oldNew ...string) *user {
	if runtime.GOOS != "linux" {
		t.Skip("the sandbox can run this machine's Node only on Linux")
	}
	u := newUser(t)
	u.env = append(u.env, "AGENTCTL_NETWORK=none")
	config := docBlocks(t, "extending.md", "MCP servers", "toml")[1]
	u.writeConfig(strings.NewReplacer(append(oldNew, "~/mcp", mcpFolder(t))...).Replace(config))
	return u
}

func newEverythingUser(t *testing.T) *user {
	return newMCPUser(t, "mcp.files", "mcp.all", `filesystem", "/workspace"`, `everything"`)
}

// mcpStep is a call, and what its result must be.
type mcpStep struct {
	tool, arguments string
	// once are texts that the result has exactly once.
	once   []string
	images int
	// before runs when the model is about to make the call.
	before func()
}

// playMCP has the model make the calls in a turn. It returns the last request, and how the run ended.
func (u *user) playMCP(steps []mcpStep, flags ...string) (llmtest.Request, exited) {
	u.t.Helper()
	resultsOf := func(request llmtest.Request) []llmtest.Message {
		return slices.DeleteFunc(slices.Clone(request.Messages), func(m llmtest.Message) bool { return m.Role != "tool" })
	}
	model := u.serveModel(llmtest.Options{Window: 128_000}, func(request llmtest.Request) llmtest.Reply {
		done := len(resultsOf(request))
		if request.Purpose != "step" || done == len(steps) {
			return llmtest.Reply{Text: "Done."}
		}
		if steps[done].before != nil {
			steps[done].before()
		}
		return llmtest.Reply{Calls: []llmtest.Call{{Name: steps[done].tool, Arguments: steps[done].arguments}}}
	})
	run := u.run(append([]string{"run", "--json", "Try the tools."}, flags...)...)
	if run.status != 0 {
		u.t.Fatalf("exit status %d\n%s%s", run.status, run.stdout, run.stderr)
	}
	last, images := lastChatStep(model), 0
	results := resultsOf(last)
	for i, step := range steps {
		images += step.images
		u.t.Logf("%s %s: %.600s", step.tool, step.arguments, results[i].Text)
		for _, text := range step.once {
			if count := strings.Count(results[i].Text, text); count != 1 {
				u.t.Errorf("the result of %s has %q %d times", step.tool, text, count)
			}
		}
	}
	if len(last.Images) != images {
		u.t.Errorf("the model got %d images, not %d", len(last.Images), images)
	}
	return last, run
}

// playEverything tries each kind of answer. It gives gzip-file-as-resource its data, as the default is a download.
func (u *user) playEverything(more []mcpStep, flags ...string) {
	u.t.Helper()
	last, run := u.playMCP(append([]mcpStep{
		{tool: "all__get-sum", arguments: `{"a": 2, "b": "3"}`, once: []string{"is 5"}},
		{tool: "all__get-sum", arguments: `{"a": 2}`, once: []string{"Invalid arguments"}},
		{tool: "all__get-tiny-image", arguments: `{}`, once: []string{"image/png"}, images: 1},
		{tool: "all__get-annotated-message", arguments: `{"messageType": "success"}`, once: []string{"completed successfully"}},
		{tool: "all__get-structured-content", arguments: `{"location": "Chicago"}`, once: []string{"humidity"}},
		{tool: "all__get-resource-reference", arguments: `{"resourceType": "Text"}`, once: []string{"is a plaintext resource"}},
		{tool: "all__get-resource-reference", arguments: `{"resourceType": "Blob"}`, once: []string{"is a base64 blob"}},
		{tool: "all__get-resource-links", arguments: `{"count": 2}`, once: []string{"demo://resource/dynamic/text/2", "Resource 2: plaintext"}},
		{tool: "all__read_resource", arguments: `{"uri": "demo://resource/dynamic/text/2"}`, once: []string{"is a plaintext resource"}},
		{tool: "all__read_resource", arguments: `{"uri": "demo://nothing"}`, once: []string{"Error", "not found"}},
		{tool: "all__gzip-file-as-resource", arguments: `{"name": "a.gz", "data": "data:,abc", "outputType": "resource"}`, once: []string{"is not shown", "application/gzip"}},
		{tool: "all__read_resource", arguments: `{}`, once: []string{"session/a.gz", "dynamic/text/{resourceId}"}},
		{tool: "all__toggle-simulated-logging", arguments: `{}`, once: []string{"Started"}},
		{tool: "all__toggle-subscriber-updates", arguments: `{}`, once: []string{"Started"}},
		{tool: "all__trigger-long-running-operation", arguments: `{"duration": 0.6, "steps": 3}`, once: []string{"completed"}},
	}, more...), flags...)

	u.checkLog()
	requireText(u.t, last.System, "MCP server all", "Server Instructions")
	requireText(u.t, run.stdout, "1 of 3", "runs only as an MCP task")
	for _, name := range last.Tools {
		for _, unsupported := range []string{"roots", "sampling", "elicitation", "research"} {
			if strings.Contains(name, unsupported) {
				u.t.Errorf("the model is offered %s, which cannot work", name)
			}
		}
	}
	requireInOrder(u.t, last.Schemas[slices.Index(last.Tools, "all__gzip-file-as-resource")], `"name"`, `"data"`, `"outputType"`)
}

func TestMCPEverythingInTheSandbox(t *testing.T) {
	t.Parallel()
	for _, api := range []string{"chat", "responses", "anthropic"} {
		t.Run(api, func(t *testing.T) {
			t.Parallel()
			newEverythingUser(t).playEverything(nil, "--api", api)
		})
	}
}

// onLoopback keeps server-everything, which has no such setting, from listening on every address.
const onLoopback = `import net from "node:net";
const listen = net.Server.prototype.listen;
net.Server.prototype.listen = function (port, ready) { return listen.call(this, Number(port), "127.0.0.1", ready); };
`

// serveEverything runs the server over HTTP, with none of the test's environment, until stop is called or the test ends.
func serveEverything(t *testing.T, folder, port string) (stop func()) {
	home, bin := t.TempDir(), filepath.Join(folder, "node_modules", ".bin")
	preload := filepath.Join(home, "loopback.mjs")
	if err := os.WriteFile(preload, []byte(onLoopback), 0o600); err != nil {
		t.Error(err)
	}
	server := exec.Command(filepath.Join(bin, "node"), "--import", preload, filepath.Join(bin, "mcp-server-everything"), "streamableHttp")
	server.Env, server.Stderr = []string{"HOME=" + home, "PORT=" + port}, t.Output()
	if err := server.Start(); err != nil {
		t.Error(err)
		return func() {}
	}
	stop = func() {
		_ = server.Process.Kill()
		_ = server.Wait()
	}
	t.Cleanup(stop)
	eventually(t, "the MCP server listens", func() bool {
		connection, err := net.Dial("tcp", "127.0.0.1:"+port)
		return err == nil && connection.Close() == nil
	})
	// A server on every address would hold this one too.
	if other, err := net.Listen("tcp", "127.0.0.2:"+port); err == nil {
		other.Close()
	} else if strings.Contains(err.Error(), "in use") {
		t.Error("the MCP server listens on more than 127.0.0.1")
	}
	return stop
}

func TestMCPEverythingOverHTTP(t *testing.T) {
	t.Parallel()
	u, folder, port := newUser(t), mcpFolder(t), freePort(t)
	stop := serveEverything(t, folder, port)
	_, config, _ := strings.Cut(docBlocks(t, "extending.md", "MCP servers", "toml")[0], "[mcp.tracker]")
	u.writeConfig("[mcp.all]" + strings.Replace(config, "https://tracker.example.com", "http://127.0.0.1:"+port, 1))
	u.env = append(u.env, "TRACKER_TOKEN=sesame")

	restart := func() {
		stop()
		serveEverything(t, folder, port)
	}
	u.playEverything([]mcpStep{
		{tool: "all__echo", arguments: `{"message": "lost"}`, once: []string{"Error", "next call"}, before: restart},
		{tool: "all__echo", arguments: `{"message": "again"}`, once: []string{"Echo: again", "connected again"}},
	})
}

func TestMCPCallIsInterrupted(t *testing.T) {
	t.Parallel()
	u := newEverythingUser(t)
	u.serveModel(llmtest.Options{}, llmtest.InOrder(
		chatCall("", "all__trigger-long-running-operation", map[string]any{"duration": 3000, "steps": 30_000})))
	run := u.watchRun("Wait.")
	run.await(t, "progress is shown", func(e *sessionEvent) bool { return e.GetToolOutput() != nil })
	if err := run.command.Process.Signal(os.Interrupt); err != nil {
		t.Fatal(err)
	}
	if status := run.wait(); status != 130 {
		t.Errorf("exit status %d: %s", status, &run.stderr)
	}
	u.checkLog("an unfinished session")
	u.requireNoContainer()
}

func TestMCPFilesystem(t *testing.T) {
	t.Parallel()
	u := newMCPUser(t)
	var picture bytes.Buffer
	if err := png.Encode(&picture, image.NewGray(image.Rect(0, 0, 8, 8))); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(u.workspace, "a.png"), picture.Bytes(), 0o644); err != nil {
		t.Fatal(err)
	}
	last, _ := u.playMCP([]mcpStep{
		{tool: "files__write_file", arguments: `{"path": "/workspace/a.txt", "content": "früh <b>\n"}`, once: []string{"Successfully"}},
		{tool: "files__edit_file", arguments: `{"path": "a.txt", "edits": [{"oldText": "<b>", "newText": "spät"}]}`, once: []string{"+früh spät"}},
		{tool: "files__read_text_file", arguments: `{"path": "a.txt"}`, once: []string{"früh spät"}},
		{tool: "files__directory_tree", arguments: `{"path": "/workspace"}`, once: []string{"a.txt"}},
		{tool: "files__read_media_file", arguments: `{"path": "a.png"}`, once: []string{"image/png"}, images: 1},
		{tool: "files__read_text_file", arguments: `{"path": "/opt/mcp/package.json"}`, once: []string{"Access denied"}},
	})
	if last.Contains("iVBOR") {
		t.Error("the model got the image as Base64 text too")
	}
	if got := u.lines("a.txt"); !slices.Equal(got, []string{"früh", "spät"}) {
		t.Errorf("a.txt holds %q", got)
	}
}

func TestMCPAnswerOverTheLimit(t *testing.T) {
	t.Parallel()
	u := newMCPUser(t)
	u.sh("yes | head -c 9000000 >big.txt")
	u.playMCP([]mcpStep{
		{tool: "files__read_text_file", arguments: `{"path": "big.txt"}`, once: []string{"over 16 MiB"}},
		{tool: "files__read_text_file", arguments: `{"path": "big.txt", "head": 1}`, once: []string{"y\n[", "connected again"}},
	})
}

func TestMCPServerThatPrintsOtherText(t *testing.T) {
	t.Parallel()
	u := newMCPUser(t, `command = [`, `command = ["sh", "-c", 'echo Starting; exec "$@"', "sh", `)
	_, run := u.playMCP(nil)
	requireText(t, run.stdout, "is left out", "standard output")
}

func TestMCPMemoryOutlastsTheSession(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	config, _, _ := strings.Cut(docBlocks(t, "extending.md", "MCP servers", "toml")[0], "[mcp.tracker]")
	// bunx downloads nothing that the project has installed.
	u.writeConfig(fmt.Sprintf("network = 'none'\nenv = ['DO_NOT_TRACK=1']\nmount = ['%s/node_modules:/workspace/node_modules:ro']\n%s", mcpFolder(t), config))
	u.playMCP([]mcpStep{{
		tool: "notes__create_entities", arguments: `{"entities": [{"name": "parser", "entityType": "module", "observations": ["is slow"]}]}`,
		once: []string{"is slow"},
	}})
	u.playMCP([]mcpStep{
		{tool: "notes__search_nodes", arguments: `{"query": "parser"}`, once: []string{"is slow"}},
		{tool: "notes__delete_entities", arguments: `{"entityNames": ["parser"]}`, once: []string{`"success":true`}},
	})
}
