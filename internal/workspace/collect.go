package workspace

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	garbageSuffix = ".garbage"
	// collectPatience is how long Collect waits for stores that are in use.
	collectPatience = 2 * time.Second
	// storesAtOnce bounds the open locks.
	storesAtOnce = 200
)

// Release marks the store for Collect, and calls drop, which is to give up some of its snapshots.
func (s Store) Release(ctx context.Context, drop func() error) error {
	lock, err := sharePath(ctx, s.dir)
	if err != nil {
		return err
	}
	defer lock.Unlock()
	if err := os.WriteFile(s.dir+garbageSuffix, nil, 0o600); err != nil {
		return err
	}
	return drop()
}

// Needed are the snapshots of a store that are still in use.
type Needed struct {
	IDs []ID
	// Latest is one of them that Take gave. It spares the next one from reading every file.
	Latest ID
}

// Collect deletes what is not needed from each store that is marked. One that is in use, or whose
// collection is cut short, keeps its mark. It calls needed while those stores cannot change.
func Collect(ctx context.Context, dataDir string, needed func() (map[Store]Needed, error)) error {
	files, err := os.ReadDir(filepath.Join(dataDir, "snapshots"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	var marked []Store
	for _, file := range files {
		if name, found := strings.CutSuffix(file.Name(), garbageSuffix); found {
			marked = append(marked, Store{filepath.Join(dataDir, "snapshots", name)})
		}
	}
	for stores := range slices.Chunk(marked, storesAtOnce) {
		err = errors.Join(err, collectEach(ctx, stores, needed))
	}
	return err
}

func collectEach(ctx context.Context, stores []Store, needed func() (map[Store]Needed, error)) error {
	patience, cancel := context.WithTimeout(ctx, collectPatience)
	defer cancel()
	var locked []Store
	for _, s := range stores {
		lock := TryLockPath(s.dir)
		if lock == nil {
			lock, _ = LockPath(patience, s.dir)
		}
		if lock != nil {
			defer lock.Unlock()
			locked = append(locked, s)
		}
	}
	keep, err := needed()
	if err != nil {
		return err
	}
	for _, s := range locked {
		failed := s.sweep(keep[s])
		if failed == nil {
			failed = os.RemoveAll(s.dir + garbageSuffix)
		}
		err = errors.Join(err, failed)
	}
	return err
}

func (s Store) sweep(needed Needed) error {
	// This goes first, so that a kill cannot leave it naming content that is gone.
	if err := os.RemoveAll(s.namePath(latestName)); err != nil {
		return err
	}
	if len(needed.IDs) == 0 {
		return os.RemoveAll(s.dir)
	}
	if err := s.setLatest(needed.Latest); err != nil {
		return err
	}
	marks := map[string]bool{}
	for _, id := range needed.IDs {
		// A snapshot that cannot be read is of no use to anyone, and must not keep others from going.
		if err := s.mark(id, marks); err != nil && !errors.Is(err, errDamaged) && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	// The first format's stat cache.
	err := os.RemoveAll(filepath.Join(s.dir, "cache"))
	objects, failed := os.ReadDir(filepath.Join(s.dir, "objects"))
	for _, object := range objects {
		if _, needed := marks[object.Name()]; !needed && err == nil {
			err = os.Remove(s.objectPath(object.Name()))
		}
	}
	return errors.Join(err, failed)
}

// mark notes every object that a snapshot needs. The value is true for a part of a snapshot
// that has been read, so that each is read once, however many snapshots share it.
func (s Store) mark(id ID, marks map[string]bool) error {
	unread := func(hash string) bool {
		read := marks[hash]
		marks[hash] = true
		return !read
	}
	keep := func(hash string) {
		if _, marked := marks[hash]; !marked {
			marks[strings.Clone(hash)] = false
		}
	}
	if !unread(string(id)) {
		return nil
	}
	m, err := s.manifest(id)
	if err != nil {
		return err
	}
	for _, e := range m.whole.Entries {
		keep(e.Hash)
	}
	keep(m.Rules)
	for _, index := range m.Indexes {
		if !unread(index) {
			continue
		}
		runs, failed := s.readIndex(index, unread)
		err = errors.Join(err, failed)
		for _, next := range runs {
			for _, r := range next.records {
				keep(r.Hash)
			}
		}
	}
	return err
}

// removeIfUnused deletes what a pull or a patch has stored on its way, unless snapshots share the place.
func (s Store) removeIfUnused() {
	unused := func() bool {
		names, err := os.ReadDir(s.namePath(""))
		return err == nil && len(names) == 0
	}
	if !unused() {
		return
	}
	if lock := TryLockPath(s.dir); lock != nil {
		defer lock.Unlock()
		if unused() {
			_ = os.RemoveAll(s.dir)
		}
	}
}
