package patch

import (
	"fmt"
	"slices"
	"strings"
	"unicode"
)

// MissError is a hunk that does not fit its file.
type MissError struct {
	// Hunk counts from 1.
	Hunk int
	// Wanted is the text that was looked for, after line After.
	Wanted string
	After  int
}

func (e *MissError) Error() string {
	where := ""
	if e.After > 0 {
		where = fmt.Sprintf(" after line %d", e.After)
	}
	first, _, _ := strings.Cut(e.Wanted, "\n")
	return fmt.Sprintf("hunk %d was not found%s (looking for the lines from %.80q on)", e.Hunk, where, first)
}

// Apply changes content by hunks, which come in the file's order. Lines of context keep
// the file's bytes, added lines end in newline, and a last line without an end stays so.
// The error is a *MissError.
func Apply(content string, hunks []Hunk, newline string) (string, error) {
	unended := content != "" && !strings.HasSuffix(content, "\n")
	if unended {
		content += newline
	}
	lines := slices.Collect(strings.Lines(content))
	var out strings.Builder
	next := 0
	for i, hunk := range hunks {
		at, changes, miss := hunk.locate(lines, next)
		if miss != nil {
			miss.Hunk = i + 1
			return "", miss
		}
		out.WriteString(strings.Join(lines[next:at], ""))
		for _, change := range changes {
			switch change[0] {
			case '+':
				out.WriteString(change[1:] + newline)
				continue
			case ' ':
				out.WriteString(lines[at])
			}
			at++
		}
		next = at
	}
	out.WriteString(strings.Join(lines[next:], ""))
	if unended {
		return withoutEnd(out.String()), nil
	}
	return out.String(), nil
}

// locate gives the line at which the hunk applies, and those of its lines that do.
func (h Hunk) locate(lines []string, earliest int) (at int, changes []string, miss *MissError) {
	from := earliest
	for _, anchor := range h.Anchors {
		found := find(lines, []string{anchor}, from)
		if found < 0 {
			found = findStart(lines, anchor, from)
		}
		switch {
		case found >= 0:
			from = found + 1
		// Two hunks in one function may both name it.
		case findStart(lines[:from], anchor, 0) < 0 || len(oldLines(h.Lines)) == 0:
			return 0, nil, &MissError{Wanted: anchor, After: from}
		}
	}
	// A blank line at the end may only be there to set the hunk apart.
	trimmed := h.Lines
	for len(trimmed) > 1 && trimmed[len(trimmed)-1] == " " {
		trimmed = trimmed[:len(trimmed)-1]
	}
	for _, changes := range [][]string{h.Lines, trimmed} {
		old := oldLines(changes)
		// The last start lets the context repeat the anchor.
		starts := []int{from, max(from-1, earliest)}
		if h.AtEnd || len(old) == 0 && len(h.Anchors) == 0 {
			starts = slices.Insert(starts, 0, max(len(lines)-len(old), from))
		}
		for _, start := range starts {
			if at := find(lines, old, start); at >= 0 {
				return at, changes, nil
			}
		}
	}
	return 0, nil, &MissError{Wanted: strings.Join(oldLines(trimmed), "\n"), After: from}
}

func oldLines(changes []string) (old []string) {
	for _, change := range changes {
		if change[0] != '+' {
			old = append(old, change[1:])
		}
	}
	return old
}

// comparisons go from strict to loose, so that an exact match anywhere wins.
var comparisons = []func(string) string{
	withoutEnd,
	func(line string) string { return strings.TrimRightFunc(line, unicode.IsSpace) },
	strings.TrimSpace,
	Loose,
}

func find(lines, wanted []string, from int) int {
	for _, form := range comparisons {
		for at := from; at+len(wanted) <= len(lines); at++ {
			if slices.EqualFunc(lines[at:at+len(wanted)], wanted, func(a, b string) bool { return form(a) == form(b) }) {
				return at
			}
		}
	}
	return -1
}

// findStart finds a line of which the model gave only the start, as "def run" for "def run(self):".
func findStart(lines []string, start string, from int) int {
	start = Loose(start)
	for at := from; at < len(lines); at++ {
		rest, ok := strings.CutPrefix(Loose(lines[at]), start)
		midWord := strings.IndexFunc(rest, inWord) == 0 && strings.TrimRightFunc(start, inWord) != start
		if ok && !midWord {
			return at
		}
	}
	return -1
}

func inWord(r rune) bool { return r == '_' || unicode.IsLetter(r) || unicode.IsDigit(r) }

func withoutEnd(line string) string {
	return strings.TrimSuffix(strings.TrimSuffix(line, "\n"), "\r")
}

// Loose is a line without what a model gets wrong when it copies one: indentation,
// typographic spaces, dashes and quotes, invisible characters, and bytes that are not UTF-8.
func Loose(line string) string {
	return strings.TrimSpace(strings.Map(func(r rune) rune {
		switch {
		case r <= unicode.MaxASCII:
			return r
		case unicode.IsSpace(r):
			return ' '
		case unicode.Is(unicode.Cf, r):
			return -1
		case unicode.Is(unicode.Dash, r):
			return '-'
		case '‘' <= r && r <= '‛':
			return '\''
		case '“' <= r && r <= '‟':
			return '"'
		}
		return r
	}, strings.ToValidUTF8(line, "\uFFFD")))
}
