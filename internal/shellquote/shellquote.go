// Package shellquote makes a text one word of a POSIX shell.
package shellquote

import (
	"regexp"
	"strings"
)

// Quote always quotes.
func Quote(text string) string {
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// An equals sign would make a command's first word an assignment.
var bare = regexp.MustCompile(`^[\w./:@%+,-]+$`)

// IfNeeded is for a command that a person reads.
func IfNeeded(text string) string {
	if bare.MatchString(text) {
		return text
	}
	return Quote(text)
}
