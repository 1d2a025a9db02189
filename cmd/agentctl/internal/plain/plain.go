// Package plain makes text from models, tools and files safe to write to a terminal.
package plain

import (
	"fmt"
	"strings"
	"unicode"
)

const (
	bell   = '\a'
	escape = '\x1b'
	// The one-character forms of ESC [, ESC ] and ESC \.
	controlSequence, systemCommand, terminator = '\u009b', '\u009d', '\u009c'
)

type state int

const (
	inText state = iota
	inEscape
	inIntermediate
	inControlSequence
	inString
)

// Filter cleans text that arrives in pieces, which may split an escape sequence. Its zero value is ready.
//
// Safety rests on dropping every control character. Sequences are followed only
// so that their printable rest, such as "[31m", does not litter the text.
type Filter struct {
	state state
}

// Next returns what is to be shown of the next piece. Line feeds and tabs stay.
func (f *Filter) Next(piece string) string {
	return strings.Map(func(r rune) rune {
		if f.consumes(r) || unsafe(r) {
			return -1
		}
		return r
	}, piece)
}

// NextOutput is Next for what a command prints. A progress bar redraws its line, and each state of it becomes a line.
func (f *Filter) NextOutput(piece string) string {
	return f.Next(returns.Replace(piece))
}

var returns = strings.NewReplacer("\r\n", "\n", "\r", "\n")

// consumes advances by one character, and reports whether it belongs to a sequence.
func (f *Filter) consumes(r rune) bool {
	switch {
	case r == escape:
		f.state = inEscape
	case r == controlSequence:
		f.state = inControlSequence
	case r == systemCommand:
		f.state = inString
	case f.state == inText, r == '\n':
		// A sequence that never ends hides one line at most.
		f.state = inText
		return false
	case f.state == inString:
		if r == bell || r == terminator {
			f.state = inText
		}
	case f.state == inEscape && r == '[':
		f.state = inControlSequence
	case f.state == inEscape && strings.ContainsRune("]PX^_", r):
		f.state = inString
	case f.state == inControlSequence && ' ' <= r && r <= '?':
	case ' ' <= r && r <= '/':
		f.state = inIntermediate
	default:
		f.state = inText
		return '0' <= r && r <= '~'
	}
	return true
}

// unsafe reports whether r can drive a terminal, or reorder the text around it.
func unsafe(r rune) bool {
	reorders := '\u202a' <= r && r <= '\u202e' || '\u2066' <= r && r <= '\u2069'
	return reorders || unicode.IsControl(r) && r != '\n' && r != '\t'
}

// Text cleans a whole text.
func Text(text string) string {
	return new(Filter).Next(text)
}

// Line cleans a text and puts it on one line.
func Line(text string) string {
	return strings.Join(strings.Fields(Text(text)), " ")
}

// JSON escapes the unsafe characters that JSON allows in its strings. The value stays the same.
func JSON(encoded string) string {
	var safe strings.Builder
	safe.Grow(len(encoded))
	for _, r := range encoded {
		if r > '~' && unsafe(r) {
			fmt.Fprintf(&safe, `\u%04x`, r)
		} else {
			safe.WriteRune(r)
		}
	}
	return safe.String()
}
