package mcptools

import (
	"context"
	"fmt"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/longhaul/longhaul/services/orchestrator/internal/tools"
)

// maxListed ends a list of resources, whose pages a server could send without end.
const maxListed = 1000

func (s *server) hasResources() bool {
	capabilities := s.session.InitializeResult().Capabilities
	return capabilities != nil && capabilities.Resources != nil
}

// resourceTool lets the model follow the links in the server's results, which no other tool can open.
func (s *server) resourceTool() tools.Tool {
	type arguments struct {
		URI string `json:"uri"`
	}
	tool := tools.Define(toolName(s.config.GetName(), "read_resource"),
		fmt.Sprintf("Read a resource of the MCP server %q by its URI. Without a URI, list its resources.", s.config.GetName()),
		`{"type":"object","properties":{"uri":{"type":"string"}}}`,
		func(ctx context.Context, call tools.Call, given arguments) (tools.Result, error) {
			return s.use(ctx, call, func(ctx context.Context) (tools.Result, error) {
				var answer mcp.CallToolResult
				var err error
				if given.URI == "" {
					answer.Content, err = s.listResources(ctx)
				} else {
					answer.Content, err = s.readResource(ctx, given.URI)
				}
				return render(call, &answer, gjson.Result{}), err
			})
		})
	tool.ReadOnly = true
	return tool
}

func (s *server) readResource(ctx context.Context, uri string) (parts []mcp.Content, _ error) {
	read, err := s.session.ReadResource(ctx, &mcp.ReadResourceParams{URI: uri})
	if err != nil {
		return nil, err
	}
	for _, resource := range read.Contents {
		parts = append(parts, &mcp.EmbeddedResource{Resource: resource})
	}
	return parts, nil
}

func (s *server) listResources(ctx context.Context) (links []mcp.Content, _ error) {
	for template, err := range s.session.ResourceTemplates(ctx, nil) {
		// Many servers that have no templates do not know the request.
		if err != nil || len(links) == maxListed/2 {
			break
		}
		links = append(links, &mcp.ResourceLink{Name: template.Name, URI: template.URITemplate, Description: template.Description})
	}
	for resource, err := range s.session.Resources(ctx, nil) {
		if err != nil {
			return nil, err
		}
		if len(links) == maxListed {
			return append(links, &mcp.TextContent{Text: fmt.Sprintf("[only the first %d are listed]", maxListed)}), nil
		}
		links = append(links, &mcp.ResourceLink{Name: resource.Name, URI: resource.URI, Description: resource.Description})
	}
	return links, nil
}
