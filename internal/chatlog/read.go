package chatlog

import (
	"bytes"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// MaxBytes is the largest transcript. A whole context must fit one message to the compactor.
const MaxBytes = 48 << 20

// ErrTooLarge refuses a transcript past MaxBytes.
var ErrTooLarge = errors.New("the transcript is larger than 48 MiB, which is the limit; import its last part")

type reader struct {
	messages []*transcriptv1.Message
	// open holds the last reply's calls that wait for a result, by their ID in the file. That reply is on line openedAt.
	open     map[string]*transcriptv1.ToolCall
	openedAt int
	used     map[string]bool
	// mended counts each kind of change.
	mended map[string]int
}

// Read gives a transcript's messages, without numbers or sizes, and says what it mended or left out.
// Every call in them has its result. An error names the first broken line.
func Read(data []byte) (messages []*transcriptv1.Message, notices []string, err error) {
	if len(data) > MaxBytes {
		return nil, nil, ErrTooLarge
	}
	if data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data); err != nil {
		return nil, nil, err
	}
	r := reader{open: map[string]*transcriptv1.ToolCall{}, used: map[string]bool{}, mended: map[string]int{}}
	number := 0
	for text := range bytes.Lines(data) {
		number++
		if text = bytes.TrimSpace(text); len(text) == 0 {
			continue
		}
		if err := r.read(text, number); err != nil {
			return nil, nil, fmt.Errorf("line %d: %w", number, err)
		}
	}
	if len(r.messages) == 0 {
		return nil, nil, errors.New("the transcript has no messages; give one Chat Completions message a line")
	}
	_, unanswered := transcript.OpenStep(r.messages)
	for _, call := range unanswered {
		r.messages = append(r.messages, transcript.Interrupted(call))
		r.mended["final calls without a result, marked as interrupted"]++
	}
	for _, change := range slices.Sorted(maps.Keys(r.mended)) {
		notices = append(notices, fmt.Sprintf("%s: %d", change, r.mended[change]))
	}
	return r.messages, notices, nil
}

func (r *reader) read(text []byte, number int) error {
	in, err := decode(text)
	if err != nil {
		return err
	}
	message := r.contentOf(in)
	if in.Role == "tool" {
		return r.addResult(in.ToolCallID, message.GetText())
	}
	if len(r.open) > 0 {
		return fmt.Errorf("the call %q on line %d has no result before this message; add one, or remove the call", slices.Min(slices.Collect(maps.Keys(r.open))), r.openedAt)
	}
	switch in.Role {
	case "user":
		if in.Name == pinName {
			message.Origin = transcriptv1.Origin_ORIGIN_PIN
		}
	case "system", "developer":
		message.Origin = transcriptv1.Origin_ORIGIN_NOTICE
	case "assistant":
		message.Role, r.openedAt = transcriptv1.Role_ROLE_ASSISTANT, number
		if message.ToolCalls, err = r.openCalls(in.ToolCalls, number); err != nil {
			return err
		}
	default:
		return fmt.Errorf(`the role is %q; it must be "user", "assistant", "tool", "system" or "developer"`, transcript.Line(in.Role, 40))
	}
	if strings.TrimSpace(message.GetText()) == "" && len(message.GetImages())+len(message.GetToolCalls()) == 0 {
		r.mended["empty messages, left out"]++
		return nil
	}
	r.messages = append(r.messages, message)
	return nil
}

func decode(text []byte) (in line, err error) {
	if !utf8.Valid(text) {
		return in, errors.New("it is not UTF-8; save the file as UTF-8")
	}
	if text[0] != '{' {
		return in, errors.New("it is no JSON object; give one Chat Completions message a line")
	}
	err = json.Unmarshal(text, &in)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return in, fmt.Errorf("%q cannot be a JSON %s", mismatch.Field, mismatch.Value)
	}
	if _, ok := errors.AsType[*json.SyntaxError](err); ok {
		return in, fmt.Errorf("%w; give one whole JSON message a line", err)
	}
	return in, err
}

func (r *reader) contentOf(in line) *transcriptv1.Message {
	message := &transcriptv1.Message{Role: transcriptv1.Role_ROLE_USER}
	var texts []string
	for _, part := range in.Content {
		if part.Type == "text" || part.Type == "refusal" {
			texts = append(texts, part.Text+part.Refusal)
		} else if image := imageOf(part); image != nil && in.Role == "user" {
			message.Images = append(message.Images, image)
		} else {
			texts = append(texts, "[an attachment that was not imported]")
			r.mended["parts that are neither text nor a user's inline image, left out"]++
		}
	}
	message.Text = transcript.Clean(strings.Join(texts, "\n"))
	return message
}

func imageOf(part part) *transcriptv1.Image {
	_, encoded, _ := strings.Cut(part.ImageURL.URL, ";base64,")
	data, err := base64.StdEncoding.DecodeString(encoded)
	kind := http.DetectContentType(data)
	if err != nil || !slices.Contains(ImageTypes, kind) || len(data) > MaxImageBytes {
		return nil
	}
	return &transcriptv1.Image{MediaType: kind, Data: data}
}

// ImageTypes are those that every provider takes.
var ImageTypes = []string{"image/png", "image/jpeg", "image/gif", "image/webp"}

// MaxImageBytes is the 5 MiB of base64 that the strictest provider takes.
const MaxImageBytes = 3840 << 10

func (r *reader) openCalls(calls []call, number int) (opened []*transcriptv1.ToolCall, err error) {
	for i, in := range calls {
		if in.ID == "" || in.Function.Name == "" || r.open[in.ID] != nil {
			return nil, fmt.Errorf(`call %d needs an "id" of its own and a "function" with a "name"`, i+1)
		}
		made := &transcriptv1.ToolCall{Id: transcript.Clean(in.ID), Name: transcript.Clean(in.Function.Name), Arguments: r.asObject(in.Function.Arguments)}
		if r.used[made.GetId()] {
			r.mended["calls whose ID was used before, given a new one"]++
		}
		for r.used[made.GetId()] {
			made.Id = fmt.Sprintf("%s_%d", made.GetId(), number)
		}
		r.used[made.GetId()], r.open[in.ID] = true, made
		opened = append(opened, made)
	}
	return opened, nil
}

// asObject makes arguments safe to send back: providers refuse all but a JSON object.
func (r *reader) asObject(arguments string) string {
	switch trimmed := strings.TrimSpace(arguments); {
	case trimmed == "":
		return "{}"
	case trimmed[0] == '{' && json.Valid([]byte(trimmed)):
		return arguments
	}
	r.mended[`arguments that are no JSON object, kept as {"input": ...}`]++
	quoted, _ := encode(arguments) // A string always encodes.
	return `{"input":` + string(quoted) + `}`
}

func (r *reader) addResult(id, text string) error {
	call := r.open[id]
	if call == nil {
		return fmt.Errorf(`its "tool_call_id" %q answers no open call of the reply before it`, transcript.Line(id, 80))
	}
	delete(r.open, id)
	r.messages = append(r.messages, transcript.Result(call, transcriptv1.ToolStatus_TOOL_STATUS_OK, text))
	return nil
}
