package fulltext

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/longhaul/longhaul/internal/transcript"
)

const (
	// A snippet has more after its match than before, because a fact follows its name.
	snippetBytes, bytesBefore, minBytesAfter = 300, 90, 110
	// clusterBytes is how far apart the words of one match may be.
	clusterBytes = snippetBytes - bytesBefore - minBytesAfter
	// wholeProseBytes is the longest prose that is shown whole, wherever it matches.
	wholeProseBytes = 800
)

// Snippet gives the text around a passage's best match, on one line, and where it starts.
func (d Document) Snippet(query Query, passage Passage) (snippet string, offset int) {
	if passage.Prose && d.proseBytes <= wholeProseBytes {
		return oneLine(d.text[:d.proseBytes]), 0
	}
	words := d.words(passage)
	start, end, ok := findPhrase(words, query.phrase)
	if !ok {
		start, end = bestCluster(d.matches(words, query))
		start, end = max(start, passage.Start), max(end, passage.Start)
	}
	offset = start - len(transcript.Tail(d.text[:start], bytesBefore))
	// Start at a word, where there is one to start at.
	if space := strings.IndexFunc(d.text[offset:start], unicode.IsSpace); offset > 0 && space >= 0 {
		_, width := utf8.DecodeRuneInString(d.text[offset+space:])
		offset += space + width
	}
	return oneLine(transcript.Head(d.text[offset:], min(max(snippetBytes, end-offset+minBytesAfter), 2*snippetBytes))), offset
}

func oneLine(text string) string {
	return strings.Join(strings.FieldsFunc(text, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }), " ")
}

// token is a word's stem, and the word's place in the text.
type token struct {
	stem       string
	start, end int
}

func (d Document) words(passage Passage) (words []token) {
	for start, word := range split(d.text[passage.Start:passage.End]) {
		start += passage.Start
		words = append(words, token{stem: d.stems.stem(word), start: start, end: start + len(word)})
	}
	return words
}

func findPhrase(words []token, phrase []string) (start, end int, ok bool) {
	for i := 0; i+len(phrase) <= len(words); i++ {
		run := words[i : i+len(phrase)]
		if slices.EqualFunc(run, phrase, func(word token, stem string) bool { return word.stem == stem }) {
			return run[0].start, run[len(run)-1].end, true
		}
	}
	return 0, 0, false
}

// matches gives a token for each term that a word, or a camelCase part of it, is or starts with.
func (d Document) matches(words []token, query Query) (found []token) {
	for _, word := range words {
		stems := []string{word.stem}
		for _, part := range camelParts(d.text[word.start:word.end]) {
			stems = append(stems, d.stems.stem(part))
		}
		for _, term := range query.terms {
			if slices.Contains(stems, term) || len(term) >= minPrefixBytes && strings.HasPrefix(word.stem, term) {
				found = append(found, token{stem: term, start: word.start, end: word.end})
			}
		}
	}
	return found
}

// bestCluster finds where the most terms stand together. A term counts for more the rarer it is.
func bestCluster(found []token) (start, end int) {
	const scale = 1 << 20 // Whole numbers, so that equal clusters tie and the first wins.
	counts, inCluster := map[string]int{}, map[string]int{}
	for _, match := range found {
		counts[match.stem]++
	}
	weight := func(stem string) int { return scale/8 + scale/counts[stem] }
	first, score, best := 0, 0, 0
	for last, match := range found {
		if inCluster[match.stem]++; inCluster[match.stem] == 1 {
			score += weight(match.stem)
		}
		for ; first < last && match.end-found[first].start > clusterBytes; first++ {
			stem := found[first].stem
			if inCluster[stem]--; inCluster[stem] == 0 {
				score -= weight(stem)
			}
		}
		if score > best {
			best, start, end = score, found[first].start, match.end
		}
	}
	return start, end
}
