package workspace

import (
	"cmp"
	"context"
	"runtime"
	"slices"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// Progress counts the bytes that a snapshot has to read. It may be read while that runs.
type Progress struct {
	// Total is zero until the files are counted.
	Done, Total atomic.Int64
}

// Take saves the present state, and reports what it cannot hold. After an error, the store has garbage for Collect.
func (w *Workspace) Take(ctx context.Context, progress *Progress) (ID, []Skipped, error) {
	if err := w.useStore(ctx); err != nil {
		return "", nil, err
	}
	_, cache := w.latest()
	present, err := (&survey{cache: cache, forUndo: true}).run(ctx, w)
	if err == nil {
		err = w.readChanged(ctx, present, progress, w.put)
	}
	var id ID
	if err == nil {
		id, err = w.save(present)
	}
	if err != nil {
		return "", nil, err
	}
	return id, present.skipped(), w.setLatest(id)
}

// latest gives nothing if it cannot be read, since it only saves time.
func (s Store) latest() (ID, snapshot) {
	if id, _ := s.Named(latestName); id != "" {
		if cache, err := s.load(id); err == nil && !cache.taken.IsZero() {
			return id, cache
		}
	}
	return "", snapshot{}
}

// readChanged fills in the hashes that a survey left open, and hands that content to keep, unless it is nil.
func (w *Workspace) readChanged(ctx context.Context, present snapshot, progress *Progress, keep func([]byte) (string, error)) error {
	type unread struct {
		dir string
		*record
	}
	var files []unread
	var size int64
	for _, dir := range present.sortedFolders() {
		for i, r := range present.folders[dir] {
			if r.Kind.hasContent() && r.Hash == "" {
				files, size = append(files, unread{dir, &present.folders[dir][i]}), size+r.stamp.Size
			}
		}
	}
	progress.Total.Store(size)
	reading, ctx := errgroup.WithContext(ctx)
	// Each reader holds a whole file.
	reading.SetLimit(min(runtime.GOMAXPROCS(0), 4))
	for batch := range slices.Chunk(files, 256) {
		reading.Go(func() (err error) {
			at := newCursor(w.root)
			defer at.close()
			for _, file := range batch {
				if err := cmp.Or(err, ctx.Err()); err != nil {
					return err
				}
				progress.Done.Add(file.stamp.Size)
				var content []byte
				if file.entry, content = at.read(join(file.dir, file.name)); keep != nil && file.Kind.hasContent() {
					_, err = keep(content)
				}
			}
			return err
		})
	}
	return reading.Wait()
}

// skipped lists what is left out although it is not ignored.
func (s snapshot) skipped() (skipped []Skipped) {
	for dir, r := range s.all {
		if r.Kind.unexpected() {
			skipped = append(skipped, Skipped{join(dir, r.name), r.Kind.reason()})
		}
	}
	return sortSkipped(skipped)
}

// Files lists, in order, each file and link that git does not ignore. It stores nothing.
func (w *Workspace) Files(ctx context.Context) (paths []string, err error) {
	present, err := (&survey{unlimited: true}).run(ctx, w)
	for dir, r := range present.all {
		if r.Kind.hasContent() || r.Kind == kindLarge {
			paths = append(paths, join(dir, r.name))
		}
	}
	slices.Sort(paths)
	return paths, err
}
