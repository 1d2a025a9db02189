package transcript

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// MaxBytesPerToken spares Fit from counting a megabyte in order to keep a page of it.
const MaxBytesPerToken = 8

// Fit shortens the text of message `number` until count gives at most limit. It
// keeps the start and the end, and says between them how to read the rest.
func Fit(text string, number, limit int32, count func(string) int32) string {
	keep := min(len(text), int(max(limit, 0))*MaxBytesPerToken)
	for {
		clipped := clip(text, number, keep)
		tokens := count(clipped)
		if tokens <= limit || keep == 0 {
			return clipped
		}
		keep = int(0.95 * float64(keep) * float64(limit) / float64(tokens))
	}
}

func clip(text string, number int32, keep int) string {
	head, tail := Head(text, keep/2), Tail(text, keep/2)
	marker := "\n[… cut …]\n"
	if number > 0 {
		marker = fmt.Sprintf("\n[… cut; history_read {\"message\":%d,\"offset\":%d} has the rest …]\n", number, len(head))
	}
	if len(text) <= keep+len(marker) {
		return text
	}
	return head + marker + tail
}

// Head is the start of text, at most n bytes of it, in whole characters.
func Head(text string, n int) string {
	if n >= len(text) {
		return text
	}
	for n > 0 && !utf8.RuneStart(text[n]) {
		n--
	}
	return text[:n]
}

// Tail is the end of text, at most n bytes of it, in whole characters.
func Tail(text string, n int) string {
	start := max(len(text)-n, 0)
	for start < len(text) && !utf8.RuneStart(text[start]) {
		start++
	}
	return text[start:]
}

// Line is the start of text on one line, at most n bytes of it, with a mark if there is more.
func Line(text string, n int) string {
	line := strings.Join(strings.Fields(Head(text, 4*n)), " ")
	if len(line) > n || len(text) > 4*n {
		return Head(line, n) + "…"
	}
	return line
}
