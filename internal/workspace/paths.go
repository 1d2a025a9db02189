package workspace

import (
	"errors"
	"fmt"
	"iter"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"unicode"
)

var errGit = errors.New("nothing in .git is ever written")

// isGit also knows the spellings that macOS and Windows take for .git.
func isGit(name string) bool {
	name, _, _ = strings.Cut(name, ":")
	name = strings.Map(func(r rune) rune {
		if r > unicode.MaxASCII && unicode.Is(unicode.Cf, r) {
			return -1
		}
		return r
	}, strings.TrimRight(name, ". "))
	return strings.EqualFold(name, ".git") || strings.EqualFold(name, "git~1")
}

func parts(name string) []string {
	return strings.Split(filepath.ToSlash(name), "/")
}

// localPath gives a path from an archive or a patch its one spelling, or refuses it.
func localPath(name string) (string, error) {
	if !filepath.IsLocal(name) || slices.Contains(parts(name), "..") || strings.ContainsRune(name, 0) {
		return "", fmt.Errorf("%q is not a path inside the workspace", name)
	}
	if InGitFolder(name) {
		return "", fmt.Errorf("%q: %w", name, errGit)
	}
	return path.Clean(filepath.ToSlash(name)), nil
}

// linkStaysInside reports whether a link at name points into the workspace, and not into .git.
// A ".." counts only at the start of the target: after a name, which may be a link, it could lead anywhere.
func linkStaysInside(name, target string) bool {
	rest := parts(target)
	for len(rest) > 0 && (rest[0] == ".." || rest[0] == ".") {
		rest = rest[1:]
	}
	if target == "" || parts(target)[0] == "" || filepath.VolumeName(target) != "" || slices.Contains(rest, "..") {
		return false
	}
	_, err := localPath(path.Join(path.Dir(name), filepath.ToSlash(target)))
	return err == nil
}

// parents yields the folders above a path, outermost first.
func parents(name string) iter.Seq[string] {
	return func(yield func(string) bool) {
		for i := range len(name) {
			if name[i] == '/' && !yield(name[:i]) {
				return
			}
		}
	}
}

// under reports whether a path is a folder, or lies in it. Nothing is under "".
func under(name, folder string) bool {
	rest, found := strings.CutPrefix(name, folder)
	return found && folder != "" && (rest == "" || rest[0] == '/')
}
