package workspace

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/bluekeyes/go-gitdiff/gitdiff"
)

// patchText applies one file's part of a patch. The library would refuse a hunk that has moved by a line.
func patchText(text string, file *gitdiff.File) (string, error) {
	var patched strings.Builder
	if file.IsBinary {
		if file.BinaryFragment == nil {
			return "", errors.New("the patch lacks the binary content; make it with `git diff --binary`")
		}
		err := gitdiff.Apply(&patched, strings.NewReader(text), file, gitdiff.WithMaxBinaryFragmentBytes(MaxFileBytes))
		return patched.String(), err
	}
	// A patch that was made from decoded text knows nothing of the file's BOM.
	if rest, marked := strings.CutPrefix(text, bom); marked && !file.IsDelete && !strings.Contains(file.String(), bom) {
		patched.WriteString(bom)
		text = rest
	}
	lines := slices.Collect(strings.Lines(text))
	done, drift := 0, 0
	for _, hunk := range file.TextFragments {
		stated := int(hunk.OldPosition)
		if hunk.OldLines > 0 {
			stated--
		}
		before, after := hunkSides(hunk, "\n")
		at := nearest(lines[done:], before, stated+drift-done)
		if at < 0 {
			// Perhaps the patch has lost the file's line ends.
			before, after = hunkSides(hunk, "\r\n")
			at = nearest(lines[done:], before, stated+drift-done)
		}
		if at < 0 {
			return "", fmt.Errorf("the hunk at line %d does not match; make the patch anew from the present file", hunk.OldPosition)
		}
		patched.WriteString(strings.Join(lines[done:done+at], "") + strings.Join(after, ""))
		done, drift = done+at+len(before), done+at-stated
	}
	return patched.String() + strings.Join(lines[done:], ""), nil
}

func hunkSides(hunk *gitdiff.TextFragment, lineEnd string) (before, after []string) {
	for _, line := range hunk.Lines {
		text := strings.Replace(line.Line, "\n", lineEnd, 1)
		if line.Old() {
			before = append(before, text)
		}
		if line.New() {
			after = append(after, text)
		}
	}
	return before, after
}

// nearest finds the run of lines that is closest to where it is expected, or gives -1.
func nearest(lines, run []string, expected int) int {
	expected = min(max(expected, 0), len(lines))
	for distance := range len(lines) + 1 {
		for _, at := range []int{expected + distance, expected - distance} {
			if at >= 0 && at+len(run) <= len(lines) && slices.Equal(lines[at:at+len(run)], run) {
				return at
			}
		}
	}
	return -1
}
