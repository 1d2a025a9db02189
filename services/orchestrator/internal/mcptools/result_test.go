package mcptools

import (
	"bytes"
	"image"
	"image/png"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/longhaul/longhaul/services/orchestrator/internal/tools"
)

func TestEveryPartOfAnAnswerIsShownOrNamed(t *testing.T) {
	var picture bytes.Buffer
	if err := png.Encode(&picture, image.NewGray(image.Rect(0, 0, 1, 1))); err != nil {
		t.Fatal(err)
	}
	data := map[string]any{"b": 2, "a": []any{"x"}}
	for name, c := range map[string]struct {
		content    mcp.Content
		structured any
		want       string
		images     int
	}{
		"a caption":         {&mcp.TextContent{Text: "1 row"}, data, "1 row\n" + `{"a":["x"],"b":2}`, 0},
		"the same as text":  {&mcp.TextContent{Text: `{"b": 2, "a": ["x"]}`}, data, `{"b": 2, "a": ["x"]}`, 0},
		"an image":          {&mcp.ImageContent{Data: picture.Bytes()}, nil, "[the image in part 1: image/png", 1},
		"a broken image":    {&mcp.ImageContent{Data: []byte("?")}, nil, "[the image in part 1 is not shown", 0},
		"a text resource":   {&mcp.EmbeddedResource{Resource: &mcp.ResourceContents{URI: "urn:a", Text: "words"}}, nil, "urn:a\nwords", 0},
		"an image resource": {&mcp.EmbeddedResource{Resource: &mcp.ResourceContents{URI: "urn:a", MIMEType: "image/png", Blob: picture.Bytes()}}, nil, "[the image urn:a: ", 1},
		"another resource":  {&mcp.EmbeddedResource{Resource: &mcp.ResourceContents{URI: "urn:a", Blob: []byte{0}}}, nil, "[urn:a is not shown", 0},
		"a sound":           {&mcp.AudioContent{}, nil, "[part 1 is not shown", 0},
	} {
		got := render(tools.Call{Limit: 4000}, &mcp.CallToolResult{Content: []mcp.Content{c.content}, StructuredContent: c.structured})
		if !bytes.HasPrefix([]byte(got.Text), []byte(c.want)) || c.structured != nil && got.Text != c.want || len(got.Images) != c.images {
			t.Errorf("%s gives %q and %d images", name, got.Text, len(got.Images))
		}
	}
}
