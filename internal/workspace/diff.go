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

// Diff writes what has changed since a snapshot, in git's format. The text is the
// files' own, so a terminal needs it cleaned. It reports what it cannot compare.
func (w *Workspace) Diff(ctx context.Context, out io.Writer, since string) ([]Skipped, error) {
	before, after, err := w.sides(ctx, since)
	if err != nil {
		return nil, err
	}
	changes, skipped := held(before, after)
	for _, c := range changes {
		// A change of kind is told as a deletion and a creation.
		for _, step := range steps([]change{c}) {
			if err := cmp.Or(ctx.Err(), w.diffStep(out, step)); err != nil {
				return nil, err
			}
		}
	}
	return skipped, nil
}

// sides lets go of the lock before anything is written, so that a pager holds up no run.
func (w *Workspace) sides(ctx context.Context, name string) (then, now tree, err error) {
	turn, err := w.lock(ctx)
	if err != nil {
		return then, now, err
	}
	defer turn.Close()
	if then, err = w.load(name); err != nil {
		return then, now, err
	}
	now, err = w.scan(ctx, then)
	return then, now, err
}

func (w *Workspace) diffStep(out io.Writer, c change) error {
	if !c.from.Kind.hasContent() && !c.to.Kind.hasContent() {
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
	before, err := w.text(c.from)
	if err != nil {
		return err
	}
	after, err := w.text(c.to)
	if err != nil {
		return err
	}
	body := ""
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
