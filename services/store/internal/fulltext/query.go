package fulltext

import (
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/longhaul/longhaul/internal/transcript"
)

const (
	maxQueryWords = 64
	// minPrefixBytes is the shortest word that also finds longer ones, when little else matches.
	minPrefixBytes = 4
	// A snippet has more after its match than before, because a fact follows its name.
	snippetBytes, bytesBefore, minBytesAfter = 300, 70, 120
	// clusterBytes is how far apart the words of one match may be.
	clusterBytes = snippetBytes - bytesBefore - minBytesAfter
)

// Query is the words that a user searches for.
type Query struct {
	phrase, distinct []string
}

// Parse reads any text as plain words. Nothing in it is an operator.
func Parse(text string) Query {
	phrase := strings.Fields(Words(text))
	phrase = phrase[:min(len(phrase), maxQueryWords)]
	return Query{phrase: phrase, distinct: slices.Compact(slices.Sorted(slices.Values(phrase)))}
}

// Expressions are FTS5 queries, strictest first: the phrase, all of its words, any of
// them, any word that starts with one. Words hold no quotes, so quoting them is safe.
func (q Query) Expressions() []string {
	if len(q.phrase) == 0 {
		return nil
	}
	var words, prefixes []string
	for _, word := range q.distinct {
		words = append(words, `"`+word+`"`)
		if len(word) >= minPrefixBytes {
			prefixes = append(prefixes, `"`+word+`"*`)
		}
	}
	expressions := []string{`"` + strings.Join(q.phrase, " ") + `"`, strings.Join(words, " AND "), strings.Join(words, " OR ")}
	if len(prefixes) > 0 {
		expressions = append(expressions, strings.Join(prefixes, " OR "))
	}
	return slices.Compact(expressions)
}

// occurrence is a word of the query in a text.
type occurrence struct {
	word       string
	start, end int
	// position counts the text's words.
	position int
}

// Snippet gives the text around the best match, on one line, and where it starts.
func (q Query) Snippet(text string) (snippet string, offset int) {
	found := q.occurrences(text, func(word, wanted string) bool { return word == wanted })
	if len(found) == 0 {
		found = q.occurrences(text, func(word, wanted string) bool {
			return len(wanted) >= minPrefixBytes && strings.HasPrefix(word, wanted)
		})
	}
	start, end, ok := q.findPhrase(found)
	if !ok {
		start, end = bestCluster(found)
	}
	offset = start - len(transcript.Tail(text[:start], bytesBefore))
	// Start at a word, where there is one to start at.
	if space := strings.IndexFunc(text[offset:start], unicode.IsSpace); offset > 0 && space >= 0 {
		_, width := utf8.DecodeRuneInString(text[offset+space:])
		offset += space + width
	}
	shown := transcript.Head(text[offset:], min(max(snippetBytes, end-offset+minBytesAfter), 2*snippetBytes))
	return strings.Join(strings.FieldsFunc(shown, func(r rune) bool { return unicode.IsSpace(r) || unicode.IsControl(r) }), " "), offset
}

func (q Query) occurrences(text string, matches func(word, wanted string) bool) []occurrence {
	var found []occurrence
	position := 0
	for start, word := range split(text) {
		folded := strings.ToLower(word)
		if i := slices.IndexFunc(q.distinct, func(wanted string) bool { return matches(folded, wanted) }); i >= 0 {
			found = append(found, occurrence{word: q.distinct[i], start: start, end: start + len(word), position: position})
		}
		position++
	}
	return found
}

func (q Query) findPhrase(found []occurrence) (start, end int, ok bool) {
	length := len(q.phrase)
	for i := 0; length > 0 && i+length <= len(found); i++ {
		run := found[i : i+length]
		if run[length-1].position-run[0].position == length-1 &&
			slices.EqualFunc(run, q.phrase, func(o occurrence, word string) bool { return o.word == word }) {
			return run[0].start, run[length-1].end, true
		}
	}
	return 0, 0, false
}

// bestCluster finds where the most telling words stand together. A word tells more the rarer it is.
func bestCluster(found []occurrence) (start, end int) {
	const scale = 1 << 20 // Whole numbers, so that equal clusters tie and the first wins.
	counts, inCluster := map[string]int{}, map[string]int{}
	for _, o := range found {
		counts[o.word]++
	}
	weight := func(word string) int { return scale/8 + scale/counts[word] }
	first, score, best := 0, 0, 0
	for last, o := range found {
		if inCluster[o.word]++; inCluster[o.word] == 1 {
			score += weight(o.word)
		}
		for ; first < last && o.end-found[first].start > clusterBytes; first++ {
			word := found[first].word
			if inCluster[word]--; inCluster[word] == 0 {
				score -= weight(word)
			}
		}
		if score > best {
			best, start, end = score, found[first].start, o.end
		}
	}
	return start, end
}
