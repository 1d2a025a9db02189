// Package fulltext decides what a word is, alike for the index, for queries and for snippets.
// A change to that needs a migration that queues every message for indexing again.
package fulltext

import (
	"iter"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// unspaced are the scripts that put no spaces between words. Each of their characters counts as one.
var unspaced = []*unicode.RangeTable{unicode.Han, unicode.Hiragana, unicode.Katakana, unicode.Thai, unicode.Lao, unicode.Khmer, unicode.Myanmar}

// split yields each run of letters and digits, with its offset. So a path or a
// snake_case name is a phrase, and is found by any run of its parts.
func split(text string) iter.Seq2[int, string] {
	return func(yield func(int, string) bool) {
		start := -1
		for i, r := range text {
			inWord := unicode.IsLetter(r) || unicode.IsDigit(r) || r >= utf8.RuneSelf && unicode.IsMark(r)
			alone := r >= utf8.RuneSelf && inWord && unicode.In(r, unspaced...)
			if start >= 0 && (alone || !inWord) {
				if !yield(start, text[start:i]) {
					return
				}
				start = -1
			}
			if alone && !yield(i, string(r)) {
				return
			}
			if inWord && !alone && start < 0 {
				start = i
			}
		}
		if start >= 0 {
			yield(start, text[start:])
		}
	}
}

// Words is a text as it is indexed: its words in lower case, with spaces between them.
func Words(text string) string {
	var words strings.Builder
	words.Grow(len(text) + 1)
	for _, word := range split(text) {
		words.WriteString(strings.ToLower(word))
		words.WriteByte(' ')
	}
	return words.String()
}

// Searchable is a message's readable text without the history tools, or else a search
// would find itself. Their calls are blanked, so offsets are those of the readable text.
func Searchable(message *transcriptv1.Message) string {
	if isHistoryTool(message.GetToolName()) {
		return ""
	}
	shown := &transcriptv1.Message{Text: message.GetText(), FullText: message.GetFullText()}
	for _, call := range message.GetToolCalls() {
		if isHistoryTool(call.GetName()) {
			line := transcript.Readable(&transcriptv1.Message{ToolCalls: []*transcriptv1.ToolCall{call}})
			call = &transcriptv1.ToolCall{Name: strings.Repeat(" ", len(line)-1)}
		}
		shown.ToolCalls = append(shown.ToolCalls, call)
	}
	return transcript.Readable(shown)
}

func isHistoryTool(name string) bool {
	return name == transcript.ToolHistorySearch || name == transcript.ToolHistoryRead
}
