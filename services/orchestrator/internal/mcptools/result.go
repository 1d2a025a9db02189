package mcptools

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/longhaul/longhaul/internal/transcript"
	"github.com/longhaul/longhaul/services/orchestrator/internal/tools"
)

const maxResultBytes = 1 << 20

// render makes a tool's result of a server's answer. What the model cannot be shown is named.
func render(call tools.Call, answer *mcp.CallToolResult) tools.Result {
	result := tools.Result{Failed: answer.IsError}
	var parts []string
	addImage := func(name string, data []byte) {
		note, _ := call.AddImage(&result, name, data)
		parts = append(parts, note)
	}
	for i, content := range answer.Content {
		switch content := content.(type) {
		case *mcp.TextContent:
			parts = append(parts, content.Text)
		case *mcp.ImageContent:
			addImage(fmt.Sprintf("in part %d", i+1), content.Data)
		case *mcp.ResourceLink:
			parts = append(parts, content.Name+": "+content.URI)
		case *mcp.EmbeddedResource:
			switch resource := content.Resource; {
			case resource == nil:
			case strings.HasPrefix(resource.MIMEType, "image/") && len(resource.Blob) > 0:
				addImage(resource.URI, resource.Blob)
			case len(resource.Blob) > 0:
				parts = append(parts, fmt.Sprintf("[%s is not shown: it is %d bytes of %s]", resource.URI, len(resource.Blob), resource.MIMEType))
			default:
				parts = append(parts, resource.URI+"\n"+resource.Text)
			}
		default:
			parts = append(parts, fmt.Sprintf("[part %d is not shown: it is a sound, or of an unknown kind]", i+1))
		}
	}
	if structured, err := json.Marshal(answer.StructuredContent); err == nil && answer.StructuredContent != nil &&
		!slices.ContainsFunc(parts, func(part string) bool { return sameJSON([]byte(part), structured) }) {
		parts = append(parts, string(structured))
	}
	result.Text = strings.Join(parts, "\n")
	if text := result.Text; len(text) > maxResultBytes {
		result.Text = fmt.Sprintf("%s\n[%d bytes were dropped here]\n%s", transcript.Head(text, maxResultBytes/2), len(text)-maxResultBytes, transcript.Tail(text, maxResultBytes/2))
	}
	return result
}

// sameJSON lets structured data be shown once, though most servers also send it as text.
func sameJSON(a, b []byte) bool {
	var first, second structpb.Value
	return protojson.Unmarshal(a, &first) == nil && protojson.Unmarshal(b, &second) == nil && proto.Equal(&first, &second)
}
