package workspace

import (
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/git-pkgs/gitignore"
)

const maxPatterns, maxPatternBytes = 100, 1000

// Patterns select the paths to protect. They are written as in a .gitignore file.
type Patterns struct {
	paths *gitignore.Matcher
	// names has each part of a pattern that is more than a wildcard.
	names *gitignore.Matcher
}

// CheckPatterns refuses what could never match as its author means it to.
func CheckPatterns(patterns []string) error {
	if len(patterns) > maxPatterns {
		return fmt.Errorf("Options.protect has %d patterns, and the limit is %d; name folders instead of files", len(patterns), maxPatterns)
	}
	for _, pattern := range patterns {
		var problem string
		switch failed := NewPatterns([]string{pattern}, "").paths.Errors(); {
		case len(pattern) > maxPatternBytes:
			problem = fmt.Sprintf("it is longer than %d bytes", maxPatternBytes)
		case strings.TrimSpace(pattern) == "" || strings.ContainsAny(pattern, "\r\n\x00"):
			problem = "it must be one line, and not an empty one"
		case strings.HasPrefix(pattern, "#"):
			problem = `it is a comment; write \# for a name that begins so`
		case strings.Contains("/"+pattern+"/", "/./"), strings.Contains("/"+pattern+"/", "/../"):
			problem = `it cannot have "." or ".." as a part; write the path from the top of the workspace, as in tests/ or /Makefile`
		case len(failed) > 0:
			problem = failed[0].Message
		default:
			continue
		}
		return fmt.Errorf("Options.protect %.100q is no pattern as in .gitignore: %s", pattern, problem)
	}
	return nil
}

// AddPatterns gives a new list, with those of the others at its end that it lacks.
func AddPatterns(patterns, others []string) []string {
	return slices.Concat(patterns, slices.DeleteFunc(slices.Clone(others), func(other string) bool { return slices.Contains(patterns, other) }))
}

// NewPatterns reads patterns as if they stood in a subfolder, which is empty for the top.
func NewPatterns(patterns []string, subfolder string) Patterns {
	p := Patterns{gitignore.New(""), gitignore.New("")}
	p.paths.AddPatterns([]byte(strings.Join(patterns, "\n")), subfolder)
	for _, pattern := range patterns {
		for part := range strings.SplitSeq(pattern, "/") {
			if strings.Trim(part, "*") != "" && !strings.HasPrefix(pattern, "!") {
				p.names.AddPatterns([]byte(part), "")
			}
		}
	}
	return p
}

// Match takes the path of a file, with slashes.
func (p Patterns) Match(name string) bool { return p.paths.MatchPath(name, false) }

// matchEntry also takes a link for the folder that it may lead to.
func (p Patterns) matchEntry(name string, k kind) bool {
	return k != kindFolder && p.Match(name) || (k == kindFolder || k == kindLink) && p.paths.MatchPath(name, true)
}

// mention reports whether a pattern spells out a folder's own name.
func (p Patterns) mention(folder string) bool { return p.names.MatchPath(path.Base(folder), true) }
