package mcptools

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/longhaul/longhaul/internal/transcript"
	"github.com/longhaul/longhaul/services/orchestrator/internal/tools"
)

const maxResultBytes = 1 << 20

// render makes a tool's result of a server's answer. What the model cannot be shown is named.
func render(call tools.Call, answer *mcp.CallToolResult, structured gjson.Result) tools.Result {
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
			parts = append(parts, strings.TrimSuffix(content.Name+": "+content.URI+" - "+content.Description, " - "))
		case *mcp.EmbeddedResource:
			switch resource := content.Resource; {
			case resource == nil:
			case strings.HasPrefix(resource.MIMEType, "image/") && len(resource.Blob) > 0:
				addImage(resource.URI, resource.Blob)
			case !utf8.Valid(resource.Blob) || bytes.IndexByte(resource.Blob, 0) >= 0:
				parts = append(parts, fmt.Sprintf("[%s is not shown: it is %d bytes of %s]", resource.URI, len(resource.Blob), resource.MIMEType))
			default:
				parts = append(parts, resource.URI+"\n"+resource.Text+string(resource.Blob))
			}
		default:
			parts = append(parts, fmt.Sprintf("[part %d is not shown: it is a sound, or of an unknown kind]", i+1))
		}
	}
	if structured.Type != gjson.Null && !isRepeated(structured, answer.Content) {
		parts = append(parts, structured.Raw)
	}
	result.Text = strings.Join(parts, "\n")
	if text := result.Text; len(text) > maxResultBytes {
		result.Text = fmt.Sprintf("%s\n[%d bytes were dropped here]\n%s", transcript.Head(text, maxResultBytes/2), len(text)-maxResultBytes, transcript.Tail(text, maxResultBytes/2))
	}
	return result
}

// isRepeated reports whether the other content says all that the structured content does. Servers send the same
// data both ways: whole, or as an only member that holds a text, the JSON in a text, or the list of parts with their images.
func isRepeated(structured gjson.Result, content []mcp.Content) bool {
	list, _ := json.Marshal(content) // Without it, the data is only shown twice.
	said := []string{string(list)}
	for _, part := range content {
		if text, ok := part.(*mcp.TextContent); ok {
			said = append(said, text.Text)
		}
	}
	isSaid := func(value gjson.Result) bool {
		return slices.ContainsFunc(said, func(text string) bool {
			return value.Type == gjson.String && value.Str == text || sameJSON(value.Raw, text)
		})
	}
	members := structured.Get("@values").Array()
	return len(content) > 0 && (isSaid(structured) || structured.IsObject() && len(members) == 1 && isSaid(members[0]))
}

func sameJSON(a, b string) bool {
	var first, second structpb.Value
	return protojson.Unmarshal([]byte(a), &first) == nil && protojson.Unmarshal([]byte(b), &second) == nil && proto.Equal(&first, &second)
}
