// Package markdown renders a reply for the terminal while it arrives.
//
// It works a line at a time, because a line that is in the scrollback cannot be
// drawn again. Each is parsed once, so a reply costs no more than its length.
package markdown

import (
	"strings"

	"charm.land/lipgloss/v2"
	"github.com/charmbracelet/x/ansi"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/plain"
	"github.com/longhaul/longhaul/internal/transcript"
)

// maxLine is where a line is broken, in bytes, so that one which never ends is neither held back nor parsed whole.
const maxLine = 4096

var faint = lipgloss.NewStyle().Faint(true)

// Stream renders one text. Its zero value is ready.
type Stream struct {
	filter  plain.Filter
	partial []byte
	// fence opened the code block that the text is in, after indent spaces.
	fence  string
	indent int
	// rows are held back until the table ends, as its columns depend on them all.
	rows []string
	// gap is a blank line that is owed if more text comes.
	gap, begun bool
}

// Write takes the next piece, and returns the lines that it completes.
// All but code is wrapped to width, which is at least 20.
func (s *Stream) Write(piece string, width int) (lines []string) {
	for part := range strings.Lines(s.filter.Next(piece)) {
		for len(s.partial)+len(strings.TrimSuffix(part, "\n")) > maxLine {
			room := maxLine - len(s.partial) + 1
			text := string(s.partial) + part[:room]
			end := strings.LastIndexByte(text, ' ') + 1
			if end < maxLine/2 {
				end = len(transcript.Head(text, maxLine))
			}
			lines = append(lines, s.line(text[:end], width)...)
			s.partial, part = append(s.partial[:0], text[end:]...), part[room:]
		}
		part, ended := strings.CutSuffix(part, "\n")
		if s.partial = append(s.partial, part...); ended {
			lines = append(lines, s.line(string(s.partial), width)...)
			s.partial = s.partial[:0]
		}
	}
	return lines
}

// Preview is how the lines that are not complete look for now.
func (s *Stream) Preview(width int) []string {
	ahead := *s
	return ahead.Close(width)
}

// Close returns the last lines, and readies the stream for another text.
func (s *Stream) Close(width int) (lines []string) {
	if len(s.partial) > 0 {
		lines = s.line(string(s.partial), width)
	}
	lines = append(lines, s.endTable(width)...)
	*s = Stream{}
	return lines
}

func (s *Stream) line(source string, width int) (lines []string) {
	width = max(width, 20)
	text := strings.TrimSpace(source)
	if s.fence != "" {
		return []string{s.code(source, text)}
	}
	isRow := strings.HasPrefix(text, "|")
	if !isRow || len(s.rows) == maxRows {
		lines = s.endTable(width)
	}
	if text == "" {
		s.gap = s.begun
		return lines
	}
	if s.gap {
		lines = append(lines, "")
	}
	s.gap, s.begun = false, true
	if isRow {
		s.rows = append(s.rows, text)
		return lines
	}
	if s.fence = fenceOf(text); s.fence != "" {
		s.indent = leading(source, " ")
		return append(lines, faint.Render(text))
	}
	return append(lines, block(strings.ReplaceAll(source, "\t", "    "), width)...)
}

// code stays as it is, so that it can be copied.
func (s *Stream) code(source, text string) string {
	if strings.HasPrefix(text, s.fence) && strings.Trim(text, s.fence[:1]) == "" {
		s.fence = ""
		return faint.Render(text)
	}
	return source[min(s.indent, leading(source, " ")):]
}

func fenceOf(text string) string {
	n := leading(text, text[:1])
	if n >= 3 && (text[0] == '~' || text[0] == '`' && !strings.Contains(text[n:], "`")) {
		return text[:n]
	}
	return ""
}

// leading counts the bytes at the start of text that are among chars.
func leading(text, chars string) int {
	return len(text) - len(strings.TrimLeft(text, chars))
}

// block renders a line that is neither code nor part of a table.
func block(source string, width int) []string {
	margin := strings.Repeat(" ", min(leading(source, " "), width/4))
	text := strings.TrimSpace(source)
	for strings.HasPrefix(text, ">") && ansi.StringWidth(margin) < width/4 {
		margin, text = margin+faint.Render("│")+" ", strings.TrimSpace(text[1:])
	}
	marker, rest, _ := strings.Cut(text, " ")
	style := lipgloss.NewStyle()
	switch digits := leading(marker, "0123456789"); {
	case isRule(text):
		return []string{margin + faint.Render(strings.Repeat("─", min(width/2, 40)))}
	case rest != "" && len(marker) <= 6 && strings.Trim(marker, "#") == "":
		style, marker, text = style.Bold(true).Foreground(lipgloss.Magenta), "", rest
	case marker == "-" || marker == "*" || marker == "+":
		marker, text = "• ", rest
	case 0 < digits && digits < 6 && (marker[digits:] == "." || marker[digits:] == ")"):
		marker, text = marker+" ", rest
	default:
		marker = ""
	}
	hang := strings.Repeat(" ", ansi.StringWidth(marker))
	lines := Wrap(inline(text, style), width-ansi.StringWidth(margin)-len(hang))
	for i := range lines {
		lines[i], marker = margin+marker+lines[i], hang
	}
	return lines
}

func isRule(text string) bool {
	marks := strings.ReplaceAll(text, " ", "")
	return len(marks) >= 3 && strings.Contains("-*_", marks[:1]) && strings.Trim(marks, marks[:1]) == ""
}
