package tools

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/aymanbagabas/go-udiff"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
)

// text is a file's content, and how it is stored. Only a byte order mark decides the encoding:
// without one, bytes that are not UTF-8 are kept as they are.
type text struct {
	// body has no byte order mark. It need not be valid UTF-8.
	body string
	mark string
	// utf16 is nil for any other encoding.
	utf16 encoding.Encoding
	// crOnly says that each LF in body is a CR in the file.
	crOnly bool
	// lossy says that encoding body does not give the file back.
	lossy bool
}

const utf8Mark, utf16LittleMark, utf16BigMark = "\xef\xbb\xbf", "\xff\xfe", "\xfe\xff"

func decodeText(content []byte) text {
	var t text
	switch {
	case bytes.HasPrefix(content, []byte(utf8Mark)):
		t.mark = utf8Mark
	case bytes.HasPrefix(content, []byte(utf16LittleMark)):
		t.mark, t.utf16 = utf16LittleMark, unicode.UTF16(unicode.LittleEndian, unicode.IgnoreBOM)
	case bytes.HasPrefix(content, []byte(utf16BigMark)):
		t.mark, t.utf16 = utf16BigMark, unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM)
	}
	t.body = string(content[len(t.mark):])
	if t.utf16 != nil {
		// The decoder replaces what it cannot read, and never fails.
		t.body, _ = t.utf16.NewDecoder().String(t.body)
		t.lossy = !bytes.Equal(t.encode(t.body), content)
	}
	if t.crOnly = !strings.Contains(t.body, "\n") && strings.Contains(t.body, "\r") && !t.isBinary(); t.crOnly {
		t.body = strings.ReplaceAll(t.body, "\r", "\n")
	}
	return t
}

// encode gives a new body the file's mark and encoding.
func (t text) encode(body string) []byte {
	if t.crOnly {
		body = strings.ReplaceAll(body, "\n", "\r")
	}
	if t.utf16 != nil {
		body, _ = t.utf16.NewEncoder().String(body)
	}
	return []byte(t.mark + body)
}

func (t text) isBinary() bool { return strings.Contains(t.body, "\x00") }

// view is the body as the model is taken to know it: with LF line ends, and U+FFFD for each run of bytes that are not UTF-8.
func (t text) view() string { return strings.ToValidUTF8(withLF(t.body), replacement) }

const replacement = string(utf8.RuneError)

func withLF(s string) string { return strings.ReplaceAll(s, "\r\n", "\n") }

// newlineOf is the line end that most lines of s have.
func newlineOf(s string) string {
	if 2*strings.Count(s, "\r\n") > strings.Count(s, "\n") {
		return "\r\n"
	}
	return "\n"
}

// replace makes edits, whose offsets are in the view and ascend. It changes no byte that the
// old and the new text of an edit share at either end, and new lines end like those they replace.
func (t text) replace(edits []udiff.Edit) (string, error) {
	view, usual := t.view(), newlineOf(t.body)
	check := t.encodingCheck()
	var out strings.Builder
	// The bytes before copied are dealt with. They are viewed bytes of the view.
	copied, viewed := 0, 0
	for _, edit := range edits {
		old := view[edit.Start:edit.End]
		head, tail := sharedEnds(old, edit.New)
		added := edit.New[head : len(edit.New)-tail]
		first := t.advance(copied, edit.Start-viewed)
		start := t.advance(first, head)
		end := t.advance(start, len(old)-head-tail)
		last := t.advance(end, tail)
		if err := check(added); err != nil {
			return "", err
		}
		// Where undecodable text is removed next to more of it, the view cannot tell which was meant.
		if removed := t.body[start:end]; !utf8.ValidString(removed) && strings.Contains(edit.New, replacement) {
			return "", errNotUTF8(replacement + " stands for bytes that cannot be told apart")
		}
		if t.splitsCharacter(start) || t.splitsCharacter(end) {
			return "", errNotUTF8("the change may start or end inside a character")
		}
		newline := usual
		if strings.Contains(old, "\n") {
			newline = newlineOf(t.body[first:last])
		}
		out.WriteString(t.body[copied:start])
		out.WriteString(strings.ReplaceAll(added, "\n", newline))
		out.WriteString(t.body[end:last])
		copied, viewed = last, edit.End
	}
	return out.String() + t.body[copied:], nil
}

