package display

import (
	"bytes"
	"cmp"
	"fmt"
	"strings"

	"github.com/bluekeyes/go-gitdiff/gitdiff"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/plain"
	"github.com/longhaul/longhaul/internal/transcript"
)

const (
	maxDiffLineBytes = 2048
	// statBarWidth is the most marks that a file gets, and statPathWidth the column past which paths are not aligned.
	statBarWidth, statPathWidth = 20, 48
)

// DiffKind says what a line of a diff is.
type DiffKind string

// The kinds of lines.
const (
	DiffHeader  DiffKind = "header"
	DiffHunk    DiffKind = "hunk"
	DiffContext DiffKind = "context"
	DiffAdded   DiffKind = "added"
	DiffRemoved DiffKind = "removed"
)

// DiffLine is one line of a unified diff.
type DiffLine struct {
	Kind DiffKind
	Text string
}

// DiffLines splits a diff that has been cleaned, and cuts its long lines.
func DiffLines(diff string) (lines []DiffLine) {
	// In a hunk, "--- a" is a line that was removed.
	inHunk := false
	for line := range strings.SplitSeq(strings.TrimSuffix(diff, "\n"), "\n") {
		kind := DiffContext
		switch {
		case strings.HasPrefix(line, "@@"):
			kind, inHunk = DiffHunk, true
		case !inHunk || strings.HasPrefix(line, "diff "):
			kind, inHunk = DiffHeader, false
		case strings.HasPrefix(line, "+"):
			kind = DiffAdded
		case strings.HasPrefix(line, "-"):
			kind = DiffRemoved
		}
		if len(line) > maxDiffLineBytes {
			line = transcript.Head(line, maxDiffLineBytes) + "…"
		}
		lines = append(lines, DiffLine{kind, line})
	}
	return lines
}

// FileStat counts the lines that a diff adds to a file and removes from it.
type FileStat struct {
	Path string `json:"path"`
	// RenamedFrom is set only on a branch. In a folder, a rename is a deletion and a creation.
	RenamedFrom string `json:"renamed_from,omitempty"`
	Added       int64  `json:"added"`
	Removed     int64  `json:"removed"`
	Binary      bool   `json:"binary"`
}

// StatDiff takes a whole diff in git's format.
func StatDiff(diff []byte) ([]FileStat, error) {
	files, _, err := gitdiff.Parse(bytes.NewReader(diff))
	if err != nil {
		return nil, fmt.Errorf("the diff cannot be counted: %w", err)
	}
	stats := []FileStat{}
	for _, file := range files {
		// A file that became a link is there twice: deleted, and then new.
		if path := cmp.Or(file.NewName, file.OldName); len(stats) == 0 || stats[len(stats)-1].Path != path {
			stats = append(stats, FileStat{Path: path})
		}
		stat := &stats[len(stats)-1]
		if stat.Binary = stat.Binary || file.IsBinary; file.IsRename {
			stat.RenamedFrom = file.OldName
		}
		for _, hunk := range file.TextFragments {
			stat.Added, stat.Removed = stat.Added+hunk.LinesAdded, stat.Removed+hunk.LinesDeleted
		}
	}
	return stats, nil
}

// StatLines lays the counts out as git does: a line for each file, and then the sum.
func StatLines(stats []FileStat) (lines []string) {
	var added, removed, most int64
	names, width := make([]string, len(stats)), 0
	for i, stat := range stats {
		if names[i] = stat.Path; stat.RenamedFrom != "" {
			names[i] = stat.RenamedFrom + " => " + stat.Path
		}
		names[i] = plain.Line(plain.Visible(names[i]))
		added, removed, most = added+stat.Added, removed+stat.Removed, max(most, stat.Added+stat.Removed)
		width = max(width, min(len(names[i]), statPathWidth))
	}
	// It rounds up, so that no change goes without a mark.
	bar := func(mark string, count int64) string {
		scale := max(most, statBarWidth)
		return strings.Repeat(mark, int((count*statBarWidth+scale-1)/scale))
	}
	for i, stat := range stats {
		size := fmt.Sprintf("%*d %s%s", len(fmt.Sprint(most)), stat.Added+stat.Removed, bar("+", stat.Added), bar("-", stat.Removed))
		if stat.Binary {
			size = "binary"
		}
		lines = append(lines, strings.TrimRight(fmt.Sprintf(" %-*s | %s", width, names[i], size), " "))
	}
	return append(lines, fmt.Sprintf(" %s changed, %s(+), %s(-)", Count(len(stats), "file"), Count(added, "insertion"), Count(removed, "deletion")))
}
