package fulltext

import (
	"slices"
	"strings"

	"github.com/kljensen/snowball/english"
)

const (
	maxQueryWords = 64
	// minPrefixBytes is the shortest word that also finds longer ones, when little else matches.
	minPrefixBytes = 4
)

// Query is the words that a user searches for, as stems.
type Query struct {
	phrase []string
	// terms are the distinct words that count alone: not the stop words, unless there are no others.
	terms []string
	// names are the camelCase words, each as the phrase of its parts.
	names []string
}

// Parse reads any text as plain words. Nothing in it is an operator.
func Parse(text string) Query {
	var query Query
	stems := stemmer{}
	for _, word := range split(text) {
		if len(query.phrase) == maxQueryWords {
			break
		}
		query.phrase = append(query.phrase, stems.stem(word))
		if !english.IsStopWord(strings.ToLower(word)) {
			query.terms = append(query.terms, stems.stem(word))
		}
		if parts := camelParts(word); parts != nil {
			for i, part := range parts {
				parts[i] = stems.stem(part)
			}
			query.names = append(query.names, strings.Join(parts, " "))
		}
	}
	if len(query.terms) == 0 {
		query.terms = query.phrase
	}
	query.terms = distinct(query.terms)
	return query
}

func distinct(words []string) []string {
	return slices.Compact(slices.Sorted(slices.Values(words)))
}

// Pattern matches a passage that has any of its phrases. A phrase is terms with spaces between them.
// Terms hold only letters, digits and marks, so quoting them is safe.
type Pattern struct {
	Phrases []string
	// Prefix lets a phrase end in the middle of a term.
	Prefix bool
}

// Patterns are tried in order. The first matches any term, and scores the whole phrase as one
// more. The second, for when that finds too little, matches words that start with a term.
func (q Query) Patterns() []Pattern {
	if len(q.phrase) == 0 {
		return nil
	}
	patterns := []Pattern{{Phrases: distinct(slices.Concat(q.terms, q.names, []string{strings.Join(q.phrase, " ")}))}}
	prefixes := slices.DeleteFunc(slices.Clone(q.terms), func(term string) bool { return len(term) < minPrefixBytes })
	if len(prefixes) > 0 {
		patterns = append(patterns, Pattern{Phrases: prefixes, Prefix: true})
	}
	return patterns
}
