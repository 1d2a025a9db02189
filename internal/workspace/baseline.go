package workspace

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

var longAgo = time.Date(2000, 1, 1, 0, 0, 0, 0, time.UTC)

// Baseline is the protected files of a folder as the user has them. It has a store of its own,
// since it outlasts snapshots, holds ignored files too, and may be needed where no snapshot fits.
type Baseline struct {
	Patterns []string
	// Subfolder is where the patterns, and the paths that are reported, start. It is empty for the top.
	Subfolder string

	store Store
	// files has the ignore rules from when protection began, which the model cannot add to.
	files tree
	// left has, for each path, the other versions that the model has left there. They never become the user's.
	left map[string][]entry
	// inherited has the versions in left that came from earlier sessions.
	inherited map[string]inheritance
}

type storedBaseline struct {
	Patterns  []string               `json:"patterns"`
	Subfolder string                 `json:"subfolder,omitempty"`
	Files     json.RawMessage        `json:"files"`
	Left      map[string][]entry     `json:"left,omitempty"`
	Inherited map[string]inheritance `json:"inherited,omitempty"`
}

// LoadBaseline reads the one that is kept in a folder. If there is none, it gives one without patterns.
func LoadBaseline(dir string) (*Baseline, error) {
	b := &Baseline{store: Store{dir}, files: tree{Entries: map[string]entry{}}, left: map[string][]entry{}, inherited: map[string]inheritance{}}
	encoded, err := os.ReadFile(b.path())
	if errors.Is(err, fs.ErrNotExist) {
		return b, nil
	}
	var stored storedBaseline
	if err == nil {
		err = json.Unmarshal(encoded, &stored)
	}
	if err == nil {
		b.files, err = decodeTree(stored.Files)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot read the record of the protected files (%w); start a new session", err)
	}
	b.Patterns, b.Subfolder = stored.Patterns, stored.Subfolder
	unescape := func(key string) string {
		name, _ := url.QueryUnescape(key) // Save has escaped it.
		return name
	}
	b.left, b.inherited = rekey(stored.Left, unescape), rekey(stored.Inherited, unescape)
	return b, nil
}

func (b *Baseline) path() string { return filepath.Join(b.store.dir, "baseline") }

// Save replaces the record in one step.
func (b *Baseline) Save() error {
	files, err := b.files.encode()
	if err != nil {
		return err
	}
	encoded, err := json.Marshal(storedBaseline{b.Patterns, b.Subfolder, files, rekey(b.left, url.QueryEscape), rekey(b.inherited, url.QueryEscape)})
	if err != nil {
		return err
	}
	return ReplaceFile(b.path(), encoded)
}

// Protect replaces the patterns. Files that the old ones did not cover are taken as they are now,
// unless the model of an earlier session left them so. It returns what the user should know.
func (b *Baseline) Protect(ctx context.Context, w *Workspace, patterns []string, past Past) (notices []string, err error) {
	old, was := b.scope(), b.files.Entries
	isFirst := len(b.Patterns) == 0
	b.Patterns = patterns
	matching := NewPatterns(patterns, b.Subfolder)
	maps.DeleteFunc(was, func(name string, e entry) bool { return !matching.matchEntry(name, e.Kind) })
	maps.DeleteFunc(b.inherited, func(name string, i inheritance) bool { return !matching.matchEntry(name, i.Kind) })
	if notices, err = b.inherit(ctx, w, past, old); err != nil {
		return nil, err
	}
	s := b.scope()
	s.before = &old.patterns
	if isFirst {
		s.ignorer, s.readsRules = outerRules(w.Folder()), true
	}
	present, err := s.scan(ctx, w)
	if err != nil {
		return nil, err
	}
	b.files.Rules, b.files.Prefix = present.Rules, present.Prefix
	var fresh []string
	for name, e := range present.Entries {
		if _, inherited := b.inherited[name]; !inherited && !old.covers(name, e.Kind) {
			fresh = append(fresh, name)
		}
	}
	if err := b.take(w, ".", fresh); err != nil {
		return nil, err
	}
	var skipped []Skipped
	for _, name := range fresh {
		if k := was[name].Kind; k.omitted() {
			skipped = append(skipped, Skipped{b.relative(name), k.reason()})
		}
	}
	for _, name := range s.tooLarge {
		skipped = append(skipped, Skipped{b.relative(name), "ignored, and too large; to protect such a folder, spell out its name in Options.protect"})
	}
	return slices.Concat(notices, b.unmatched(), Notices("not protected", sortSkipped(skipped))), nil
}

// unmatched warns of each pattern that selects no file, since that is most often a slip.
func (b *Baseline) unmatched() (notices []string) {
	names := slices.Collect(maps.Keys(b.files.Entries))
	for _, pattern := range b.Patterns {
		one := NewPatterns([]string{pattern}, b.Subfolder)
		if !strings.HasPrefix(pattern, "!") && !slices.ContainsFunc(names, func(name string) bool {
			k := b.files.Entries[name].Kind
			return k != kindFolder && one.matchEntry(name, k)
		}) {
			notices = append(notices, fmt.Sprintf("Options.protect %q matches no file, so it only keeps new ones out of the check", pattern))
		}
	}
	return notices
}

// Accept makes some paths the user's as they are below another folder of the workspace. One that is missing there is deleted.
func (b *Baseline) Accept(w *Workspace, from string, names []string) error {
	s := b.scope()
	return b.take(w, from, slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !s.covers(name, kindFile) }))
}

