package chatlog

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"maps"
	"slices"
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

var errGrewTooLarge = errors.New("the imported session would be larger than 48 MiB, which is the limit; import the file's last part")

var errNotUTF8 = errors.New("it is not UTF-8; save the file as UTF-8")

// Read gives a transcript's messages, without numbers or sizes, and says what it mended or left out.
// Every call in them has its result. An error names the first broken line.
func Read(data []byte) (messages []*transcriptv1.Message, notices []string, err error) {
	if data, err = textOf(data); err != nil {
		return nil, nil, err
	}
	b := newBuilder()
	for number, text := range lines(data) {
		b.line = number
		if err := b.readLine(text); err != nil {
			return nil, nil, fmt.Errorf("line %d: %w", number, err)
		}
	}
	if len(b.steps) == 0 {
		return nil, nil, errors.New("the transcript has no messages; give one Chat Completions message a line")
	}
	messages, notices = b.finish()
	return messages, notices, nil
}

func textOf(data []byte) ([]byte, error) {
	if len(data) > MaxBytes {
		return nil, ErrTooLarge
	}
	data, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return data, err
}

// lines ranges over the lines that are not blank, with their numbers.
func lines(data []byte) iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		number := 0
		for text := range bytes.Lines(data) {
			number++
			if text = bytes.TrimSpace(text); len(text) > 0 && !yield(number, text) {
				return
			}
		}
	}
}

// readLine refuses what the builder would mend in another program's file: here the user can mend it.
func (b *builder) readLine(text []byte) error {
	in, err := decode(text)
	if err != nil {
		return err
	}
	message := b.message(in.Content, in.Role == "user")
	if in.Role == "tool" {
		if b.open[in.ToolCallID] == nil {
			return fmt.Errorf(`its "tool_call_id" %q answers no open call of the reply before it`, transcript.Line(in.ToolCallID, 80))
		}
		b.result(in.ToolCallID, succeeded, message)
		return nil
	}
	if len(b.open) > 0 {
		return fmt.Errorf("the call %q on line %d has no result before this message; add one, or remove the call", slices.Min(slices.Collect(maps.Keys(b.open))), b.last().line)
	}
	switch in.Role {
	case "user":
		if in.Name == pinName {
			message.Origin = transcriptv1.Origin_ORIGIN_PIN
		}
		b.add(message)
	case "system", "developer":
		message.Origin = transcriptv1.Origin_ORIGIN_NOTICE
		b.add(message)
	case "assistant":
		message.Role = transcriptv1.Role_ROLE_ASSISTANT
		return b.addReply(message, in.ToolCalls)
	default:
		return unknownRole(in.Role)
	}
	return nil
}

func unknownRole(role string) error {
	return fmt.Errorf(`the role is %q; it must be "user", "assistant", "tool", "system" or "developer"`, transcript.Line(role, 40))
}

func decode(text []byte) (in line, err error) {
	if !utf8.Valid(text) {
		return in, errNotUTF8
	}
	if text[0] != '{' {
		return in, errors.New("it is no JSON object; give one Chat Completions message a line")
	}
	err = unmarshal(text, &in)
	if _, ok := errors.AsType[*json.SyntaxError](err); ok {
		return in, fmt.Errorf("%w; give one whole JSON message a line", err)
	}
	return in, err
}

// unmarshal names a field of the wrong type without naming Go's types.
func unmarshal[T any](data []byte, into *T) error {
	err := json.Unmarshal(data, into)
	if mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		return fmt.Errorf("%q cannot be a JSON %s", mismatch.Field, mismatch.Value)
	}
	return err
}
