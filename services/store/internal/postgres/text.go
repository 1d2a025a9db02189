package postgres

import (
	"encoding/hex"
	"strings"
	"unicode/utf8"
)

// PostgreSQL's text holds no NUL and no invalid UTF-8. Each such byte is stored as escapeMark and two hex digits,
// and so are the bytes of the mark itself. It is a noncharacter, so nearly all text is stored as it is.
const escapeMark = "\uffff"

func escapeAll(args []any) []any {
	escaped := make([]any, len(args))
	for i, arg := range args {
		switch arg := arg.(type) {
		case string:
			escaped[i] = escape(arg)
		default:
			escaped[i] = arg
		}
	}
	return escaped
}

func escape(text string) string {
	if utf8.ValidString(text) && !strings.Contains(text, "\x00") && !strings.Contains(text, escapeMark) {
		return text
	}
	escaped := make([]byte, 0, len(text))
	for text != "" {
		r, size := utf8.DecodeRuneInString(text)
		if r == 0 || r == utf8.RuneError && size == 1 || text[:size] == escapeMark {
			// The mark's other bytes are invalid without its first, so they follow.
			escaped, size = hex.AppendEncode(append(escaped, escapeMark...), []byte{text[0]}), 1
		} else {
			escaped = append(escaped, text[:size]...)
		}
		text = text[size:]
	}
	return string(escaped)
}

func unescape(stored string) string {
	if !strings.Contains(stored, escapeMark) {
		return stored
	}
	text := make([]byte, 0, len(stored))
	for {
		before, after, found := strings.Cut(stored, escapeMark)
		text = append(text, before...)
		if !found {
			return string(text)
		}
		digits := after[:min(2, len(after))]
		text, _ = hex.AppendDecode(text, []byte(digits)) // Only a hand's edit can have put something else there.
		stored = after[len(digits):]
	}
}
