package mcptools

import (
	"bytes"
	"image"
	"image/png"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/tidwall/gjson"

	"github.com/longhaul/longhaul/services/orchestrator/internal/tools"
)

func TestEveryPartOfAnAnswerIsShownOrNamed(t *testing.T) {
	var picture bytes.Buffer
	if err := png.Encode(&picture, image.NewGray(image.Rect(0, 0, 1, 1))); err != nil {
		t.Fatal(err)
	}
	const data = `{"b":9007199254740993,"a":["x"]}`
	for name, c := range map[string]struct {
		content    mcp.Content
		structured string
		want       string
		images     int
	}{
		"a caption":         {&mcp.TextContent{Text: "1 row"}, data, "1 row\n" + data, 0},
		"the same as text":  {&mcp.TextContent{Text: `{"a": ["x"], "b": 9007199254740993}`}, data, `{"a": ["x"], "b": 9007199254740993}`, 0},
		"a member as text":  {&mcp.TextContent{Text: `[ "x" ]`}, data, `[ "x" ]` + "\n" + data, 0},
		"the text, wrapped": {&mcp.TextContent{Text: "<a>"}, `{"content":"\u003ca>"}`, "<a>", 0},
		"a number as text":  {&mcp.TextContent{Text: "1"}, `{"rows":1,"pages":1}`, "1\n" + `{"rows":1,"pages":1}`, 0},
		"a link":            {&mcp.ResourceLink{Name: "a", URI: "urn:a", Description: "words"}, "", "a: urn:a - words", 0},
		"a text in a blob":  {&mcp.EmbeddedResource{Resource: &mcp.ResourceContents{URI: "urn:a", Blob: []byte("words")}}, "", "urn:a\nwords", 0},
		"an image":          {&mcp.ImageContent{Data: picture.Bytes()}, "", "[the image in part 1: image/png", 1},
		"a broken image":    {&mcp.ImageContent{Data: []byte("?")}, "", "[the image in part 1 is not shown", 0},
		"a text resource":   {&mcp.EmbeddedResource{Resource: &mcp.ResourceContents{URI: "urn:a", Text: "words"}}, "", "urn:a\nwords", 0},
		"an image resource": {&mcp.EmbeddedResource{Resource: &mcp.ResourceContents{URI: "urn:a", MIMEType: "image/png", Blob: picture.Bytes()}}, "", "[the image urn:a: ", 1},
		"another resource":  {&mcp.EmbeddedResource{Resource: &mcp.ResourceContents{URI: "urn:a", Blob: []byte{0}}}, "", "[urn:a is not shown", 0},
		"a sound":           {&mcp.AudioContent{}, "", "[part 1 is not shown", 0},
	} {
		got := render(tools.Call{Limit: 4000}, &mcp.CallToolResult{Content: []mcp.Content{c.content}}, gjson.Parse(c.structured))
		if !bytes.HasPrefix([]byte(got.Text), []byte(c.want)) || c.structured != "" && got.Text != c.want || len(got.Images) != c.images {
			t.Errorf("%s gives %q and %d images", name, got.Text, len(got.Images))
		}
	}
}
