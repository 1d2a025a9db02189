package workspace

import (
	"cmp"
	"context"
	"slices"
	"time"
)

// Changes is how the present differs from a snapshot. It can be used until its workspace is closed.
type Changes struct {
	w *Workspace
	// before and after have only the paths that differ.
	before, after tree
	// held are the changes that both sides hold, and unheld the others. Both are in order.
	held, unheld []change
	// newlyIgnored were there before, and are ignored only now.
	newlyIgnored []string
}

// FileChange names a file or link that differs. If it is neither added nor deleted, it is modified.
type FileChange struct {
	Path           string
	Added, Deleted bool
}

// CountChanged counts the files that differ between the start of the first span and the end of the last. It reads no file of the workspace.
func (w *Workspace) CountChanged(ctx context.Context, spans []Span) (int, error) {
	if err := w.useStore(ctx); err != nil {
		return 0, err
	}
	first, last := tree{Entries: map[string]entry{}}, tree{Entries: map[string]entry{}}
	for _, span := range spans {
		before, err := w.load(span.Before)
		after, failed := w.load(span.After)
		if err = cmp.Or(err, failed); err != nil {
			return 0, err
		}
		held, _ := split(differing(before, after))
		for _, c := range held {
			if _, seen := first.Entries[c.path]; !seen {
				first.Entries[c.path] = c.from
			}
			last.Entries[c.path] = c.to
		}
	}
	return len(fileChanges(compare(first, last))), nil
}

// Span is the part of two snapshots in which they differ, and so a change that can be taken back.
type Span struct {
	Before ID `json:"before"`
	After  ID `json:"after"`
	// Began and Ended are known for the work of a turn.
	Began time.Time `json:"began,omitzero"`
	Ended time.Time `json:"ended,omitzero"`
	// Late means that After was not taken when the work ended, but some time later.
	Late bool `json:"late,omitempty"`
}

// Since compares the present with a snapshot. It stores nothing.
func (w *Workspace) Since(ctx context.Context, id ID) (*Changes, error) {
	if err := w.useStore(ctx); err != nil {
		return nil, err
	}
	latest, cache := w.latest()
	base := cache
	if id != latest {
		var err error
		if base, err = w.load(id); err != nil {
			return nil, err
		}
	}
	present, err := (&survey{base: base, cache: cache, forUndo: true}).run(ctx, w)
	if err == nil {
		err = w.readChanged(ctx, present, &Progress{}, nil)
	}
	if err != nil {
		return nil, err
	}
	c := &Changes{w: w, newlyIgnored: newlyIgnored(base, present)}
	c.before, c.after = differing(base, present)
	c.held, c.unheld = split(c.before, c.after)
	return c, nil
}

// Any reports whether more has changed than empty folders.
func (c *Changes) Any() bool { return anyChange(c.held, c.unheld) }

func anyChange(held, unheld []change) bool {
	return len(unheld) > 0 || slices.ContainsFunc(held, change.hasContent)
}

// Files lists, in order, the files that WriteDiff shows.
func (c *Changes) Files() []FileChange { return fileChanges(c.held) }

func fileChanges(changes []change) (files []FileChange) {
	for _, c := range changes {
		if c.hasContent() {
			files = append(files, FileChange{Path: c.path, Added: !c.from.Kind.hasContent(), Deleted: !c.to.Kind.hasContent()})
		}
	}
	return files
}

// NotCompared lists what has changed and is in no diff, unless Hazards has it.
func (c *Changes) NotCompared() (skipped []Skipped) {
	for _, next := range c.unheld {
		// Ignored folders are not looked into, and git tells of its own commits.
		inFolder := next.from.Kind == next.to.Kind && next.from.isFolder() && next.to.isFolder()
		if !inFolder && hazardOf(next) == "" {
			skipped = append(skipped, Skipped{next.path, next.reason()})
		}
	}
	return skipped
}

func (c change) reason() string { return cmp.Or(c.to.Kind.reason(), c.from.Kind.reason()) }

// Save gives a span without times. It stores no content: Before's is in the snapshot, and After's is stored when it is taken back.
func (c *Changes) Save() (Span, error) { return c.w.saveSpan(c.before, c.after) }

func (s Store) saveSpan(before, after tree) (Span, error) {
	save := func(t tree) (ID, error) {
		part := tree{Entries: t.Entries}.snapshot()
		part.taken = time.Now()
		return s.save(part)
	}
	from, err := save(before)
	to, failed := save(after)
	return Span{Before: from, After: to}, cmp.Or(err, failed)
}
