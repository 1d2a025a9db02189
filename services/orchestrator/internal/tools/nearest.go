package tools

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"github.com/longhaul/longhaul/internal/patch"
	"github.com/longhaul/longhaul/internal/transcript"
)

const (
	maxShownLines, maxShownBytes = 30, 2000
	// maxComparedLines of the wanted text, each of maxComparedBytes, bound the time that a search takes.
	maxComparedLines, maxComparedBytes = 20, 200
)

// nearestMatch shows the lines of a file that are most like a text that was not found in it, and their first difference.
func nearestMatch(view, wanted string) string {
	lines, wantedLines := strings.Split(strings.TrimSuffix(view, "\n"), "\n"), strings.Split(strings.Trim(wanted, "\n"), "\n")
	at := bestAlignment(lines, wantedLines[:min(len(wantedLines), maxComparedLines)])
	if at < 0 {
		return "Nothing in the file is like it; read the file again."
	}
	found := lines[at:min(at+len(wantedLines), len(lines))]
	difference, firstShown := "", 0
	for i, line := range found {
		// The text may start and end in the middle of a line.
		starts, ends := i == 0, i == len(wantedLines)-1
		if want := wantedLines[i]; line == want || starts && strings.HasSuffix(line, want) || ends && strings.HasPrefix(line, want) {
			continue
		}
		// Quoted, so that tabs and invisible characters show.
		has, sent := fromFirstDifference(line, wantedLines[i])
		difference = fmt.Sprintf("\nLine %d has %s where you have %s.", at+i+1, strconv.Quote(has), strconv.Quote(sent))
		firstShown = max(i-maxShownLines/2, 0)
		break
	}
	found = found[firstShown:min(firstShown+maxShownLines, len(found))]
	shown := transcript.Head(strings.Join(found, "\n"), maxShownBytes)
	start := at + firstShown + 1
	return fmt.Sprintf("The nearest match is at lines %d-%d:\n%s%s", start, start+strings.Count(shown, "\n"), shown, difference)
}

// fromFirstDifference cuts two long lines down to where they part.
func fromFirstDifference(a, b string) (string, string) {
	head, _ := sharedEnds(a, b)
	start := len(transcript.Head(a, max(head-maxComparedBytes/2, 0)))
	return transcript.Head(a[start:], maxComparedBytes), transcript.Head(b[start:], maxComparedBytes)
}

// bestAlignment gives the line at which wanted shares the most words with lines, line by line,
// or -1 if that is under half of its words. Of equals, the one with the fewest other words wins.
func bestAlignment(lines, wanted []string) int {
	// wantedIn has a bit for each wanted line that has the word.
	wantedIn, total := map[string]uint32{}, 0
	for i, line := range wanted {
		for word := range wordsOf(transcript.Head(line, maxComparedBytes)) {
			wantedIn[word] |= 1 << i
			total += len(word)
		}
	}
	shared := make([]int, len(lines))
	for at, line := range lines {
		for word := range wordsOf(line) {
			for i, bits := 0, wantedIn[word]; bits != 0 && i <= at; i, bits = i+1, bits>>1 {
				if bits&1 != 0 {
					shared[at-i] += len(word)
				}
			}
		}
	}
	best := 0
	for at := range lines {
		if shared[at] > shared[best] || shared[at] == shared[best] && len(lines[at]) < len(lines[best]) {
			best = at
		}
	}
	if total == 0 || 2*shared[best] < total {
		return -1
	}
	return best
}

// wordsOf is the set of a line's words and punctuation marks.
func wordsOf(line string) map[string]bool {
	words := map[string]bool{}
	line = patch.Loose(line)
	start := 0
	for i, r := range line + " " {
		if unicode.IsLetter(r) && r < unicode.MaxLatin1 || unicode.IsDigit(r) {
			continue
		}
		if start < i {
			words[line[start:i]] = true
		}
		if !unicode.IsSpace(r) {
			words[string(r)] = true
		}
		start = i + len(string(r))
	}
	return words
}
