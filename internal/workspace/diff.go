package workspace

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/aymanbagabas/go-udiff"
)

// maxComparedBytes bounds a diff's memory. A larger file is told of like a binary one, as git does.
const maxComparedBytes = 2 << 20

// WriteDiff writes in git's format. The text is the files' own, so a terminal needs it cleaned.
func (c *Changes) WriteDiff(ctx context.Context, out io.Writer) error {
	at := newCursor(c.w.root)
	defer at.close()
	for _, next := range c.held {
		// The present is not stored, and may have moved on.
		var content []byte
		if next.to.Kind.hasContent() {
			next.to, content = at.read(next.path)
		}
		// A change of kind is told as a deletion and a creation.
		for _, step := range steps([]change{next}) {
			if err := cmp.Or(ctx.Err(), c.w.diffStep(out, step, content)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (s Store) diffStep(out io.Writer, c change, content []byte) error {
	if !c.hasContent() || !differ(c.from.content(), c.to.content()) {
		return nil
	}
	oldName, newName := quote("a/"+c.path), quote("b/"+c.path)
	header := fmt.Sprintf("diff --git %s %s\n", oldName, newName)
	switch {
	case c.from.Kind == absent:
		header, oldName = header+fmt.Sprintf("new file mode %o\n", gitMode(c.to)), "/dev/null"
	case c.to.Kind == absent:
		header, newName = header+fmt.Sprintf("deleted file mode %o\n", gitMode(c.from)), "/dev/null"
	case c.from.Perm != c.to.Perm:
		header += fmt.Sprintf("old mode %o\nnew mode %o\n", gitMode(c.from), gitMode(c.to))
	case c.to.Kind == kindLink:
		header += fmt.Sprintf("index %.12s..%.12s %o\n", c.from.Hash, c.to.Hash, gitMode(c.to))
	}
	before, err := s.text(c.from)
	if err != nil {
		return err
	}
	var after, body string
	if c.to.Kind.hasContent() {
		after = string(content)
	}
	switch {
	case before == after:
	case max(len(before), len(after)) > maxComparedBytes, strings.ContainsRune(before, 0), strings.ContainsRune(after, 0):
		body = fmt.Sprintf("Binary files %s and %s differ\n", oldName, newName)
	default:
		body = udiff.Unified(oldName, newName, before, after)
	}
	_, err = io.WriteString(out, header+body)
	return err
}

const gitModeFile, gitModeLink, gitModeType = 0o100000, 0o120000, 0o170000

func gitMode(e entry) uint32 {
	if e.Kind == kindLink {
		return gitModeLink
	}
	return gitModeFile | uint32(e.Perm)
}

// quote writes a name as git reads it, with octal escapes.
func quote(name string) string {
	special := func(r rune) bool {
		return r < ' ' || r == '"' || r == '\\' || r >= 0x7f && r < 0xa0 || r == utf8.RuneError
	}
	if !strings.ContainsFunc(name, special) && !strings.HasSuffix(name, " ") {
		return name
	}
	var quoted strings.Builder
	for _, b := range []byte(name) {
		if b >= utf8.RuneSelf || special(rune(b)) {
			fmt.Fprintf(&quoted, `\%03o`, b)
		} else {
			quoted.WriteByte(b)
		}
	}
	return `"` + quoted.String() + `"`
}
