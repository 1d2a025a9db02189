package workspace

import (
	"context"
	"errors"
	"os"
	"path"
)

// ErrTooManyProtected means that the protected files are past the limits of a snapshot.
var ErrTooManyProtected = errors.New("over 4 GiB or 500,000 files match Options.protect; give narrower patterns")

// scope decides which paths are protected.
type scope struct {
	patterns Patterns
	ignorer  ignorer
	// readsRules is set for the first scan, which fills the ignorer.
	readsRules bool
}

// passesOver keeps patterns out of an ignored folder that none mentions, where *.test.js or tests/ would match a package's own.
func (s *scope) passesOver(folder string) bool {
	return path.Base(folder) == ".git" ||
		s.ignorer.ignores(folder, true) && !s.patterns.mention(folder) && (path.Dir(folder) == "." || !s.ignorer.ignores(path.Dir(folder), true))
}

func (s *scope) covers(name string, k kind) bool {
	for parent := range parents(name) {
		if s.passesOver(parent) {
			return false
		}
	}
	return s.patterns.matchEntry(name, k)
}

// scan reads the protected files as they are now. It stores nothing.
func (s *scope) scan(ctx context.Context, w *Workspace) (tree, error) {
	present := tree{Entries: map[string]entry{}, Rules: s.ignorer.rules, Prefix: s.ignorer.prefix}
	at := newCursor(w.root)
	defer at.close()
	var size int64
	var walk func(dir string) error
	walk = func(dir string) error {
		infos, err := at.list(dir)
		if err != nil {
			// What is protected in it counts as deleted.
			return nil
		}
		if s.readsRules {
			s.ignorer.read(at.folder(), ignoreFile, path.Join(s.ignorer.prefix, dir, ignoreFile))
		}
		for _, info := range infos {
			name, e := join(dir, info.Name()), outline(info)
			if os.SameFile(info, w.data) || (info.IsDir() || info.Name() == ".git") && s.passesOver(name) {
				continue
			}
			if s.patterns.matchEntry(name, e.Kind) {
				if size += e.Size; size > maxBytes || len(present.Entries) >= maxEntries {
					return ErrTooManyProtected
				}
				if e, _ = at.read(name); e.Kind != absent {
					present.Entries[name] = e
				}
			}
			if info.IsDir() {
				if err := walk(name); err != nil {
					return err
				}
			}
		}
		return ctx.Err()
	}
	return present, walk(".")
}
