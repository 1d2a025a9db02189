package workspace

import (
	"bytes"
	"os"
	"path"
	"path/filepath"
	"slices"
	"sync"

	"github.com/git-pkgs/gitignore"
)

const (
	ignoreFile  = ".gitignore"
	excludeFile = ".git/info/exclude"
	// maxRuleBytes is how much of an ignore file is read.
	maxRuleBytes = 1 << 20
)

// rules are the contents of ignore files, by their path from the top of the repository.
type rules map[string][]byte

// ignorer applies rules to the paths of a workspace.
type ignorer struct {
	rules rules
	// prefix is the workspace's path from the top of the repository; empty at the top.
	prefix string
	// matchers has one for each ignore file, with those above it, so that a path meets no others.
	matchers map[string]*gitignore.Matcher
	// mu guards both maps while a survey fills them.
	mu *sync.Mutex
}

// read does as git does: an ignore file that is a link or cannot be read counts as empty.
func (g ignorer) read(folder *os.Root, name, source string) []byte {
	info, err := folder.Lstat(name)
	if err != nil || !info.Mode().IsRegular() {
		return nil
	}
	patterns, err := readRegular(folder, name, info, maxRuleBytes)
	if err != nil {
		return nil
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.rules[source] = bytes.TrimPrefix(patterns, []byte(bom))
	return g.rules[source]
}

// sameAbove reports whether another has the same rules from outside the workspace.
func (g ignorer) sameAbove(other ignorer) bool {
	sources := []string{excludeFile}
	for parent := range parents(g.prefix) {
		sources = append(sources, parent+"/"+ignoreFile)
	}
	if g.prefix != "" {
		sources = append(sources, ignoreFile)
	}
	return g.prefix == other.prefix && !slices.ContainsFunc(sources, func(source string) bool { return !bytes.Equal(g.rules[source], other.rules[source]) })
}

func newIgnorer(r rules, prefix string) ignorer {
	return ignorer{r, prefix, map[string]*gitignore.Matcher{}, &sync.Mutex{}}
}

// outerRules reads the ignore files of the repository that a folder lies in, down to the folder.
func outerRules(folder string) ignorer {
	top := folder
	for !hasGit(top) {
		if filepath.Dir(top) == top {
			return newIgnorer(rules{}, "")
		}
		top = filepath.Dir(top)
	}
	outer := newIgnorer(rules{}, "")
	root, err := os.OpenRoot(top)
	if err != nil {
		return outer
	}
	defer root.Close()
	outer.read(root, excludeFile, excludeFile)
	if top == folder {
		return outer
	}
	relative, _ := filepath.Rel(top, folder) // Both are absolute.
	prefix := filepath.ToSlash(relative)
	outer.read(root, ignoreFile, ignoreFile)
	for parent := range parents(prefix) {
		outer.read(root, parent+"/"+ignoreFile, parent+"/"+ignoreFile)
	}
	// A folder that the repository ignores is no part of it, like a project under a home folder whose dotfiles are in git.
	if outer.ignores(prefix, true) {
		return newIgnorer(rules{}, "")
	}
	return newIgnorer(outer.rules, prefix)
}

func hasGit(folder string) bool {
	_, err := os.Lstat(filepath.Join(folder, ".git"))
	return err == nil
}

func (g ignorer) ignores(name string, isDir bool) bool {
	if g.rules == nil {
		return false
	}
	name = path.Join(g.prefix, name)
	g.mu.Lock()
	matcher := g.matcher(path.Dir(name))
	g.mu.Unlock()
	return matcher.MatchPath(name, isDir)
}

// matcher is for what is directly in a folder, whose own ignore file must have been read.
func (g ignorer) matcher(dir string) *gitignore.Matcher {
	if matcher, ok := g.matchers[dir]; ok {
		return matcher
	}
	if _, own := g.rules[dir+"/"+ignoreFile]; !own && dir != "." {
		g.matchers[dir] = g.matcher(path.Dir(dir))
		return g.matchers[dir]
	}
	// The last match wins, so deeper files come later.
	matcher := gitignore.New("")
	matcher.AddPatterns(g.rules[excludeFile], "")
	matcher.AddPatterns(g.rules[ignoreFile], "")
	for scope := range parents(dir + "/") {
		matcher.AddPatterns(g.rules[scope+"/"+ignoreFile], scope)
	}
	g.matchers[dir] = matcher
	return matcher
}
