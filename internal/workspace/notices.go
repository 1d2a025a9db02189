package workspace

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// maxNamed is how many paths a notice names.
const maxNamed = 20

// Skipped is a path that was left alone, or that the user should look at.
type Skipped struct {
	Path   string `json:"path"`
	Reason string `json:"reason"`
}

func (s Skipped) String() string {
	return fmt.Sprintf("%q (%s)", s.Path, s.Reason)
}

// Notices has a line for each reason, which begins with what.
func Notices(what string, skipped []Skipped) (notices []string) {
	paths := map[string][]string{}
	for _, s := range skipped {
		paths[s.Reason] = append(paths[s.Reason], strconv.Quote(s.Path))
	}
	for _, reason := range slices.Sorted(maps.Keys(paths)) {
		notices = append(notices, fmt.Sprintf("%s: %s (%s)", what, joinFirst(paths[reason], 0), reason))
	}
	return notices
}

func joinFirst(names []string, omitted int) string {
	first := names[:min(len(names), maxNamed)]
	if more := len(names) - len(first) + omitted; more > 0 {
		first = append(first, fmt.Sprintf("and %d more", more))
	}
	return strings.Join(first, ", ")
}

// ChangedFile takes a path that need not be UTF-8.
func ChangedFile(path string, deleted bool) *transcriptv1.FileUse {
	file := &transcriptv1.FileUse{Path: transcript.Clean(path), Access: transcriptv1.FileAccess_FILE_ACCESS_CHANGED}
	if deleted {
		file.Access = transcriptv1.FileAccess_FILE_ACCESS_DELETED
	}
	return file
}

// NameFiles quotes the first paths of a list, on one line.
func NameFiles(list *transcriptv1.FileList) string {
	var names []string
	for _, file := range list.GetFiles() {
		name := fmt.Sprintf("%.200q", file.GetPath())
		if file.GetAccess() == transcriptv1.FileAccess_FILE_ACCESS_DELETED {
			name += " (deleted)"
		}
		names = append(names, name)
	}
	return joinFirst(names, int(list.GetOmitted()))
}

func sortSkipped(skipped []Skipped) []Skipped {
	slices.SortFunc(skipped, func(a, b Skipped) int { return cmp.Or(cmp.Compare(a.Path, b.Path), cmp.Compare(a.Reason, b.Reason)) })
	return slices.Compact(skipped)
}
