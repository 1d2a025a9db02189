package mcptools

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
	"github.com/longhaul/longhaul/services/orchestrator/internal/tools"
)

func serverWith(work mcp.ToolHandler) *mcp.Server {
	peer := mcp.NewServer(&mcp.Implementation{Name: "test", Version: "1"}, nil)
	peer.AddTool(&mcp.Tool{Name: "work", InputSchema: map[string]any{"type": "object"}}, work)
	return peer
}

// workTool lists the server's one tool, and returns a way to call it.
func workTool(t *testing.T, s *server) func() tools.Result {
	t.Helper()
	listed, err := s.list(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return func() tools.Result {
		result, err := s.offer(listed[0]).Run(t.Context(), tools.Call{ToolCall: &transcriptv1.ToolCall{Id: "1", Arguments: "{}"}, Publish: func(*events.Event) {}})
		if err != nil {
			t.Fatal(err)
		}
		return result
	}
}

func TestProgressGivesACallMoreTime(t *testing.T) {
	for name, c := range map[string]struct {
		pause, ends time.Duration
		reports     int
		cancelled   bool
	}{
		"steady":  {pause: 4 * time.Minute, reports: 3, ends: 12 * time.Minute},
		"silent":  {pause: 6 * time.Minute, reports: 3, ends: answerWithin, cancelled: true},
		"endless": {pause: 77 * time.Second, reports: 100, ends: finishWithin, cancelled: true},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				cancelled := make(chan bool, 1)
				peer := serverWith(func(ctx context.Context, request *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
					for i := 0; i < c.reports && ctx.Err() == nil; i++ {
						select {
						case <-ctx.Done():
						case <-time.After(c.pause):
							_ = request.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: request.Params.GetProgressToken()})
						}
					}
					cancelled <- ctx.Err() != nil
					return &mcp.CallToolResult{}, nil
				})
				near, far := mcp.NewInMemoryTransports()
				go func() { _ = peer.Run(t.Context(), far) }()
				s := &server{}
				if err := s.open(t.Context(), near); err != nil {
					t.Fatal(err)
				}
				defer s.disconnect()

				start := time.Now() // This clock is simulated.
				result := workTool(t, s)()
				if took := time.Since(start); took != c.ends || strings.Contains(result.Text, "in time") != c.cancelled {
					t.Errorf("after %v the result is %q", took, result.Text)
				}
				if got := <-cancelled; got != c.cancelled {
					t.Errorf("the server heard of a cancellation: %v", got)
				}
			})
		})
	}
}

func TestHTTPRequestsNameTheVersionAndNumbersKeepTheirDigits(t *testing.T) {
	peer := serverWith(func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return &mcp.CallToolResult{StructuredContent: map[string]int64{"id": 1<<53 + 1}}, nil
	})
	for _, stateless := range []bool{false, true} {
		handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return peer }, &mcp.StreamableHTTPOptions{Stateless: stateless})
		remote := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
			if in.Header.Get("Mcp-Session-Id") != "" && in.Header.Get("Mcp-Protocol-Version") == "" {
				t.Error("a request in a session names no version")
			}
			handler.ServeHTTP(out, in)
		}))
		s := &server{config: &orchestratorv1.McpServer{Url: remote.URL}}
		if got := workTool(t, s)().Text; got != `{"id":9007199254740993}` {
			t.Errorf("the result is %q", got)
		}
		s.disconnect()
		remote.Close()
	}
}

// The SDK takes a refusal that names its request for a passing one, and would keep the dead session.
func TestAForgottenHTTPSessionIsReplaced(t *testing.T) {
	peer := serverWith(func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return &mcp.CallToolResult{}, nil
	})
	handler := mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return peer }, nil)
	var forgotten atomic.Value
	remote := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
		if in.Header.Get("Mcp-Session-Id") != forgotten.Load() {
			handler.ServeHTTP(out, in)
			return
		}
		body, _ := io.ReadAll(in.Body)
		http.Error(out, fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"error":{"code":-32000,"message":"no session"}}`, gjson.GetBytes(body, "id").Int()), http.StatusBadRequest)
	}))
	defer remote.Close()
	s := &server{config: &orchestratorv1.McpServer{Url: remote.URL}}
	defer s.disconnect()
	call := workTool(t, s)

	forgotten.Store(s.session.ID())
	if result := call(); !result.Failed || !strings.Contains(result.Text, "next call") {
		t.Errorf("the first result is %q", result.Text)
	}
	if result := call(); result.Failed || result.Text != reconnectedNote {
		t.Errorf("the second result is %q", result.Text)
	}
}

func TestAnErrorDoesNotShowTheURL(t *testing.T) {
	gone := httptest.NewServer(nil)
	gone.Close()
	s := &server{config: &orchestratorv1.McpServer{Url: strings.Replace(gone.URL, "//", "//me:word@", 1) + "/mcp?token=sesame"}}
	if err := s.connect(t.Context()); err == nil || strings.Contains(err.Error(), "sesame") || !strings.Contains(err.Error(), "refused") {
		t.Errorf("the error is %v", err)
	}
}
