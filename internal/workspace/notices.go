package workspace

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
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
		named := paths[reason]
		if more := len(named) - maxNamed; more > 0 {
			named = append(named[:maxNamed], fmt.Sprintf("and %d more", more))
		}
		notices = append(notices, fmt.Sprintf("%s: %s (%s)", what, strings.Join(named, ", "), reason))
	}
	return notices
}

func sortSkipped(skipped []Skipped) []Skipped {
	slices.SortFunc(skipped, func(a, b Skipped) int { return cmp.Or(cmp.Compare(a.Path, b.Path), cmp.Compare(a.Reason, b.Reason)) })
	return slices.Compact(skipped)
}
