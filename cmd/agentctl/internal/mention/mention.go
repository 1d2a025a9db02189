// Package mention finds the @path words of prompts and instruction files.
package mention

import (
	"iter"
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

// Punctuation may follow a name in a sentence.
const Punctuation = ".,;:!?)]}\"'”’…。，、；：！？）"

// An @ counts only at the start of a word, so an e-mail address is no mention.
const start = `(?:^|[\s\pZ(])@`

var (
	finished   = regexp.MustCompile(start + `("(?:[^"\\]|\\.)+"|[^\s\pZ]+)`)
	unfinished = regexp.MustCompile(start + `("[^"]*|[^\s\pZ"]*)$`)
	codeSpan   = regexp.MustCompile("`[^`]*`")
	fence      = regexp.MustCompile("^\\s*(```|~~~)")
)

// Lines yields each line of a text with the words that follow an @ in it, as they are written. Markdown's code has none.
func Lines(text string) iter.Seq2[string, []string] {
	return func(yield func(string, []string) bool) {
		inCode := false
		for line := range strings.SplitSeq(text, "\n") {
			var words []string
			if inCode = inCode != fence.MatchString(line); !inCode && strings.Contains(line, "@") {
				for _, match := range finished.FindAllStringSubmatch(codeSpan.ReplaceAllString(line, "`"), -1) {
					words = append(words, match[1])
				}
			}
			if !yield(line, words) {
				return
			}
		}
	}
}

// Unfinished gives what follows the @ of the mention that a line ends in.
func Unfinished(line string) (word string, ok bool) {
	match := unfinished.FindStringSubmatch(line)
	if match == nil {
		return "", false
	}
	return match[1], true
}

// Quote gives the word for a path: the path itself, unless that needs quotes.
func Quote(path string) string {
	quoted := strings.ReplaceAll(strconv.Quote(path), "`", `\x60`)
	if quoted[1:len(quoted)-1] != path || strings.ContainsFunc(path, unicode.IsSpace) {
		return quoted
	}
	return path
}

// Unquote reports false for a word that is not in quotes.
func Unquote(word string) (path string, ok bool) {
	path, err := strconv.Unquote(word)
	return path, err == nil && word[0] == '"'
}
