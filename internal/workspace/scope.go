package workspace

import (
	"context"
	"errors"
	"os"
	"path"
	"slices"
	"strings"
)

// maxIgnoredBytes and maxIgnoredEntries bound what the ignored folders inside protected ones add to a baseline, together.
const maxIgnoredBytes, maxIgnoredEntries = 256 << 20, 20_000

// outputFolders are the usual names for what builds and test runs write.
var outputFolders = []string{"bin", "build", "dist", "obj", "out", "output", "target", "tmp"}

// ErrTooManyProtected means that the protected files are past the limits of a snapshot.
var ErrTooManyProtected = errors.New("over 4 GiB or 500,000 files match Options.protect; give narrower patterns")

// scope decides which paths are protected.
type scope struct {
	patterns Patterns
	ignorer  ignorer
	// readsRules is set for the first scan, which fills the ignorer.
	readsRules bool
	// held has the folders that the baseline reaches into, whether or not they are ignored.
	held map[string]bool

	// before is set for a scan that begins a protection, and has the patterns that it replaces.
	before *Patterns
	// admitted is the size of the ignored folders that this scan has added to held, and tooLarge names those that did not fit.
	admitted bulk
	tooLarge []string
}

type bulk struct {
	entries int
	bytes   int64
}

// add counts what is in a folder, and stops as soon as that is past the limits.
func (b *bulk) add(at *cursor, dir string) (fits bool) {
	infos, _ := at.list(dir)
	for _, info := range infos {
		b.entries++
		b.bytes += outline(info).Size
		if b.entries > maxIgnoredEntries || b.bytes > maxIgnoredBytes || info.IsDir() && info.Name() != ".git" && !b.add(at, join(dir, info.Name())) {
			return false
		}
	}
	return true
}

// admit takes in a folder that would be passed over, if its protection begins with this scan and there is room.
func (s *scope) admit(at *cursor, folder string) bool {
	if s.before == nil || path.Base(folder) == ".git" || !s.patterns.matchEntry(folder, kindFolder) || s.before.matchEntry(folder, kindFolder) {
		return false
	}
	total := s.admitted
	if !total.add(at, folder) {
		s.tooLarge = append(s.tooLarge, folder)
		return false
	}
	s.admitted, s.held[folder] = total, true
	return true
}

// isOutput reports whether a file is ignored, and lies in a protected folder that is named like a cache or like build output.
func (s *scope) isOutput(name string) bool {
	for parent := range parents(name) {
		base := strings.ToLower(path.Base(parent))
		if (strings.Contains(base, "cache") || slices.Contains(outputFolders, base)) && s.patterns.matchEntry(parent, kindFolder) {
			return s.ignorer.ignores(name, false)
		}
	}
	return false
}

// passesOver keeps patterns out of an ignored folder that none mentions and the baseline does not hold,
// where *.test.js or tests/ would match a package's own.
func (s *scope) passesOver(folder string) bool {
	return path.Base(folder) == ".git" ||
		!s.held[folder] && s.ignorer.ignores(folder, true) && !s.patterns.mention(folder) && (path.Dir(folder) == "." || !s.ignorer.ignores(path.Dir(folder), true))
}

func (s *scope) covers(name string, k kind) bool {
	for parent := range parents(name) {
		if s.passesOver(parent) {
			return false
		}
	}
	return s.patterns.matchEntry(name, k)
}

// reports leaves out folders, output, and the new files that git ignores: running the tests makes those.
func (s *scope) reports(c change) bool {
	return c.from.isLeaf() && !s.isOutput(c.path) || c.to.isLeaf() && !s.ignorer.ignores(c.path, false)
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
			if os.SameFile(info, w.data) || (info.IsDir() || info.Name() == ".git") && s.passesOver(name) && !s.admit(at, name) {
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
