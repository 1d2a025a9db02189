// Package chatlog reads and writes transcripts: Chat Completions messages, one a line.
// It also imports the sessions of other agents.
package chatlog

import (
	"bytes"
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"strings"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// pinName marks a user's message as a pin.
const pinName = "pin"

type line struct {
	Role       string  `json:"role"`
	Name       string  `json:"name,omitempty"`
	Content    content `json:"content"`
	ToolCalls  []call  `json:"tool_calls,omitempty"`
	ToolCallID string  `json:"tool_call_id,omitempty"`
}

type call struct {
	ID       string   `json:"id"`
	Type     string   `json:"type"`
	Function function `json:"function"`
}

type function struct {
	Name      string `json:"name"`
	Arguments string `json:"arguments"`
}

// content is written as a string where it is only text.
type content []part

type part struct {
	Type     string   `json:"type"`
	Text     string   `json:"text,omitempty"`
	Refusal  string   `json:"refusal,omitempty"`
	ImageURL imageURL `json:"image_url,omitzero"`
}

type imageURL struct {
	URL string `json:"url"`
}

func (c *content) UnmarshalJSON(data []byte) error {
	var text string
	if json.Unmarshal(data, &text) == nil {
		*c = content{{Type: "text", Text: text}}
		return nil
	}
	if json.Unmarshal(data, (*[]part)(c)) != nil {
		return errors.New(`"content" must be a string, a list of parts or null`)
	}
	return nil
}

func (c content) MarshalJSON() ([]byte, error) {
	if len(c) == 1 {
		return encode(c[0].Text)
	}
	return encode([]part(c))
}

func encode[T string | []part | line | arguments | freeform | todoList](value T) ([]byte, error) {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(value)
	return bytes.TrimSuffix(out.Bytes(), []byte("\n")), err
}

// Line is a message, uncapped, as Read takes it. Longhaul's own notices have the system's role.
func Line(message *transcriptv1.Message) (string, error) {
	out := line{Role: "user", Content: content{{Type: "text", Text: cmp.Or(message.GetFullText(), message.GetText())}}, ToolCallID: message.GetToolCallId()}
	switch {
	case message.GetRole() == transcriptv1.Role_ROLE_ASSISTANT:
		out.Role = "assistant"
	case message.GetRole() == transcriptv1.Role_ROLE_TOOL:
		out.Role = "tool"
	case message.GetOrigin() == transcriptv1.Origin_ORIGIN_NOTICE:
		out.Role = "system"
	case message.GetOrigin() == transcriptv1.Origin_ORIGIN_PIN:
		out.Name = pinName
	}
	for _, image := range message.GetImages() {
		url := strings.Join([]string{"data:", image.GetMediaType(), ";base64,", base64.StdEncoding.EncodeToString(image.GetData())}, "")
		out.Content = append(out.Content, part{Type: "image_url", ImageURL: imageURL{URL: url}})
	}
	for _, made := range message.GetToolCalls() {
		out.ToolCalls = append(out.ToolCalls, call{ID: made.GetId(), Type: "function", Function: function{Name: made.GetName(), Arguments: made.GetArguments()}})
	}
	encoded, err := encode(out)
	return string(encoded), err
}
