package tools

import (
	"strings"
	"testing"
)

func TestReplaceOnce(t *testing.T) {
	for _, test := range []struct{ name, content, oldText, newText, want, problem string }{
		{"LF edit of a CRLF file", "a\r\nb\r\nc\r\n", "a\nb", "x\ny\nz", "x\r\ny\r\nz\r\nc\r\n", ""},
		{"a new line in a CRLF file", "a\r\nb\r\n", "b", "b\nc", "a\r\nb\r\nc\r\n", ""},
		{"CRLF edit of an LF file", "a\nb\n", "a\r\nb", "x\r\ny", "x\ny\n", ""},
		{"a match that starts at a line end", "a\r\nb", "\nb", "\nc", "a\r\nc", ""},
		{"mixed ends elsewhere stay", "a\r\nb\nc\nd\r\ne\r\n", "b\nc", "x\ny", "a\r\nx\ny\nd\r\ne\r\n", ""},
		{"BOM and Latin-1", "\uFEFFcaf\xe9 = 1", "= 1", "= $2", "\uFEFFcaf\xe9 = $2", ""},
		{"overlapping matches", "aaa", "aa", "b", "", "more than once"},
		{"no match", "a", "b", "c", "", "not found"},
		{"a replacement character", "caf\xe9", "caf\uFFFD", "x", "", "not UTF-8"},
		{"nothing to match", "a", "", "c", "", "empty"},
	} {
		got, err := replaceOnce(test.content, test.oldText, test.newText)
		if got != test.want || (err == nil) != (test.problem == "") || err != nil && !strings.Contains(err.Error(), test.problem) {
			t.Errorf("%s: got %q, %v", test.name, got, err)
		}
	}
}
