package config

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/spf13/pflag"
	"google.golang.org/protobuf/testing/protocmp"

	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

func loadText(t *testing.T, text string) (*Settings, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "config.toml")
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return Load(path, pflag.NewFlagSet("", pflag.ContinueOnError))
}

func TestMCPServers(t *testing.T) {
	t.Setenv("TRACKER_KEY", "s3cret")
	settings, err := loadText(t, `
[mcp.tracker]
url = "https://tracker.example/mcp"
headers = { Authorization = "Bearer ${TRACKER_KEY}" }
[mcp.files]
command = ["serve", "${KEPT}"]
env = { B = "$5", A = "${TRACKER_KEY}" }
[mcp.locked]
command = ["serve"]
env = { KEY = "${NO_SUCH_VARIABLE}" }
`)
	if err != nil {
		t.Fatal(err)
	}
	servers, leftOut := settings.MCPServers()
	want := []*orchestratorv1.McpServer{
		{Name: "files", Command: []string{"serve", "${KEPT}"}, Env: []string{"A=s3cret", "B=$5"}},
		{Name: "tracker", Url: "https://tracker.example/mcp", Headers: []string{"Authorization: Bearer s3cret"}},
	}
	if diff := cmp.Diff(want, servers, protocmp.Transform()); diff != "" {
		t.Error(diff)
	}
	if diff := cmp.Diff([]*orchestratorv1.McpStatus{{Name: "locked", Reason: "${NO_SUCH_VARIABLE} is not set"}}, leftOut, protocmp.Transform()); diff != "" {
		t.Error(diff)
	}
}

func TestBadMCPServers(t *testing.T) {
	for text, want := range map[string]string{
		"[mcp.a]":                                      "either a command or a url",
		"[mcp.a]\nurl = 'u'\ncommand = ['c']":          "either a command or a url",
		"[mcp.a]\nurl = 'u'\nenv = { A = 'b' }":        "env goes with a command",
		"[mcp.'a b']\nurl = 'u'":                       "letters, digits",
		"[mcp.a]\ncommand = ['c']\nargs = ['--stdio']": "line 3: unknown key",
	} {
		if _, err := loadText(t, text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want %q", text, err, want)
		}
	}
}
