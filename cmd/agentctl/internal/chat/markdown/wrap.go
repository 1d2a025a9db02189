package markdown

import (
	"strings"

	"github.com/charmbracelet/x/ansi"
)

// Wrap breaks styled text into lines of at most width columns, at spaces where
// it can. Lip Gloss would also break at hyphens, which tears --flags apart.
func Wrap(text string, width int) []string {
	var wrapped strings.Builder
	for paragraph := range strings.SplitSeq(text, "\n") {
		used := -1
		for word := range strings.SplitSeq(paragraph, " ") {
			size := ansi.StringWidth(word)
			if used > 0 && used+1+size > width {
				wrapped.WriteByte('\n')
				used = -1
			} else if used >= 0 {
				wrapped.WriteByte(' ')
			}
			wrapped.WriteString(word)
			used += 1 + size
		}
		wrapped.WriteByte('\n')
	}
	return Break(strings.TrimSuffix(wrapped.String(), "\n"), width)
}

// Break cuts styled text into lines of at most width columns, each of which ends its own style.
func Break(text string, width int) []string {
	lines := strings.Split(ansi.Hardwrap(text, width, true), "\n")
	carried := ""
	for i, line := range lines {
		line, carried = carried+line, ""
		// Styles do not nest, so the last sequence is the one in force.
		if at := strings.LastIndex(line, "\x1b["); at >= 0 && !strings.HasPrefix(line[at:], ansi.ResetStyle) {
			carried = line[at : at+strings.IndexByte(line[at:], 'm')+1]
			line += ansi.ResetStyle
		}
		lines[i] = line
	}
	return lines
}
