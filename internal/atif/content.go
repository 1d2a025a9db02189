package atif

import (
	"bytes"
	"encoding/json"
	"strings"
)

// Content is a message or a result. In a file it is a string, or a list of parts if it is more than one text.
type Content []Part

// PartType is the kind of a Part.
type PartType string

// The kinds of parts.
const (
	PartText  PartType = "text"
	PartImage PartType = "image"
	PartAudio PartType = "audio"
)

// Part has either Text, which must not be empty in a list, or Source.
type Part struct {
	Type   PartType `json:"type"`
	Text   string   `json:"text,omitempty"`
	Source Media    `json:"source,omitzero"`
}

// Media is an image or a sound. Path is a URL or a file's path, which if relative starts at the trajectory's folder.
type Media struct {
	MediaType string `json:"media_type"`
	Path      string `json:"path"`
}

// Text returns content that is only the given text.
func Text(text string) Content {
	if text == "" {
		return nil
	}
	return Content{{Type: PartText, Text: text}}
}

// Text returns the text parts, with a line break between them.
func (c Content) Text() string {
	var texts []string
	for _, part := range c {
		if part.Type == PartText {
			texts = append(texts, part.Text)
		}
	}
	return strings.Join(texts, "\n")
}

// MarshalJSON writes a string where that loses nothing.
func (c Content) MarshalJSON() ([]byte, error) {
	if len(c) == 0 || len(c) == 1 && c[0].Type == PartText {
		return json.Marshal(c.Text())
	}
	return json.Marshal([]Part(c))
}

// UnmarshalJSON reads a string, a list of parts or null.
func (c *Content) UnmarshalJSON(data []byte) error {
	if !bytes.HasPrefix(data, []byte(`"`)) {
		return json.Unmarshal(data, (*[]Part)(c))
	}
	var text string
	err := json.Unmarshal(data, &text)
	*c = Text(text)
	return err
}

// Effort is a reasoning effort. In a file it is a word or a number.
type Effort string

// UnmarshalJSON reads a number as its digits.
func (e *Effort) UnmarshalJSON(data []byte) error {
	var number json.Number
	if json.Unmarshal(data, &number) == nil {
		*e = Effort(number)
		return nil
	}
	return json.Unmarshal(data, (*string)(e))
}
