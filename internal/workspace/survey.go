package workspace

import (
	"bytes"
	"context"
	"fmt"
	"io/fs"
	"os"
	"path"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"
)

// survey lists a folder's present state. It reads no content, so a folder past the limits is refused quickly.
type survey struct {
	// base, if any, is what the result is to be set beside. What it holds is included even if it is ignored now, and what it left out is not.
	base snapshot
	// cache is a snapshot from Take. It lends the hashes of the files that have not changed.
	cache snapshot
	// forUndo notes each .git, and holds the files that steer git and agents even if they are ignored.
	forUndo   bool
	unlimited bool

	data    fs.FileInfo
	ignorer ignorer
	walking *errgroup.Group

	// entries and size count what the limits apply to.
	entries, size atomic.Int64
	mu            sync.Mutex
	folders       map[string][]record
}

func (s *survey) run(ctx context.Context, w *Workspace) (snapshot, error) {
	s.data, s.ignorer, s.folders = w.data, outerRules(w.Folder()), map[string][]record{}
	present := snapshot{folders: s.folders, ignorer: s.ignorer, taken: time.Now()}
	infos, err := list(w.root)
	if err != nil {
		return present, err
	}
	s.walking, ctx = errgroup.WithContext(ctx)
	s.walking.SetLimit(2 * runtime.GOMAXPROCS(0))
	sameRules := s.ignorer.sameAbove(s.cache.ignorer)
	s.walking.Go(func() error { return s.folder(ctx, w.root, ".", infos, sameRules) })
	err = s.walking.Wait()
	return present, err
}

// folder notes what is in a folder and under it. sameRules tells whether the ignore files above it are as the cache had them.
func (s *survey) folder(ctx context.Context, folder *os.Root, dir string, infos []fs.FileInfo, sameRules bool) error {
	source, patterns := path.Join(s.ignorer.prefix, dir, ignoreFile), []byte(nil)
	if slices.ContainsFunc(infos, func(info fs.FileInfo) bool { return info.Name() == ignoreFile }) {
		patterns = s.ignorer.read(folder, ignoreFile, source)
	}
	sameRules = sameRules && bytes.Equal(patterns, s.cache.ignorer.rules[source])

	records := make([]record, 0, len(infos))
	base, cached := s.base.folders[dir], s.cache.folders[dir]
	for _, info := range infos {
		next := record{name: info.Name()}
		switch {
		case !isGit(next.name):
			then := seek(&base, next.name)
			next.entry = s.classify(dir, info, then, seek(&cached, next.name), sameRules)
			if err := s.count(&next.entry, then, info); err != nil {
				return err
			}
		case s.forUndo:
			next.entry = gitEntry(folder, info)
		default:
			continue
		}
		records = append(records, next)
	}
	s.mu.Lock()
	s.folders[dir] = records
	s.mu.Unlock()
	for i := range records {
		if records[i].Kind == kindFolder {
			if err := s.enter(ctx, folder, dir, &records[i], sameRules); err != nil {
				return err
			}
		}
	}
	return ctx.Err()
}

// atEnd reports whether the survey is of what has happened since a snapshot, as at a turn's end.
func (s *survey) atEnd() bool { return s.forUndo && s.base.folders != nil }

// count applies the limits. A turn's end must be noted whatever it has made, so there they leave out what is new instead.
func (s *survey) count(e *entry, then entry, info fs.FileInfo) error {
	if s.unlimited || s.atEnd() && then.Kind != absent {
		return nil
	}
	switch entries, size := s.entries.Add(1), s.size.Add(e.Size); {
	case entries <= maxEntries && size <= maxBytes:
	case !s.atEnd():
		return ErrTooLarge
	case !e.Kind.omitted():
		*e = entry{Kind: kindBulk, stamp: stampOf(info)}
	}
	return nil
}

