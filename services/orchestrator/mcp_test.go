package orchestrator_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"go.uber.org/goleak"

	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

// TestMain lets the test binary be a stdio server inside the sandbox.
func TestMain(m *testing.M) {
	if os.Getenv("BE_MCP_SERVER") != "" {
		_ = mcpServer().Run(context.Background(), &mcp.StdioTransport{})
		return
	}
	goleak.VerifyTestMain(m)
}

func mcpServer() *mcp.Server {
	type repeat struct {
		Text  string `json:"text"`
		Times int    `json:"times"`
	}
	text := func(text string) (*mcp.CallToolResult, any, error) {
		return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: text}}}, nil, nil
	}
	server := mcp.NewServer(&mcp.Implementation{Name: "test", Version: "1"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "repeat"}, func(_ context.Context, _ *mcp.CallToolRequest, in repeat) (*mcp.CallToolResult, any, error) {
		return text(strings.Repeat(in.Text, in.Times))
	})
	mcp.AddTool(server, &mcp.Tool{Name: "where"}, func(context.Context, *mcp.CallToolRequest, struct{}) (*mcp.CallToolResult, any, error) {
		folder, _ := os.Getwd()
		return text(folder)
	})
	mcp.AddTool(server, &mcp.Tool{Name: "die"}, func(context.Context, *mcp.CallToolRequest, struct{}) (*mcp.CallToolResult, any, error) {
		os.Exit(7)
		return text("")
	})
	return server
}

func TestMCPServers(t *testing.T) {
	t.Parallel()
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return mcpServer() }, nil)
	remote := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
		if in.Header.Get("Authorization") != "Bearer sesame" {
			http.Error(out, "who are you?", http.StatusUnauthorized)
			return
		}
		handler.ServeHTTP(out, in)
	}))
	t.Cleanup(remote.Close)
	self, err := os.Executable()
	check(t, err)

	w, c := play(t, func(w *world) {
		w.options.Sandbox.Mounts = []*sandboxv1.Mount{{Source: self, Target: "/opt/server", ReadOnly: true}}
		w.options.McpServers = []*orchestratorv1.McpServer{
			{Name: "local", Command: []string{"/opt/server"}, Env: []string{"BE_MCP_SERVER=1"}},
			{Name: "web", Url: remote.URL, Headers: []string{"Authorization: Bearer sesame"}},
			{Name: "locked", Url: remote.URL + "/?key=hush"},
			{Name: "broken", Command: []string{"sh", "-c", "echo no such module >&2; exit 1"}},
		}
	},
		wants(call("local__where"), "/workspace"),
		wants(call("web__repeat", "text", "ab", "times", 2), "abab"),
		wants(call("web__repeat", "text", "flood ", "times", 400_000), "flood", "history_read"),
		wants(call("web__repeat", "text", 1), "text"),
		wants(call("local__die"), "Error", "status 7"),
		wants(call("local__where"), "/workspace"),
	)
	contains(t, c.notices(), `"locked" is left out`, `"broken" is left out`, "no such module")
	equal(t, "the URL's secret is shown", strings.Contains(c.notices(), "hush"), false)
	equal(t, "tools are in a fixed order", slices.IsSorted(slices.DeleteFunc(w.lastStep().Tools, func(name string) bool { return !strings.Contains(name, "__") })), true)
	for _, record := range w.log(c.id) {
		equal(t, "the header is stored", strings.Contains(record.String(), "sesame"), false)
	}
}
