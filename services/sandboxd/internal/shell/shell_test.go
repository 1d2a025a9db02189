package shell

import (
	"bufio"
	"io"
	"strings"
	"testing"
)

func TestANoticeIsFoundWhereverAReadEnds(t *testing.T) {
	const output = "a\x00\x01\x01MA\x01MAR"
	const reply = output + "\x01MARKexit 3\x00"
	for cut := range len(reply) {
		reads := io.MultiReader(strings.NewReader(reply[:cut]), strings.NewReader(reply[cut:]))
		s := &Shell{output: bufio.NewReader(reads), mark: []byte("\x01MARK")}
		var got strings.Builder
		if word, rest, err := s.next(&got); got.String() != output || word != "exit" || rest != "3" || err != nil {
			t.Errorf("cut at %d: got %q, then %q %q, %v", cut, got.String(), word, rest, err)
		}
	}
}
