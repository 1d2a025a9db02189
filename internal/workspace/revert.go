package workspace

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"time"
)

// NothingToUndo begins the error of an undo that finds no turn left. Clients tell that error from others by it, so it never changes.
const NothingToUndo = "there is nothing to undo"

// Why a revert leaves a path alone.
const (
	reasonChanged  = "changed since then too"
	reasonOnlyCopy = "may be the only copy of something that no snapshot holds"
)

// clockSlack allows for the file system's clock, which lags by up to a tick.
const clockSlack = 10 * time.Millisecond

// Revert takes back some spans, and nothing else. Planning it changes no file.
// It can be used until its workspace is closed.
type Revert struct {
	w  *Workspace
	at *cursor
	// beside puts what cannot go back in its place next to it.
	beside bool
	// found and wanted have the paths that were looked at.
	found, wanted map[string]entry
	// setuid are the files that are to lose that bit.
	setuid  []string
	skipped []Skipped
	changed bool
}

// PlanRevert works out how to take back spans, the last first. A path that has changed since
// its span stays as it is. With beside, the earlier version is then to be put next to it.
func (w *Workspace) PlanRevert(ctx context.Context, spans []Span, beside bool) (*Revert, error) {
	if err := w.useStore(ctx); err != nil {
		return nil, err
	}
	r := &Revert{w: w, at: newCursor(w.root), beside: beside, found: map[string]entry{}, wanted: map[string]entry{}}
	defer r.at.close()
	for _, span := range slices.Backward(spans) {
		before, err := w.load(span.Before)
		if err != nil {
			return nil, err
		}
		after, err := w.load(span.After)
		if err != nil {
			return nil, err
		}
		if err := r.add(ctx, span, before, after); err != nil {
			return nil, err
		}
	}
	r.keepMountPoints()
	return r, nil
}

// now is what stands at a path, once the spans so far are taken back.
func (r *Revert) now(name string) entry {
	if _, seen := r.found[name]; !seen {
		r.found[name], _ = r.at.read(name)
		r.wanted[name] = r.found[name]
	}
	return r.wanted[name]
}

func (r *Revert) skip(name, reason string) { r.skipped = append(r.skipped, Skipped{name, reason}) }

func (r *Revert) add(ctx context.Context, span Span, before, after snapshot) error {
	from, to := differing(before, after)
	held, unheld := split(from, to)
	r.changed = r.changed || anyChange(held, unheld)
	origins, repository := originsIn(from, to), ""
	for _, c := range held {
		switch now := r.now(c.path); {
		case ctx.Err() != nil:
			return ctx.Err()
		case under(c.path, repository):
		case isGit(path.Base(c.path)) && c.to.Kind == absent && now.Kind != absent:
			// The files of two repositories must not mix.
			repository = c.path
			r.skip(c.path, errInTheWay.Error())
		case !differ(now.content(), c.from.content()):
		case differ(now.content(), c.to.content()), span.endedBefore(c.to):
			r.conflict(c)
		case r.isOnlyCopy(c, span, origins):
			r.skip(c.path, reasonOnlyCopy)
		default:
			r.wanted[c.path] = c.from
		}
	}
	for _, c := range unheld {
		reason := c.reason()
		if c.from.Kind == absent && (c.to.Kind == kindGit || c.to.Kind == kindHidden) {
			reason = r.removeWhole(c.path, span)
		}
		if reason != "" {
			r.skip(c.path, reason)
		}
	}
	for _, c := range slices.Concat(held, unheld) {
		if c.gainsSetuid() && !span.Began.IsZero() && r.now(c.path).Kind != absent && r.found[c.path].stamp.setuid() {
			r.setuid = append(r.setuid, c.path)
		}
	}
	return nil
}

// content is an entry without its stamp.
func (e entry) content() entry {
	e.stamp = stamp{}
	return e
}

// endedBefore reports whether a span has noted something that came after its work.
func (s Span) endedBefore(e entry) bool {
	return s.Late && !s.Ended.IsZero() && e.stamp.latest().After(s.Ended)
}

func (r *Revert) conflict(c change) {
	for n := 1; r.beside && c.from.Kind.hasContent(); n++ {
		name := c.path + ".recovered"
		if n > 1 {
			name += strconv.Itoa(n)
		}
		if there := r.now(name); there.Kind == kindUnreadable {
			break // Such as a name that is too long.
		} else if there.Kind == absent || !differ(there.content(), c.from.content()) {
			r.wanted[name] = c.from
			r.skip(c.path, reasonChanged+"; the saved one is beside it, as NAME.recovered")
			return
		}
	}
	r.skip(c.path, reasonChanged)
}

// origins tell where the content of a changed file may have come from.
type origins struct {
	// hashes and inodes are those of the files that the snapshot holds, and that have changed.
	hashes map[string]bool
	inodes map[uint64]bool
	// lostSizes are those of the files that it does not hold, and that are gone.
	lostSizes map[int64]bool
}

func originsIn(from, to tree) origins {
	o := origins{map[string]bool{}, map[uint64]bool{}, map[int64]bool{}}
	for name, e := range from.Entries {
		if e.Kind.hasContent() {
			o.hashes[e.Hash], o.inodes[e.stamp.Inode] = true, true
		} else if e.stamp.Mode.IsRegular() && e.stamp.Size > 0 && to.Entries[name].Kind == absent {
			o.lostSizes[e.stamp.Size] = true
		}
	}
	return o
}

