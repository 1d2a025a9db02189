package llm

import (
	"strings"
	"unicode"
)

// thinkingTags are the tags between which models think, where the server does not part that from the answer.
var thinkingTags = []struct{ open, close string }{
	{"<think>", "</think>"}, {"<thinking>", "</thinking>"}, {"<thought>", "</thought>"}, {"[THINK]", "[/THINK]"}, {"<seed:think>", "</seed:think>"},
}

type inlinePhase int

const (
	beforeText inlinePhase = iota
	inThinking
	afterThinking
	inAnswer
)

// inlineThinking parts a streamed text into the thinking that begins it and the answer.
// Tags further on are left alone: an answer may quote them.
type inlineThinking struct {
	onDelta func(Delta)
	// expected is set if the text will probably begin inside its thinking, because the server's template opens the tag.
	expected bool
	phase    inlinePhase
	closing  string
	// opened is set if the text had an opening tag. unopened is set by finish, if it had thinking without one.
	opened, unopened bool
	// held may be the start of a tag.
	held             string
	thinking, answer strings.Builder
}

func (t *inlineThinking) size() int { return len(t.held) + t.thinking.Len() + t.answer.Len() }

func (t *inlineThinking) add(piece string) {
	t.held += piece
	if t.phase == beforeText {
		t.begin()
	}
	if t.phase == inThinking {
		thought, rest, closed := strings.Cut(t.held, t.closing)
		if !closed {
			// Only from its bracket on can the text be the start of the closing tag.
			if at := strings.LastIndexByte(t.held, t.closing[0]); at >= 0 && strings.HasPrefix(t.closing, t.held[at:]) {
				thought, rest = t.held[:at], t.held[at:]
			}
		}
		t.think(thought)
		if t.held = rest; closed {
			t.phase = afterThinking
		}
	}
	if t.phase == afterThinking {
		if t.held = strings.TrimLeftFunc(t.held, unicode.IsSpace); t.held != "" {
			t.phase = inAnswer
		}
	}
	if t.phase == inAnswer {
		t.say(t.held)
		t.held = ""
	}
}

// begin decides, as soon as the first characters tell, whether the text opens with thinking.
func (t *inlineThinking) begin() {
	// Blank lines past this many are no lead-in to a tag.
	const longestStart = 256
	start := strings.TrimLeftFunc(t.held, unicode.IsSpace)
	for _, tag := range thinkingTags {
		if rest, ok := strings.CutPrefix(start, tag.open); ok {
			t.phase, t.closing, t.opened, t.held = inThinking, tag.close, true, rest
			return
		}
		if strings.HasPrefix(tag.open, start) && len(t.held) < longestStart {
			return
		}
	}
	if t.phase = inAnswer; t.expected {
		t.phase, t.closing = inThinking, thinkingTags[0].close
	}
}

func (t *inlineThinking) think(text string) {
	if text != "" {
		t.thinking.WriteString(text)
		t.onDelta(Delta{Reasoning: text})
	}
}

func (t *inlineThinking) say(text string) {
	if text != "" {
		t.answer.WriteString(text)
		t.onDelta(Delta{Text: text})
	}
}

// finish gives the two parts. parted is set if the server has given reasoning of its own, and so has taken the tags out.
func (t *inlineThinking) finish(cutOff, parted bool) (thinking, answer string) {
	switch {
	case t.phase == beforeText:
		t.say(t.held)
	case t.phase == inThinking && (t.opened || cutOff):
		t.think(t.held)
	case t.phase == inThinking:
		// The model did not think this time.
		t.say(t.thinking.String() + t.held)
		return "", t.answer.String()
	}
	thinking, answer = t.thinking.String(), t.answer.String()
	if t.closing != "" {
		t.unopened = !t.opened
		return strings.TrimSpace(thinking), answer
	}
	if before, after, found := strings.Cut(answer, thinkingTags[0].close); found && !parted && endsThinking(before, after) {
		t.unopened = true
		return strings.TrimSpace(before), strings.TrimLeftFunc(after, unicode.IsSpace)
	}
	return "", answer
}

// endsThinking tells a closing tag from one that a text mentions: in code, after its opening tag, or as a word of a sentence.
func endsThinking(before, after string) bool {
	line := before[strings.LastIndexByte(before, '\n')+1:]
	inCode := strings.Count(before, "```")%2 == 1 || strings.Count(line, "`")%2 == 1 || strings.Count(line, `"`)%2 == 1
	inSentence := strings.HasSuffix(line, " ") && after != "" && after[0] != '\n'
	return !inCode && !inSentence && !strings.Contains(before, thinkingTags[0].open)
}