// rewrite is a whole new body, with the file's line ends.
func (t text) rewrite(body string) (string, error) {
	if t.mark != "" {
		body = strings.TrimPrefix(body, utf8Mark)
	}
	crlf := strings.Count(t.body, "\r\n")
	if crlf == 0 && !t.crOnly && utf8.ValidString(t.body) {
		// Models write LF unless they mean something else, so a CR here is wanted.
		return body, t.encodingCheck()(body)
	}
	view := t.view()
	if mixed := crlf > 0 && crlf < strings.Count(t.body, "\n"); mixed && utf8.ValidString(t.body) {
		return t.replace(udiff.Lines(view, withLF(body)))
	}
	return t.replace([]udiff.Edit{{End: len(view), New: withLF(body)}})
}

// advance moves an offset in the body on by n bytes of the view.
func (t text) advance(offset, n int) int {
	for n > 0 {
		_, size := utf8.DecodeRuneInString(t.body[offset:])
		switch {
		case strings.HasPrefix(t.body[offset:], "\r\n"):
			offset, n = offset+2, n-1
		case isUndecodable(t.body[offset:]):
			for isUndecodable(t.body[offset:]) {
				offset++
			}
			n -= len(replacement)
		default:
			offset, n = offset+size, n-size
		}
	}
	return offset
}

func isUndecodable(s string) bool {
	r, size := utf8.DecodeRuneInString(s)
	return r == utf8.RuneError && size == 1
}

// sharedEnds gives the bytes, in whole characters, that a and b have in common at their start and at their end.
func sharedEnds(a, b string) (head, tail int) {
	for head < min(len(a), len(b)) && a[head] == b[head] {
		head++
	}
	for head > 0 && head < len(a) && !utf8.RuneStart(a[head]) {
		head--
	}
	for tail < min(len(a), len(b))-head && a[len(a)-1-tail] == b[len(b)-1-tail] {
		tail++
	}
	for tail > 0 && !utf8.RuneStart(a[len(a)-tail]) {
		tail--
	}
	return head, tail
}

// splitsCharacter reports whether an offset may be inside a character of some other encoding. UTF-16
// has a NUL beside each ASCII byte, and in Shift JIS, GBK and Big5 a second byte can look like a letter or a backslash.
func (t text) splitsCharacter(offset int) bool {
	if offset == 0 || offset == len(t.body) {
		return false
	}
	r, size := utf8.DecodeLastRuneInString(t.body[:offset])
	next := t.body[offset]
	amidNULs := next == 0 && offset >= 2 && t.body[offset-2] == 0 || r == 0 && offset+1 < len(t.body) && t.body[offset+1] == 0
	return amidNULs || r == utf8.RuneError && size == 1 && next >= '@'
}

// encodingCheck gives a function that refuses added text if the file's encoding may not have it as UTF-8 does.
func (t text) encodingCheck() func(added string) error {
	if t.lossy {
		return func(string) error {
			return errors.New("the file starts like UTF-16 but is not valid UTF-16, so saving it would damage it; change it with bash")
		}
	}
	if utf8.ValidString(t.body) {
		return func(string) error { return nil }
	}
	present := map[rune]bool{}
	for _, r := range t.body {
		if r >= utf8.RuneSelf && r != utf8.RuneError {
			present[r] = true
		}
	}
	return func(added string) error {
		for _, r := range added {
			if r == utf8.RuneError {
				return errNotUTF8("its bytes would be lost where you wrote " + replacement)
			}
			if r >= utf8.RuneSelf && !present[r] {
				return errNotUTF8(fmt.Sprintf("%q would be written in another encoding than the rest", r))
			}
		}
		return nil
	}
}

func errNotUTF8(why string) error {
	return fmt.Errorf("the file is not UTF-8, and %s. Nothing was written. Make small edits of its ASCII text, or use bash, with iconv if you know the encoding", why)
}

// keptFormat names what a rewrite kept although the model did not write it. It may be empty.
func (t text) keptFormat() string {
	var kept []string
	if t.utf16 != nil {
		kept = append(kept, "UTF-16")
	} else if t.mark != "" {
		kept = append(kept, "byte order mark")
	}
	if t.crOnly {
		kept = append(kept, "CR line ends")
	} else if strings.Contains(t.body, "\r\n") {
		kept = append(kept, "CRLF line ends")
	}
	return strings.Join(kept, " and ")
}