// isOnlyCopy reports whether a turn seems to have moved a file here from where no snapshot looks, such as an ignored folder.
func (r *Revert) isOnlyCopy(c change, span Span, o origins) bool {
	switch {
	case c.to.Kind != kindFile || span.Began.IsZero() || o.hashes[c.to.Hash]:
		return false
	case c.from.Kind == absent && o.lostSizes[c.to.Size]:
		return true
	}
	return !o.inodes[c.to.stamp.Inode] && r.predates(c.path, c.to.stamp, span)
}

// predates reports whether a file that a span left is older than the span, and has no other name.
func (r *Revert) predates(name string, then stamp, span Span) bool {
	info, err := r.at.lstat(name)
	if err != nil || hasOtherNames(info) {
		return false
	}
	made := madeAt(r.at.folder(), info)
	if made.After(span.Ended) {
		// It has been written anew, such as by the undo of a later turn.
		made = time.Unix(0, then.Modified)
	}
	return made.Before(span.Began.Add(-clockSlack))
}

// removeWhole plans to remove something new that the span has not looked into, or says why that would be wrong.
func (r *Revert) removeWhole(top string, span Span) (reason string) {
	var names []string
	var size int64
	var visit func(name string) string
	visit = func(name string) string {
		e := r.now(name)
		names, size = append(names, name), size+e.Size
		switch {
		case len(names) > maxEntries || size > maxBytes:
			return "too large to save first"
		case e.Kind.omitted():
			return "holds a file that is " + e.Kind.reason()
		case e.Kind.hasContent() && e.stamp.latest().After(span.Ended) && !isGitIndex(name):
			return reasonChanged
		case e.Kind == kindFile && r.predates(name, e.stamp, span):
			return reasonOnlyCopy
		case e.Kind != kindFolder:
			return ""
		}
		inside, err := r.at.list(name)
		if err != nil {
			return kindUnreadable.reason()
		}
		for _, next := range inside {
			if reason := visit(join(name, next.Name())); reason != "" {
				return reason
			}
		}
		return ""
	}
	if reason := visit(top); reason != "" {
		return reason
	}
	for _, name := range names {
		r.wanted[name] = entry{}
	}
	return ""
}

// isGitIndex reports the one file that even `git status` writes.
func isGitIndex(name string) bool {
	return path.Base(name) == "index" && isGit(path.Base(path.Dir(name)))
}

// keepMountPoints spares the empty files and folders that a sandbox has made to guard. Removing one would lift its guard.
func (r *Revert) keepMountPoints() {
	var empty []string
	for name, e := range r.found {
		if (e.Kind == kindFolder || e.Kind == kindFile && e.Size == 0) && r.wanted[name].Kind == absent && !slices.ContainsFunc(parts(name), isGit) {
			empty = append(empty, name)
		}
	}
	if len(empty) == 0 {
		return
	}
	guarded := r.w.guard()
	for _, name := range empty {
		if guarded.has(name) {
			r.wanted[name] = r.found[name]
		}
	}
}

func (r *Revert) changes() []change { return compare(tree{Entries: r.found}, tree{Entries: r.wanted}) }

// Any reports whether the spans changed more than empty folders, whether or not that can be taken back.
func (r *Revert) Any() bool { return r.changed }

// Files lists, in order, the files and links that Apply is to write or delete.
func (r *Revert) Files() []FileChange {
	files := map[string]FileChange{}
	for _, name := range r.setuid {
		files[name] = FileChange{Path: name}
	}
	for _, file := range fileChanges(r.changes()) {
		files[file.Path] = file
	}
	sorted := make([]FileChange, 0, len(files))
	for _, name := range slices.Sorted(maps.Keys(files)) {
		sorted = append(sorted, files[name])
	}
	return sorted
}

// Skipped lists what stays as it is, although a span changed it.
func (r *Revert) Skipped() []Skipped { return sortSkipped(r.skipped) }

// Save stores all that Apply is to remove or overwrite. A revert of the span that it gives brings that back.
func (r *Revert) Save() (Span, error) {
	defer r.at.close()
	before, after := tree{Entries: map[string]entry{}}, tree{Entries: map[string]entry{}}
	for _, c := range r.changes() {
		if before.Entries[c.path], after.Entries[c.path] = c.from, c.to; !c.from.Kind.hasContent() {
			continue
		}
		now, content := r.at.read(c.path)
		if now.Hash != c.from.Hash {
			return Span{}, fmt.Errorf("%q is being changed, so nothing was; try again", c.path)
		}
		if err := r.w.putSafely(content); err != nil {
			return Span{}, fmt.Errorf("nothing was changed, because %q could not be saved first: %w", c.path, err)
		}
	}
	return r.w.saveSpan(before, after)
}

// Apply makes every change that it can. Afterwards, Files and Skipped tell what it did.
func (r *Revert) Apply() error {
	_, blocked, err := r.w.applyEach(r.changes())
	for _, name := range blocked {
		r.wanted[name] = r.found[name]
		r.skip(name, errInTheWay.Error())
	}
	defer r.at.close()
	for _, name := range r.setuid {
		err = errors.Join(err, clearSetuid(r.at, name))
	}
	return err
}
