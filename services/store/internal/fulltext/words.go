// Package fulltext decides what a word and a passage are, alike for the index, for queries and for snippets.
// A change to that needs a migration that queues every message for indexing again.
package fulltext

import (
	"iter"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/kljensen/snowball/english"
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

// maxStemmedBytes is longer than English words are.
const maxStemmedBytes = 24

// stemmer remembers the stems that it has made, because making one costs more than all else in indexing.
type stemmer map[string]string

// stem gives the form in which a word is indexed: in lower case and, if it may be English, without its ending.
func (s stemmer) stem(word string) string {
	word = strings.ToLower(word)
	if len(word) > maxStemmedBytes || strings.ContainsFunc(word, func(r rune) bool { return r < 'a' || r > 'z' }) {
		return word
	}
	stem, ok := s[word]
	if !ok {
		stem = english.Stem(word, true)
		s[word] = stem
	}
	return stem
}

// camelParts gives the parts of a camelCase word, and nothing for any other.
func camelParts(word string) (parts []string) {
	start, afterLower := 0, false
	for i, r := range word {
		if afterLower && unicode.IsUpper(r) {
			parts, start = append(parts, word[start:i]), i
		}
		afterLower = unicode.IsLower(r)
	}
	if start == 0 {
		return nil
	}
	return append(parts, word[start:])
}
