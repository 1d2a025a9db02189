// Package mcptools offers the tools of MCP servers to the model.
package mcptools

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/longhaul/longhaul/internal/toolargs"
	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/sandbox"
	"github.com/longhaul/longhaul/services/orchestrator/internal/tools"
)

const (
	connectWithin = 60 * time.Second
	// maxTools leaves room for the built-in tools among the 128 that OpenAI takes.
	maxTools = 112
	// maxName is what every provider takes.
	maxName = 64
	// maxInstructionBytes bounds what one server adds to every request.
	maxInstructionBytes = 4 << 10
)

// Set is a session's servers. Its zero value has none.
type Set struct {
	servers      []*server
	instructions []*orchestratorv1.Instructions
	status       []*orchestratorv1.McpStatus
}

// Status tells how each server stood when Connect returned.
func (s *Set) Status() []*orchestratorv1.McpStatus { return s.status }

// Instructions are what the servers whose tools Connect offered say about their use.
func (s *Set) Instructions() []*orchestratorv1.Instructions { return s.instructions }

// Connect lists the servers' tools in a fixed order, which keeps the prompt cache. A server that fails costs a warning.
func (s *Set) Connect(ctx context.Context, box *sandbox.Box, configs []*orchestratorv1.McpServer, warn func(string)) []tools.Tool {
	listed, failures := make([][]listedTool, len(configs)), make([]error, len(configs))
	var connecting sync.WaitGroup
	for i, config := range configs {
		server := &server{config: config, box: box}
		s.servers = append(s.servers, server)
		connecting.Go(func() { listed[i], failures[i] = server.list(ctx) })
	}
	connecting.Wait()

	var offered []tools.Tool
	for i, server := range s.servers {
		name := server.config.GetName()
		status := &orchestratorv1.McpStatus{Name: name}
		switch s.status = append(s.status, status); {
		case failures[i] != nil:
			status.Reason = transcript.Clean(failures[i].Error())
		case len(offered)+len(listed[i]) > maxTools:
			status.Reason = fmt.Sprintf("its %d tools would pass the limit of %d in all", len(listed[i]), maxTools)
		default:
			for _, tool := range listed[i] {
				if tool.needsTasks {
					warn(fmt.Sprintf("the tool %q of the MCP server %q is left out: it runs only as an MCP task, which is not supported", tool.Name, name))
					continue
				}
				offered, status.Tools = append(offered, server.offer(tool)), append(status.Tools, toolName(name, tool.Name))
			}
			if text := strings.TrimSpace(server.session.InitializeResult().Instructions); text != "" {
				s.instructions = append(s.instructions, &orchestratorv1.Instructions{Name: "MCP server " + name, Text: transcript.Clean(transcript.Head(text, maxInstructionBytes))})
			}
		}
		if status.GetReason() != "" {
			warn(fmt.Sprintf("the MCP server %q is left out: %s", name, status.GetReason()))
		}
	}
	// The servers' own tools come first, for room and for a name.
	for i, server := range s.servers {
		if status := s.status[i]; status.GetReason() == "" && server.hasResources() && len(offered) < maxTools {
			if reader := server.resourceTool(); !slices.Contains(status.GetTools(), reader.Definition.GetName()) {
				offered, status.Tools = append(offered, reader), append(status.Tools, reader.Definition.GetName())
			}
		}
	}
	slices.SortStableFunc(offered, func(a, b tools.Tool) int { return strings.Compare(a.Definition.GetName(), b.Definition.GetName()) })
	return slices.CompactFunc(offered, func(a, b tools.Tool) bool { return a.Definition.GetName() == b.Definition.GetName() })
}

// Close ends every connection.
func (s *Set) Close() {
	var closing sync.WaitGroup
	for _, server := range s.servers {
		closing.Go(server.disconnect)
	}
	closing.Wait()
}

// listedTool is a tool, with what the SDK does not keep of it.
type listedTool struct {
	*mcp.Tool
	schema     string
	needsTasks bool
}

func (s *server) list(ctx context.Context) (listed []listedTool, err error) {
	ctx, cancel := context.WithTimeout(ctx, connectWithin)
	defer cancel()
	if err := s.connect(ctx); err != nil {
		return nil, err
	}
	if capabilities := s.session.InitializeResult().Capabilities; s.hasResources() && capabilities.Tools == nil {
		return nil, nil
	}
	for tool, err := range s.session.Tools(ctx, nil) {
		if err != nil {
			return nil, s.explain(err)
		}
		if listed = append(listed, withDetails(tool, s.wire.field("tools"))); len(listed) > maxTools {
			return nil, fmt.Errorf("it has more than %d tools, which is the limit", maxTools)
		}
	}
	return listed, nil
}

// withDetails looks a tool up in the page of the list that it came in.
func withDetails(tool *mcp.Tool, page gjson.Result) listedTool {
	listed := listedTool{Tool: tool, schema: `{"type":"object","properties":{}}`}
	for _, entry := range page.ForEach {
		if entry.Get("name").Str == tool.Name {
			if schema := entry.Get("inputSchema|@ugly"); schema.IsObject() {
				listed.schema = transcript.Clean(schema.Raw)
			}
			listed.needsTasks = entry.Get("execution.taskSupport").Str == "required"
			break
		}
	}
	return listed
}

func (s *server) offer(tool listedTool) tools.Tool {
	return tools.Tool{
		Definition: &transcriptv1.Tool{Name: toolName(s.config.GetName(), tool.Name), Description: transcript.Clean(tool.Description), Parameters: tool.schema},
		ReadOnly:   tool.Annotations != nil && tool.Annotations.ReadOnlyHint,
		Run: func(ctx context.Context, call tools.Call) (tools.Result, error) {
			return s.use(ctx, call, func(ctx context.Context) (tools.Result, error) {
				return s.callTool(ctx, tool.Name, toolargs.Unquote(tool.schema, call.GetArguments()), call)
			})
		},
	}
}

// toolName keeps names apart that differ only in what providers do not take.
func toolName(server, tool string) string {
	whole := server + "__" + tool
	name := strings.Map(func(r rune) rune {
		if r == '-' || '0' <= r && r <= '9' || 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' {
			return r
		}
		return '_'
	}, whole)
	if name == whole && len(name) <= maxName {
		return name
	}
	sum := sha256.Sum256([]byte(whole))
	return fmt.Sprintf("%s_%x", name[:min(len(name), maxName-7)], sum[:3])
}