// take stores what stands at each path, as seen from a folder.
func (b *Baseline) take(w *Workspace, from string, names []string) error {
	at := newCursor(w.root)
	defer at.close()
	for _, name := range slices.Sorted(slices.Values(names)) {
		e, content := at.read(join(from, name))
		if err := b.set(name, e, content); err != nil {
			return err
		}
	}
	return nil
}

func (b *Baseline) set(name string, e entry, content []byte) error {
	if e.Kind.hasContent() {
		if err := os.MkdirAll(filepath.Join(b.store.dir, "objects"), 0o700); err != nil {
			return err
		}
		if _, err := b.store.put(content); err != nil {
			return err
		}
	}
	if b.files.Entries[name] = e.content(); e.Kind == absent {
		delete(b.files.Entries, name)
	}
	return nil
}

// Attributed is how the protected files differed from the baseline.
type Attributed struct {
	User, Model []FileChange
	// NewByModel are those of Model that no earlier call had seen.
	NewByModel []FileChange
}

// Attribute tells the user's changes, which become the baseline, from the model's. A change is the user's if the
// model has never left that version, and byUser says so, given when it was made. For a deletion that time is zero.
func (b *Baseline) Attribute(ctx context.Context, w *Workspace, byUser func(changed time.Time) bool) (Attributed, error) {
	changes, err := b.compare(ctx, w)
	if err != nil {
		return Attributed{}, err
	}
	var accepted, rejected, noted []change
	var names []string
	for _, c := range changes {
		switch {
		case b.wasLeft(c):
			rejected = append(rejected, c)
		case byUser(c.time()):
			accepted, names = append(accepted, c), append(names, c.path)
		default:
			rejected, noted = append(rejected, c), append(noted, c)
			b.left[c.path] = append(b.left[c.path], c.to.content())
		}
	}
	return Attributed{b.report(accepted), b.report(rejected), b.report(noted)}, b.take(w, ".", names)
}

// wasLeft reports whether the model has left the version that a change leads to.
func (b *Baseline) wasLeft(c change) bool { return slices.ContainsFunc(b.left[c.path], c.to.sameText) }

// sameText leaves out the mode, of which a checkout or a pull keeps only a part.
func (e entry) sameText(other entry) bool { return e.Kind == other.Kind && e.Hash == other.Hash }

// time is zero for a deletion. Unlike the time of the last write, a command cannot set it.
func (c change) time() time.Time {
	if c.to.stamp.Changed == 0 {
		return time.Time{}
	}
	return time.Unix(0, c.to.stamp.Changed)
}

// Restore puts the protected files back in a copy of the workspace that nothing else writes to, and tells which differed.
func (b *Baseline) Restore(ctx context.Context, w *Workspace) ([]FileChange, error) {
	changes, err := b.compare(ctx, w)
	if err != nil {
		return nil, err
	}
	for _, c := range slices.Backward(changes) {
		// A new folder stays if it holds something that is not protected.
		if c.to.Kind != absent {
			if err := w.root.Remove(c.path); err != nil && !errors.Is(err, fs.ErrExist) {
				return nil, err
			}
		}
	}
	at := newCursor(w.root)
	defer at.close()
	s := b.scope()
	for _, c := range changes {
		if c.from.Kind == absent {
			continue
		}
		if err := clearWay(w.root, c.path, c.from.Kind); err != nil {
			return nil, err
		}
		// The file is written anew, so that no build tool takes what it made of the model's version for fresh.
		if err := b.store.apply(at, change{path: c.path, to: c.from}); err != nil {
			return nil, fmt.Errorf("cannot restore %q: %w", c.path, err)
		}
		// Old output must not pass for fresh either.
		if c.from.Kind == kindFile && s.isOutput(c.path) {
			if err := w.root.Chtimes(c.path, time.Time{}, longAgo); err != nil {
				return nil, err
			}
		}
	}
	return b.report(changes), nil
}

// clearWay removes a link or a file that stands in the place of a folder above a path, and a folder in the place of a file.
func clearWay(root *os.Root, name string, wanted kind) error {
	for parent := range parents(name) {
		if info, err := root.Lstat(parent); err == nil && !info.IsDir() {
			return root.Remove(parent)
		}
	}
	if wanted == kindFolder {
		return nil
	}
	return root.RemoveAll(name)
}

// compare lists, in order, how the present differs from the baseline. What that could not hold is left alone.
func (b *Baseline) compare(ctx context.Context, w *Workspace) ([]change, error) {
	present, err := b.scope().scan(ctx, w)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(compare(b.files, present), func(c change) bool { return b.files.omits(c.path) }), nil
}

func (b *Baseline) report(changes []change) (files []FileChange) {
	s := b.scope()
	for _, c := range changes {
		if s.reports(c) {
			files = append(files, FileChange{Path: b.relative(c.path), Added: !c.from.isLeaf(), Deleted: !c.to.isLeaf()})
		}
	}
	return files
}

func (e entry) isLeaf() bool { return e.Kind != absent && e.Kind != kindFolder }

func (b *Baseline) relative(name string) string { return strings.TrimPrefix(name, b.Subfolder+"/") }

func (b *Baseline) scope() *scope {
	held := map[string]bool{}
	for _, name := range slices.AppendSeq(slices.Collect(maps.Keys(b.files.Entries)), maps.Keys(b.inherited)) {
		held[name] = held[name] || b.files.Entries[name].Kind == kindFolder
		for parent := range parents(name) {
			held[parent] = true
		}
	}
	return &scope{patterns: NewPatterns(b.Patterns, b.Subfolder), ignorer: b.files.ignorer(), held: held}
}
