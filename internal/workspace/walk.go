package workspace

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"

	"github.com/git-pkgs/gitignore"
)

const (
	ignoreFile  = ".gitignore"
	excludeFile = ".git/info/exclude"
	// maxRuleBytes is how much of an ignore file is read.
	maxRuleBytes = 1 << 20
)

// Walk visits what the folder's ignore files leave in view, in order of name, a folder
// before its contents. Paths are relative, with forward slashes. A link is visited as a
// link. Visit may return fs.SkipDir for a folder. A folder that cannot be read is passed over.
func Walk(root *os.Root, visit func(path string, info fs.FileInfo) error) error {
	return (&walker{visit: func(found found) error {
		if found.ignored && found.info.IsDir() {
			return fs.SkipDir
		}
		if found.ignored || found.unreadable {
			return nil
		}
		return visit(found.path, found.info)
	}}).start(root)
}

// found is something that a walk met.
type found struct {
	parent  *os.Root
	path    string
	info    fs.FileInfo
	ignored bool
	// unreadable marks a second visit, to a folder that could not be entered.
	unreadable bool
}

type walker struct {
	visit   func(found) error
	rules   rules
	matcher *gitignore.Matcher
}

func (w *walker) start(root *os.Root) error {
	w.rules, w.matcher = rules{}, gitignore.New("")
	w.readRules(root, excludeFile, excludeFile)
	infos, err := list(root)
	if err != nil {
		return err
	}
	return w.walk(root, ".", infos)
}

func (w *walker) walk(folder *os.Root, dir string, infos []fs.FileInfo) error {
	w.readRules(folder, ignoreFile, path.Join(dir, ignoreFile))
	for _, info := range infos {
		if isGit(info.Name()) {
			continue
		}
		next := found{parent: folder, path: path.Join(dir, info.Name()), info: info}
		next.ignored = w.matcher.MatchPath(next.path, info.IsDir())
		err := w.visit(next)
		if err == nil && info.IsDir() {
			err = w.enter(next)
		}
		if err != nil && !errors.Is(err, fs.SkipDir) {
			return err
		}
	}
	return nil
}

func (w *walker) enter(next found) error {
	folder, err := next.parent.OpenRoot(next.info.Name())
	var infos []fs.FileInfo
	if err == nil {
		defer folder.Close()
		infos, err = list(folder)
	}
	if err != nil {
		next.unreadable = true
		return w.visit(next)
	}
	return w.walk(folder, next.path, infos)
}

func list(folder *os.Root) ([]fs.FileInfo, error) {
	file, err := folder.Open(".")
	if err != nil {
		return nil, err
	}
	defer file.Close()
	infos, err := file.Readdir(0)
	slices.SortFunc(infos, func(a, b fs.FileInfo) int { return strings.Compare(a.Name(), b.Name()) })
	return infos, err
}

// readRules does as git does: an ignore file that is a link or cannot be read counts as empty.
func (w *walker) readRules(folder *os.Root, name, source string) {
	info, err := folder.Lstat(name)
	if err != nil || !info.Mode().IsRegular() {
		return
	}
	if patterns, err := readRegular(folder, name, info, maxRuleBytes); err == nil {
		w.rules[source] = bytes.TrimPrefix(patterns, []byte("\uFEFF"))
		w.matcher.AddPatterns(w.rules[source], scope(source))
	}
}

// readRegular reads the start of the file that was seen at a path. It never follows
// a link or waits on a pipe, even if one has just taken the file's place.
func readRegular(folder *os.Root, name string, seen fs.FileInfo, limit int64) ([]byte, error) {
	file, err := folder.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	opened, err := file.Stat()
	if err != nil || !os.SameFile(seen, opened) || !opened.Mode().IsRegular() {
		return nil, errors.New("replaced while it was opened")
	}
	content := make([]byte, min(opened.Size(), limit))
	_, err = io.ReadFull(file, content)
	return content, err
}

// rules are the contents of ignore files, by path.
type rules map[string][]byte

func (r rules) matcher() *gitignore.Matcher {
	// The last match wins, so the exclude file comes first and deeper files later.
	sources := slices.SortedFunc(maps.Keys(r), func(a, b string) int { return len(a) - len(b) })
	matcher := gitignore.New("")
	matcher.AddPatterns(r[excludeFile], "")
	for _, source := range sources {
		if source != excludeFile {
			matcher.AddPatterns(r[source], scope(source))
		}
	}
	return matcher
}

// scope is the folder that an ignore file's patterns apply to.
func scope(source string) string {
	if source == excludeFile || source == ignoreFile {
		return ""
	}
	return path.Dir(source)
}
