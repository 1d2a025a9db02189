package workspace

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
)

// found is something that a walk met.
type found struct {
	path    string
	info    fs.FileInfo
	ignored bool
	// unreadable marks a second visit, to a folder that could not be entered.
	unreadable bool
}

// walker visits all but .git in order of name, a folder before its contents. Visit may return fs.SkipDir for a folder.
type walker struct {
	ignorer
	visit func(found) error
}

func (w *walker) start(root *os.Root) error {
	w.ignorer = outerRules(root.Name())
	infos, err := list(root)
	if err != nil {
		return err
	}
	return w.walk(root, ".", infos)
}

func (w *walker) walk(folder *os.Root, dir string, infos []fs.FileInfo) error {
	w.rules.read(folder, ignoreFile, path.Join(w.prefix, dir, ignoreFile))
	for _, info := range infos {
		if isGit(info.Name()) {
			continue
		}
		next := found{path: path.Join(dir, info.Name()), info: info}
		next.ignored = w.ignores(next.path, info.IsDir())
		err := w.visit(next)
		if err == nil && info.IsDir() {
			err = w.enter(folder, next)
		}
		if err != nil && !errors.Is(err, fs.SkipDir) {
			return err
		}
	}
	return nil
}

func (w *walker) enter(parent *os.Root, next found) error {
	folder, err := parent.OpenRoot(next.info.Name())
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
