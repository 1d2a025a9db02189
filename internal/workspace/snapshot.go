package workspace

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// ErrUnchanged means that a restore would change no file.
var ErrUnchanged = errors.New("the workspace is as the snapshot has it")

// Take saves the present state under a name of the caller's choice, in place of any
// earlier one. A name starts with a letter or a digit. Take reports what it cannot hold.
func (w *Workspace) Take(ctx context.Context, name string) ([]Skipped, error) {
	turn, err := w.lock(ctx)
	if err != nil {
		return nil, err
	}
	defer turn.Close()
	present, err := w.scan(ctx, tree{})
	if err != nil {
		return nil, err
	}
	return present.skipped(), w.save(name, present)
}

// Restored tells what a restore did. Paths are relative, with forward slashes, and sorted.
type Restored struct {
	// Changed are the files and links that were written or deleted.
	Changed []string
	Skipped []Skipped
}

// Restore puts a snapshot's files back and deletes those made since, except what was ignored
// then or is ignored now. Before it changes anything it saves the present as undo, whose
// restore takes this one back, and calls saved, so that the caller can note that.
func (w *Workspace) Restore(ctx context.Context, name, undo string, saved func() error) (Restored, error) {
	turn, err := w.lock(ctx)
	if err != nil {
		return Restored{}, err
	}
	defer turn.Close()
	wanted, err := w.load(name)
	if err != nil {
		return Restored{}, err
	}
	present, err := w.scan(ctx, wanted)
	if err != nil {
		return Restored{}, err
	}
	changes, skipped := held(present, wanted)
	if !slices.ContainsFunc(changes, func(c change) bool { return c.from.Kind.hasContent() || c.to.Kind.hasContent() }) {
		return Restored{Skipped: skipped}, ErrUnchanged
	}
	if err := w.save(undo, present); err != nil {
		return Restored{}, err
	}
	if err := saved(); err != nil {
		return Restored{}, err
	}
	changed, blocked, err := w.applyEach(changes)
	for _, path := range blocked {
		skipped = append(skipped, Skipped{path, errInTheWay.Error()})
	}
	return Restored{changed, sortSkipped(skipped)}, err
}

// Copy gives each snapshot that is a key of names the value as a second name.
func (s Snapshots) Copy(ctx context.Context, names map[string]string) error {
	turn, err := s.lock(ctx)
	if err != nil {
		return err
	}
	defer turn.Close()
	for from, to := range names {
		hash, err := os.ReadFile(s.namePath(from))
		if err != nil {
			return err
		}
		if err := ReplaceFile(s.namePath(to), hash); err != nil {
			return err
		}
	}
	return nil
}

// Drop deletes the snapshots whose names have a prefix, and all content that no other one needs.
func (s Snapshots) Drop(ctx context.Context, prefix string) error {
	turn, err := s.lock(ctx)
	if err != nil {
		return err
	}
	defer turn.Close()
	names, err := s.names()
	if err != nil {
		return err
	}
	var kept []string
	for _, name := range names {
		if !strings.HasPrefix(name, prefix) {
			kept = append(kept, name)
		} else if err := os.Remove(s.namePath(name)); err != nil {
			return err
		}
	}
	return s.collect(kept)
}

// tidy deletes what a pull or a patch stored on its way, unless snapshots share the place: then Drop will.
func (s Snapshots) tidy() {
	if names, err := s.names(); err == nil && len(names) == 0 {
		_ = s.collect(nil)
	}
}

func (s Snapshots) collect(kept []string) error {
	needed := map[string]bool{}
	for _, name := range kept {
		hash, err := os.ReadFile(s.namePath(name))
		if err != nil {
			return err
		}
		if needed[string(hash)] {
			continue
		}
		// A snapshot that cannot be read is of no use to anyone, and must not keep others from going.
		snapshot, err := s.load(name)
		if err != nil && !errors.Is(err, errDamaged) && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		needed[string(hash)] = true
		for _, e := range snapshot.Entries {
			needed[e.Hash] = true
		}
	}
	// The cache goes first, so that a kill cannot leave it naming content that is gone.
	cache := s.loadCache()
	if err := os.RemoveAll(s.cachePath()); err != nil {
		return err
	}
	if len(kept) == 0 {
		return os.RemoveAll(s.dir)
	}
	objects, err := os.ReadDir(filepath.Join(s.dir, "objects"))
	for _, object := range objects {
		if err == nil && !needed[object.Name()] {
			err = os.Remove(s.objectPath(object.Name()))
		}
	}
	maps.DeleteFunc(cache, func(_ string, file cachedFile) bool { return !needed[file.Hash] })
	return errors.Join(err, s.saveCache(cache))
}

func (s Snapshots) names() (names []string, err error) {
	files, err := os.ReadDir(filepath.Join(s.dir, "names"))
	for _, file := range files {
		if name, err := url.QueryUnescape(file.Name()); err == nil && name[0] != '.' {
			names = append(names, name)
		}
	}
	return names, err
}

func (s Snapshots) namePath(name string) string {
	return filepath.Join(s.dir, "names", url.QueryEscape(name))
}

func (s Snapshots) save(name string, t tree) error {
	encoded, err := t.encode()
	if err != nil {
		return err
	}
	hash := hashOf(encoded)
	if !s.has(hash, int64(len(encoded))) {
		if _, _, err := s.put(bytes.NewReader(encoded)); err != nil {
			return err
		}
	}
	return ReplaceFile(s.namePath(name), []byte(hash))
}

func (s Snapshots) load(name string) (t tree, err error) {
	hash, err := os.ReadFile(s.namePath(name))
	var encoded bytes.Buffer
	if err == nil && len(hash) == 0 {
		err = errDamaged
	}
	if err == nil {
		err = s.copyObject(&encoded, string(hash))
	}
	if err == nil {
		t, err = decodeTree(encoded.Bytes())
	}
	if err != nil {
		return tree{}, fmt.Errorf("cannot read the snapshot: %w", err)
	}
	return t, nil
}
