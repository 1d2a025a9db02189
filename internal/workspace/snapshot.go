package workspace

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"path/filepath"
)

// ErrNoSnapshot means that the workspace has no snapshot of that name.
var ErrNoSnapshot = errors.New("no such snapshot")

// Take saves the present state under a name of the caller's choice, such as
// "SESSION/0007", in place of any earlier one. It reports what it cannot hold.
func (w *Workspace) Take(ctx context.Context, name string) ([]Skipped, error) {
	turn, err := w.lock(ctx)
	if err != nil {
		return nil, err
	}
	defer turn.Close()
	present, err := w.scan(ctx, tree{})
	if err != nil {
		return nil, fmt.Errorf("cannot take a snapshot: %w", err)
	}
	return present.skipped(), w.save(name, present)
}

// Restore puts a snapshot's files back and deletes those made since, except what was
// ignored then or is ignored now. It first saves the present as undo, whose restore takes this one back.
func (w *Workspace) Restore(ctx context.Context, name, undo string) (Result, error) {
	turn, err := w.lock(ctx)
	if err != nil {
		return Result{}, err
	}
	defer turn.Close()
	wanted, err := w.load(name)
	if err != nil {
		return Result{}, err
	}
	present, err := w.scan(ctx, wanted)
	if err != nil {
		return Result{}, err
	}
	result := Result{Skipped: present.skipped()}
	var changes []change
	for _, c := range compare(present, wanted) {
		if !present.omits(c.path) && !wanted.omits(c.path) {
			changes = append(changes, c)
		} else if c.from.Kind == absent && c.to.Kind.reason() != "" {
			result.Skipped = append(result.Skipped, Skipped{c.path, c.to.Kind.reason()})
		}
	}
	if err := w.save(undo, present); err != nil {
		return Result{}, err
	}
	err = w.applyEach(changes, &result)
	return result, err
}

// Names lists the snapshots.
func (w *Workspace) Names() ([]string, error) {
	files, err := os.ReadDir(filepath.Join(w.dir, "names"))
	var names []string
	for _, file := range files {
		if name, err := url.QueryUnescape(file.Name()); err == nil && name[0] != '.' {
			names = append(names, name)
		}
	}
	return names, err
}

// Collect deletes the snapshots that keep refuses, and all content that no other one needs.
func (w *Workspace) Collect(ctx context.Context, keep func(name string) bool) error {
	turn, err := w.lock(ctx)
	if err != nil {
		return err
	}
	defer turn.Close()
	needed, err := w.dropNames(keep)
	if err != nil {
		return err
	}
	// The cache goes first, so that a kill cannot leave it naming content that is gone.
	cache := w.loadCache()
	maps.DeleteFunc(cache, func(_ string, file cachedFile) bool { return !needed[file.Hash] })
	if err := w.saveCache(cache); err != nil {
		return err
	}
	objects, err := os.ReadDir(filepath.Join(w.dir, "objects"))
	for _, object := range objects {
		if err == nil && !needed[object.Name()] {
			err = os.Remove(w.objectPath(object.Name()))
		}
	}
	return err
}

// dropNames gives the hashes that the remaining snapshots need.
func (w *Workspace) dropNames(keep func(name string) bool) (map[string]bool, error) {
	names, err := w.Names()
	if err != nil {
		return nil, err
	}
	needed := map[string]bool{}
	for _, name := range names {
		if !keep(name) {
			if err := os.Remove(w.namePath(name)); err != nil {
				return nil, err
			}
			continue
		}
		hash, err := os.ReadFile(w.namePath(name))
		if err != nil {
			return nil, err
		}
		kept, err := w.load(name)
		if err != nil {
			return nil, err
		}
		needed[string(hash)] = true
		for _, e := range kept.Entries {
			needed[e.Hash] = true
		}
	}
	return needed, nil
}

func (w *Workspace) namePath(name string) string {
	return filepath.Join(w.dir, "names", url.QueryEscape(name))
}

func (w *Workspace) save(name string, t tree) error {
	if name == "" || name[0] == '.' {
		return fmt.Errorf("%q cannot name a snapshot; start the name with a letter or a digit", name)
	}
	// JSON holds only UTF-8, and a file's name can be any bytes.
	encoded, err := json.Marshal(tree{Entries: rekey(t.Entries, url.QueryEscape), Rules: rekey(t.Rules, url.QueryEscape)})
	if err != nil {
		return err
	}
	hash, _, err := w.put(bytes.NewReader(encoded))
	if err != nil {
		return err
	}
	return w.replaceOwn(w.namePath(name), []byte(hash))
}

func (w *Workspace) load(name string) (tree, error) {
	hash, err := os.ReadFile(w.namePath(name))
	if errors.Is(err, fs.ErrNotExist) {
		return tree{}, fmt.Errorf("%w of %s: %q", ErrNoSnapshot, w.root.Name(), name)
	}
	var encoded bytes.Buffer
	if err == nil {
		err = w.copyObject(&encoded, string(hash))
	}
	var t tree
	if err == nil {
		err = json.Unmarshal(encoded.Bytes(), &t)
	}
	if err != nil {
		return tree{}, fmt.Errorf("cannot read snapshot %q: %w", name, err)
	}
	unescape := func(key string) string {
		name, _ := url.QueryUnescape(key) // The hash has vouched for it.
		return name
	}
	return tree{Entries: rekey(t.Entries, unescape), Rules: rekey(t.Rules, unescape)}, nil
}

func rekey[V any](values map[string]V, convert func(string) string) map[string]V {
	converted := make(map[string]V, len(values))
	for key, value := range values {
		converted[convert(key)] = value
	}
	return converted
}
