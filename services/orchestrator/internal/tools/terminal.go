package tools

import (
	"bytes"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"
)

// control matches a line end, a backspace or an escape sequence. Only a whole sequence
// matches, so that a stray escape character cannot swallow the text after it.
var control = regexp.MustCompile(`\r*\n|[\r\x08]|\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][0-9A-Z]|[78=>M])`)

// renderTerminal gives the text that output leaves on a terminal: the last frame of each progress display, without colours.
func renderTerminal(output string) string {
	if !strings.ContainsAny(output, "\r\b\x1b") {
		return output
	}
	s := screen{lines: [][]byte{nil}}
	for {
		match := control.FindStringIndex(output)
		if match == nil {
			break
		}
		s.print(output[:match[0]])
		s.obey(output[match[0]:match[1]])
		output = output[match[1]:]
	}
	s.print(output)
	text := string(bytes.Join(s.lines, []byte("\n")))
	if s.overwritten > 0 {
		text = WithLine(text, fmt.Sprintf("[%d overwritten line(s) left out; cat -v shows them]", s.overwritten))
	}
	return text
}

// screen is a terminal without columns: text that is printed at a line's start replaces the whole line.
type screen struct {
	lines [][]byte
	row   int
	// atStart says that the cursor is at the start of its line.
	atStart     bool
	overwritten int
}

func (s *screen) print(text string) {
	if text == "" {
		return
	}
	if s.atStart {
		s.erase(s.row)
	}
	s.lines[s.row], s.atStart = append(s.lines[s.row], text...), false
}

func (s *screen) erase(row int) {
	if len(bytes.TrimSpace(s.lines[row])) > 0 {
		s.overwritten++
	}
	s.lines[row] = s.lines[row][:0]
}

func (s *screen) move(rows int) {
	s.row, s.atStart = min(max(s.row+rows, 0), len(s.lines)-1), true
}

func (s *screen) obey(sequence string) {
	switch {
	case strings.HasSuffix(sequence, "\n"):
		// A CRLF stays, since it may be what is wrong with a file.
		if sequence == "\r\n" && !s.atStart {
			s.print("\r")
		}
		if s.row == len(s.lines)-1 {
			s.lines = append(s.lines, nil)
		}
		s.move(1)
		s.atStart = len(s.lines[s.row]) > 0
	case sequence == "\r":
		s.atStart = true
	case sequence == "\b" && !s.atStart:
		_, size := utf8.DecodeLastRune(s.lines[s.row])
		s.lines[s.row] = s.lines[s.row][:len(s.lines[s.row])-size]
	case sequence == "\x1bM":
		s.move(-1)
	case strings.HasPrefix(sequence, "\x1b["):
		number, _ := strconv.ParseUint(sequence[2:len(sequence)-1], 10, 16)
		s.obeyCSI(sequence[len(sequence)-1], int(number))
	}
}

// obeyCSI moves the cursor or erases. Every other command only changes how text looks.
func (s *screen) obeyCSI(command byte, number int) {
	switch command {
	case 'A', 'F':
		s.move(-max(number, 1))
	case 'B', 'E':
		s.move(max(number, 1))
	case 'G':
		s.atStart = s.atStart || number <= 1
	case 'D':
		s.atStart = s.atStart || number >= len(s.lines[s.row])
	case 'K':
		if s.atStart || number > 0 {
			s.erase(s.row)
		}
	case 'J':
		// A cleared screen keeps its text, as a terminal's scrollback does.
		if number == 0 {
			s.obeyCSI('K', 0)
			for row := s.row + 1; row < len(s.lines); row++ {
				s.erase(row)
			}
			s.lines = s.lines[:s.row+1]
		}
	}
}
