package chatlog

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// item is a message of Chat Completions, Anthropic or pi, or an item of Responses. Their fields
// do not clash, and session files hold the same, so one type reads them all.
type item struct {
	Type    string `json:"type"`
	Role    string `json:"role"`
	Content blocks `json:"content"`

	// Chat Completions
	ToolCalls  []call `json:"tool_calls"`
	ToolCallID string `json:"tool_call_id"`

	// Responses
	CallID    string          `json:"call_id"`
	Name      string          `json:"name"`
	Arguments json.RawMessage `json:"arguments"`
	Input     json.RawMessage `json:"input"`
	Action    json.RawMessage `json:"action"`
	Output    blocks          `json:"output"`
}

// block is a part of a message in any of those formats.
type block struct {
	Type    string `json:"type"`
	Text    string `json:"text"`
	Refusal string `json:"refusal"`

	// An image is a URL, an object with one, Anthropic's source, or pi's data.
	ImageURL json.RawMessage `json:"image_url"`
	Source   json.RawMessage `json:"source"`
	Data     string          `json:"data"`

	// A call
	ID        string          `json:"id"`
	Name      string          `json:"name"`
	Input     json.RawMessage `json:"input"`
	Arguments json.RawMessage `json:"arguments"`

	// A result
	ToolUseID string          `json:"tool_use_id"`
	Content   json.RawMessage `json:"content"`
	IsError   bool            `json:"is_error"`
}

type blocks []block

// maxParts bounds a message, since a part takes far more memory than the shortest JSON for one.
const maxParts = 10_000

var errTooManyParts = fmt.Errorf("it has more than %d parts, which is the limit; join or remove some", maxParts)

// UnmarshalJSON takes all but a list as text: some results are a bare object.
func (b *blocks) UnmarshalJSON(data []byte) error {
	if data[0] == '[' {
		if gjson.GetBytes(data, "#").Int() > maxParts {
			return errTooManyParts
		}
		return json.Unmarshal(data, (*[]block)(b))
	}
	if text := gjson.ParseBytes(data).String(); text != "" {
		*b = textBlocks(text)
	}
	return nil
}

func textBlocks(text string) blocks { return blocks{{Type: "text", Text: text}} }

func (b block) part() part {
	switch b.Type {
	case "text", "input_text", "output_text", "refusal":
		return part{Type: "text", Text: b.Text + b.Refusal}
	case "tool_reference":
		return part{Type: "text", Text: "[a tool's description]"}
	}
	url := gjson.ParseBytes(b.ImageURL)
	return part{ImageURL: imageURL{URL: cmp.Or(url.Str, url.Get("url").Str, ";base64,"+cmp.Or(b.Data, gjson.GetBytes(b.Source, "data").Str))}}
}

func (b blocks) parts() (parts content) {
	for _, block := range b {
		parts = append(parts, block.part())
	}
	return parts
}

// newCall takes the arguments as an object, as a string that holds one, or as free text.
func newCall(id, name string, arguments ...json.RawMessage) call {
	var text string
	for _, given := range arguments {
		// A file's indentation would cost tokens in every request.
		text = cmp.Or(text, gjson.GetBytes(given, "@ugly").String())
	}
	return call{ID: id, Function: function{Name: name, Arguments: text}}
}

func (im *importer) readRequest(data []byte) error {
	body, err := document[struct {
		System       blocks          `json:"system"`
		Instructions blocks          `json:"instructions"`
		Messages     json.RawMessage `json:"messages"`
		Input        json.RawMessage `json:"input"`
	}](data)
	if err != nil {
		return err
	}
	im.system(append(body.System, body.Instructions...))
	switch input := gjson.ParseBytes(body.Input); {
	case input.Type == gjson.String:
		im.user(textBlocks(input.Str), byEither)
		return nil
	case input.IsArray():
		return im.readArray(body.Input)
	}
	return im.readArray(body.Messages)
}

func (im *importer) readArray(data []byte) error {
	items, err := document[[]json.RawMessage](data)
	if err != nil {
		return err
	}
	for i, text := range items {
		im.line = i + 1
		var in item
		if err = unmarshal(text, &in); err == nil && !slices.Contains([]string{"", "user", "assistant", "tool", "system", "developer"}, in.Role) {
			err = unknownRole(in.Role)
		}
		if err == nil {
			err = im.item(in)
		}
		if err != nil {
			return fmt.Errorf("message %d: %w", im.line, err)
		}
	}
	return nil
}

func (im *importer) item(in item) error {
	switch cmp.Or(in.Role, in.Type) {
	case "user":
		// Chat Completions has no images in results, so pi sends them as the user's.
		fromTool := len(in.Content) > 1 && in.Content[0].Text == "Attached image(s) from tool result:"
		im.user(in.Content, authorOf(fromTool, im.ours))
	case "system", "developer":
		im.system(in.Content)
	case "assistant":
		return im.reply(in.Content, in.ToolCalls)
	case "function_call", "local_shell_call":
		return im.reply(nil, []call{newCall(in.CallID, cmp.Or(in.Name, "shell"), in.Arguments, in.Action)})
	case "custom_tool_call":
		return im.reply(nil, []call{{ID: in.CallID, Function: function{Name: in.Name, Arguments: marshal(freeform{gjson.ParseBytes(in.Input).Str})}}})
	case "tool", "function_call_output", "custom_tool_call_output":
		im.toolResult(cmp.Or(in.ToolCallID, in.CallID), unmarked, append(in.Content, in.Output...))
	case "reasoning":
	default:
		im.leaveOut(cmp.Or(in.Role, in.Type))
	}
	return nil
}

func (im *importer) leaveOut(kind string) {
	im.mended[fmt.Sprintf("items of the kind %.40q, left out", kind)]++
}

// reply leaves out thinking, which only the model that wrote it could be sent.
func (im *importer) reply(all blocks, calls []call) error {
	im.afterCommand = false
	var parts content
	for _, block := range all {
		switch part := block.part(); {
		case block.Type == "tool_use" || block.Type == "toolCall":
			calls = append(calls, newCall(block.ID, block.Name, block.Input, block.Arguments))
		case part.Type == "text":
			parts = append(parts, part)
		case !strings.HasSuffix(block.Type, "thinking"):
			im.leaveOut(block.Type)
		}
	}
	message := im.message(parts, false)
	message.Role = transcriptv1.Role_ROLE_ASSISTANT
	switch last := im.last(); {
	case isEmpty(message) && len(calls) == 0:
		return nil
	case isEmpty(message) && last.message.GetRole() == message.GetRole() && len(last.answered) == 0:
		// Claude Code and Responses give each call of a reply by itself.
		return im.addCalls(calls)
	}
	return im.addReply(message, calls)
}

func statusOf(isError bool) transcriptv1.ToolStatus {
	if isError {
		return failed
	}
	return succeeded
}