// enter walks a folder on another goroutine, if one is free.
func (s *survey) enter(ctx context.Context, parent *os.Root, dir string, r *record, sameRules bool) error {
	folder, err := parent.OpenRoot(r.name)
	if err != nil {
		r.entry = entry{Kind: kindUnreadable}
		return nil
	}
	walk := func() error {
		defer folder.Close()
		infos, err := list(folder)
		if err != nil {
			r.entry = entry{Kind: kindUnreadable}
			return nil
		}
		return s.folder(ctx, folder, join(dir, r.name), infos, sameRules)
	}
	if s.walking.TryGo(walk) {
		return nil
	}
	return walk()
}

// classify takes what the base and the cache have at the path.
func (s *survey) classify(dir string, info fs.FileInfo, then, cached entry, sameRules bool) entry {
	omitted := then.Kind
	switch {
	case os.SameFile(info, s.data):
		return entry{Kind: kindIgnored}
	case then.Kind != absent:
	case s.base.folders == nil && sameRules && cached.Kind != absent && cached.isFolder() == info.IsDir():
		// Matching patterns costs more than all the rest, and the answer is known.
		if cached.Kind == kindIgnored {
			omitted = kindIgnored
		}
	default:
		omitted = s.ignoredAs(join(dir, info.Name()), info.IsDir())
	}
	if omitted.omitted() {
		return entry{Kind: omitted, stamp: stampOf(info)}
	}
	e := outline(info)
	if e.Kind.hasContent() && e.Kind == cached.Kind && e.stamp == cached.stamp && e.stamp.settled(s.cache.taken) {
		return cached
	}
	return e
}

// ignoredAs gives no kind for a path that is not ignored.
func (s *survey) ignoredAs(name string, isDir bool) kind {
	switch {
	case s.forUndo && (path.Base(name) == ignoreFile || leadsToInstructions(name)):
		return absent
	case s.base.ignorer.ignores(name, isDir):
		return kindIgnored
	case !s.ignorer.ignores(name, isDir):
		return absent
	case s.atEnd():
		return kindHidden
	}
	return kindIgnored
}

// outline is an entry without its hash.
func outline(info fs.FileInfo) entry {
	e := entry{stamp: stampOf(info)}
	switch mode := info.Mode(); {
	case mode.IsDir():
		return entry{Kind: kindFolder, Perm: mode.Perm()}
	case mode.Type() == fs.ModeSymlink:
		e.Kind = kindLink
	case !mode.IsRegular():
		e.Kind = kindSpecial
	case info.Size() > MaxFileBytes:
		e.Kind = kindLarge
	default:
		e.Kind, e.Perm, e.Size = kindFile, mode.Perm(), info.Size()
	}
	return e
}

// gitEntry has a hash that changes with a repository's settings and hooks, and a stamp that changes with a commit.
func gitEntry(folder *os.Root, info fs.FileInfo) entry {
	if !info.IsDir() {
		return entry{Kind: kindGit, Hash: hashOf(fmt.Append(nil, stampOf(info))), stamp: stampOf(info)}
	}
	e, at := entry{Kind: kindGit}, newCursor(folder)
	defer at.close()
	if log, err := at.lstat(info.Name() + "/logs/HEAD"); err == nil {
		e.stamp = stampOf(log)
	}
	settings, _ := at.list(info.Name() + "/hooks")
	for _, name := range []string{"hooks", "config", "config.worktree", "commondir"} {
		if info, err := at.lstat(info.Name() + "/" + name); err == nil {
			settings = append(settings, info)
		}
	}
	var stamps []byte
	for _, info := range settings {
		stamps = fmt.Append(stamps, info.Name(), stampOf(info))
	}
	e.Hash, e.stamp.Mode = hashOf(stamps), fs.ModeDir
	return e
}

func list(folder *os.Root) ([]fs.FileInfo, error) {
	// The flag spares the calls that would set it and clear it again.
	file, err := folder.OpenFile(".", os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	infos, err := file.Readdir(0)
	slices.SortFunc(infos, func(a, b fs.FileInfo) int { return strings.Compare(a.Name(), b.Name()) })
	return infos, err
}
