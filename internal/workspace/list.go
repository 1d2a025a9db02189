package workspace

import (
	"context"
	"io/fs"
	"os"
)

// Files calls visit with the path of each file and link that git does not ignore. It stores nothing.
func (w *Workspace) Files(ctx context.Context, visit func(path string) error) error {
	walk := &walker{visit: func(f found) error {
		switch {
		case f.ignored, os.SameFile(f.info, w.data):
			return fs.SkipDir
		case outline(f.info).Kind.hasContent(), f.info.Mode().IsRegular():
			return visit(f.path)
		}
		return ctx.Err()
	}}
	return walk.start(w.root)
}

// FileChange names a file or link that differs. If it is neither added nor deleted, it is modified.
type FileChange struct {
	Path           string
	Added, Deleted bool
}

// Changes lists, in order, the files that Diff would show.
func (w *Workspace) Changes(ctx context.Context, since string) (files []FileChange, err error) {
	before, after, err := w.sides(ctx, since)
	changes, _ := held(before, after)
	for _, c := range changes {
		if was, is := c.from.Kind.hasContent(), c.to.Kind.hasContent(); was || is {
			files = append(files, FileChange{Path: c.path, Added: !was, Deleted: !is})
		}
	}
	return files, err
}
