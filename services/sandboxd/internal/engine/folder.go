package engine

import (
	"context"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/tonistiigi/fsutil"
	"github.com/tonistiigi/fsutil/types"
)

// hostFolder is a folder without its hidden paths. They are not patterns, so no rule brings one back.
type hostFolder struct {
	path   string
	hidden []string
}

func (f hostFolder) Walk(ctx context.Context, target string, visit fs.WalkDirFunc) error {
	all, err := fsutil.NewFS(f.path)
	if err != nil {
		return err
	}
	return all.Walk(ctx, target, func(name string, entry fs.DirEntry, err error) error {
		hidden := slices.ContainsFunc(f.hidden, func(path string) bool { return strings.HasPrefix(filepath.ToSlash(name)+"/", path+"/") })
		switch {
		case hidden && entry != nil && entry.IsDir():
			return fs.SkipDir
		case hidden, entry != nil && entry.Type() == fs.ModeSocket:
			return nil
		}
		return visit(name, entry, err)
	})
}

func (f hostFolder) Open(name string) (io.ReadCloser, error) {
	root, err := os.OpenRoot(f.path)
	if err != nil {
		return nil, err
	}
	defer root.Close()
	return openListed(root, filepath.ToSlash(name))
}

// openListed opens a file that Walk listed. Since then a command may have put a pipe in its place,
// or a link to a hidden path, which a root would follow.
func openListed(root *os.Root, name string) (io.ReadCloser, error) {
	first, rest, nested := strings.Cut(name, "/")
	seen, err := root.Lstat(first)
	if err != nil {
		return nil, err
	}
	replaced := fmt.Errorf("%s was replaced during the build", first)
	if nested {
		inner, err := root.OpenRoot(first)
		if err != nil {
			return nil, err
		}
		defer inner.Close()
		if opened, err := inner.Stat("."); err != nil || !os.SameFile(seen, opened) {
			return nil, replaced
		}
		return openListed(inner, rest)
	}
	file, err := root.OpenFile(first, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if opened, err := file.Stat(); err != nil || !os.SameFile(seen, opened) || !opened.Mode().IsRegular() {
		_ = file.Close()
		return nil, replaced
	}
	return file, nil
}

// textFolder holds one file, or none if the name is empty.
type textFolder struct{ name, text string }

func (f textFolder) Walk(_ context.Context, _ string, visit fs.WalkDirFunc) error {
	if f.name == "" {
		return nil
	}
	// The engine keeps its copy of a file whose size and time are unchanged.
	stat := &types.Stat{Path: f.name, Mode: 0o644, Size: int64(len(f.text)), ModTime: time.Now().UnixNano()}
	return visit(f.name, &fsutil.DirEntryInfo{Stat: stat}, nil)
}

func (f textFolder) Open(string) (io.ReadCloser, error) {
	return io.NopCloser(strings.NewReader(f.text)), nil
}
