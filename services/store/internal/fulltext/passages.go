package fulltext

import (
	"iter"
	"strings"

	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// Messages are ranked by passage, because BM25 would bury one line of a long log.
const (
	passageWords = 100
	// overlapWords keeps a phrase whole where one passage ends and the next begins.
	overlapWords = 10
)

// ProseWeight multiplies the score of what was said. It explains, where tool output only mentions.
const ProseWeight = 2.0

// Passage is a run of a message's words.
type Passage struct {
	// Prose is what the user or the model said, as opposed to tool calls, their results and notices.
	Prose bool
	// Start and End are offsets in the text.
	Start, End int
}

// Document is a message as it is searched.
type Document struct {
	// text has the offsets of the message's readable text. Its first proseBytes are prose, by the user or else the model.
	text       string
	proseBytes int
	fromUser   bool
	stems      stemmer
}

// NewDocument leaves out the calls and results of the history tools, or else a search would find earlier ones.
func NewDocument(message *transcriptv1.Message) Document {
	if isHistoryTool(message.GetToolName()) {
		return Document{}
	}
	shown := &transcriptv1.Message{Text: message.GetText(), FullText: message.GetFullText()}
	for _, call := range message.GetToolCalls() {
		if isHistoryTool(call.GetName()) {
			// Spaces stand in for the call, so that the offsets after it stay.
			line := transcript.Readable(&transcriptv1.Message{ToolCalls: []*transcriptv1.ToolCall{call}})
			call = &transcriptv1.ToolCall{Name: strings.Repeat(" ", len(line)-1)}
		}
		shown.ToolCalls = append(shown.ToolCalls, call)
	}
	return Document{
		text: transcript.Readable(shown), proseBytes: len(transcript.Prose(message)),
		fromUser: message.GetRole() != transcriptv1.Role_ROLE_ASSISTANT, stems: stemmer{},
	}
}

func isHistoryTool(name string) bool {
	return name == transcript.ToolHistorySearch || name == transcript.ToolHistoryRead
}

// Passages yields the passages in order, numbered from 0.
func (d Document) Passages() iter.Seq2[int, Passage] {
	return func(yield func(int, Passage) bool) {
		number := 0
		for _, part := range []Passage{{Prose: true, End: d.proseBytes}, {Start: d.proseBytes, End: len(d.text)}} {
			for start := part.Start; start < part.End; number++ {
				length, next := firstPassage(d.text[start:part.End])
				if !yield(number, Passage{Prose: part.Prose, Start: start, End: start + length}) {
					return
				}
				start += next
			}
		}
	}
}

// firstPassage gives the length of a text's first passage, and where the next one starts.
func firstPassage(text string) (length, next int) {
	words := 0
	for start := range split(text) {
		switch words {
		case passageWords - overlapWords:
			next = start
		case passageWords:
			return start, next
		}
		words++
	}
	return len(text), len(text)
}

// Terms is a passage as it is indexed: the stems of its words, and then those of
// the parts of its camelCase words, with spaces between them. The user's prose also gets the term "user".
func (d Document) Terms(passage Passage) string {
	var words, parts []string
	for _, word := range split(d.text[passage.Start:passage.End]) {
		words = append(words, d.stems.stem(word))
		for _, part := range camelParts(word) {
			parts = append(parts, d.stems.stem(part))
		}
	}
	if passage.Prose && d.fromUser {
		// A model that looks for the user's words says so, as in "user feedback on the README".
		parts = append(parts, "user")
	}
	return strings.Join(append(words, parts...), " ")
}
