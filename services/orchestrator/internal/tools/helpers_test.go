package tools

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/longhaul/longhaul/internal/dockertest"
	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/transcript"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
	"github.com/longhaul/longhaul/services/orchestrator/internal/sandbox"
	"github.com/longhaul/longhaul/services/sandboxd"
)

// bench is the tools of a GPT model, with a real sandbox.
type bench struct {
	*testing.T
	folder string
	base   Call
}

func newBench(t *testing.T, image string) *bench {
	t.Helper()
	return newBenchWith(t, image, sandboxd.Config{})
}

func newBenchWith(t *testing.T, image string, config sandboxd.Config) *bench {
	t.Helper()
	t.Parallel()
	dockertest.Require(t)
	folder := dockertest.Workspace(t)
	listener, conn, err := rpc.InMemory()
	must(t, err)
	ctx, stop := context.WithCancel(context.Background())
	served := make(chan error, 1)
	config.Roots, config.DataDir = []string{folder}, t.TempDir()
	go func() { served <- sandboxd.Serve(ctx, listener, config) }()
	box := sandbox.New(sandboxv1.NewSandboxServiceClient(conn), "tools", &sandboxv1.Spec{Workspace: folder, Image: image, Network: "none"}, nil)
	t.Cleanup(func() {
		box.Close()
		stop()
		<-served
		_ = conn.Close()
	})
	return &bench{T: t, folder: folder, base: Call{
		Box: box, Files: &Files{complete: true}, Jobs: NewJobs(nil), Publish: func(*events.Event) {},
		Limit: 2000, Count: func(text string) int32 { return int32(len(text) / 4) },
	}}
}

// call runs a tool with pairs of a name and a value.
func (b *bench) call(tool string, pairs ...any) Result {
	b.Helper()
	arguments := map[string]any{}
	for i := 0; i < len(pairs); i += 2 {
		arguments[pairs[i].(string)] = pairs[i+1]
	}
	encoded, _ := json.Marshal(arguments)
	call := b.base
	call.ToolCall = &transcriptv1.ToolCall{Id: "1", Name: tool, Arguments: string(encoded)}
	result, err := Standard(&transcriptv1.Model{Name: "gpt-5"}).Run(b.Context(), call)
	must(b.T, err)
	result.Text = transcript.Clean(result.Text)
	return result
}

func (b *bench) bash(command string) Result { b.Helper(); return b.call("bash", "command", command) }
func (b *bench) read(name string) Result    { b.Helper(); return b.call("read_file", "path", name) }

func (b *bench) write(name, content string) Result {
	b.Helper()
	return b.call("write_file", "path", name, "content", content)
}

func (b *bench) edit(name, oldText, newText string) Result {
	b.Helper()
	return b.call("edit_file", "path", name, "old_text", oldText, "new_text", newText)
}

func (b *bench) patch(lines ...string) Result {
	b.Helper()
	return b.call("apply_patch", "patch", "*** Begin Patch\n"+strings.Join(lines, "\n")+"\n*** End Patch")
}

func (b *bench) ok(result Result, parts ...string)      { b.Helper(); b.expect(result, false, parts) }
func (b *bench) refused(result Result, parts ...string) { b.Helper(); b.expect(result, true, parts) }

func (b *bench) expect(result Result, failed bool, parts []string) {
	b.Helper()
	if result.Failed != failed {
		b.Errorf("failed is %t for %.600q", result.Failed, result.Text)
	}
	for _, part := range parts {
		if !strings.Contains(result.Text, part) {
			b.Errorf("%q is not in %.300q … %q", part, result.Text, transcript.Tail(result.Text, 200))
		}
	}
}

// put saves a file as the user would.
func (b *bench) put(name, content string) {
	b.Helper()
	must(b.T, os.MkdirAll(filepath.Dir(filepath.Join(b.folder, name)), 0o755))
	must(b.T, os.WriteFile(filepath.Join(b.folder, name), []byte(content), 0o644))
}

const absent = "(no such file)"

func (b *bench) has(name, want string) {
	b.Helper()
	content, err := os.ReadFile(filepath.Join(b.folder, name))
	if os.IsNotExist(err) {
		content = []byte(absent)
	}
	if string(content) != want {
		b.Errorf("%s has %.300q, want %.300q", name, content, want)
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
