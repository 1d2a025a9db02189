package mcptools

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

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
	if rest := unsaid(structured, answer.Content); rest != "" {
		parts = append(parts, rest)
	}
	result.Text = strings.Join(parts, "\n")
	if text := result.Text; len(text) > maxResultBytes {
		result.Text = fmt.Sprintf("%s\n[%d bytes were dropped here]\n%s", transcript.Head(text, maxResultBytes/2), len(text)-maxResultBytes, transcript.Tail(text, maxResultBytes/2))
	}
	return result
}

// unsaid is the structured content, less what repeats the other content. Servers send the same data both ways:
// whole, or with one member that holds a text, the JSON in a text, or the list of parts with their images.
func unsaid(structured gjson.Result, content []mcp.Content) string {
	if structured.Type == gjson.Null {
		return ""
	}
	said := map[string]bool{}
	if whole, err := json.Marshal(content); err == nil && len(content) > 0 {
		said[canonical(string(whole))] = true
	}
	for _, part := range content {
		if text, ok := part.(*mcp.TextContent); ok {
			said[text.Text], said[canonical(text.Text)] = true, true
		}
	}
	isSaid := func(value gjson.Result) bool {
		return value.Type == gjson.String && said[value.Str] || value.Type == gjson.JSON && said[canonical(value.Raw)]
	}
	if isSaid(structured) {
		return ""
	}
	if !structured.IsObject() {
		return structured.Raw
	}
	var members []string
	for key, value := range structured.ForEach {
		if !isSaid(value) {
			members = append(members, key.Raw+":"+value.Raw)
		}
	}
	if len(members) == 0 {
		return ""
	}
	return "{" + strings.Join(members, ",") + "}"
}

// canonical spells JSON in one way, whatever its spacing, escapes and order of keys. Other text stays as it is.
func canonical(text string) string {
	var value any
	if json.Unmarshal([]byte(text), &value) != nil {
		return text
	}
	spelled, _ := json.Marshal(value) // What was decoded always encodes.
	return string(spelled)
}
