package workspace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"slices"
)

// Pulled tells what a pull did. Paths are relative, with forward slashes, and sorted.
type Pulled struct {
	Folder string `json:"folder"`
	// Changed are the files and links that were written or deleted.
	Changed   []string   `json:"changed"`
	Conflicts []Conflict `json:"conflicts"`
	Skipped   []Skipped  `json:"skipped"`
	// Hazards are those of the changed files that this machine would act on.
	Hazards []Skipped `json:"hazards"`
}

// Conflict is a path that changed on both sides. The local one stays as it is.
type Conflict struct {
	Path string `json:"path"`
	// Copy holds the sandbox's version. It is empty if that is no file or link, or has no place here.
	Copy string `json:"copy"`
}

func (c Conflict) String() string {
	if c.Copy == "" {
		return fmt.Sprintf("%q: yours was kept; the sandbox deleted it, or has something else there", c.Path)
	}
	return fmt.Sprintf("%q: yours was kept; the sandbox's is %q", c.Path, c.Copy)
}

// Save writes what was packed to a file, as the base of the next Pull. It holds hashes, not content.
func (p Packed) Save(baseFile string) error {
	encoded, err := p.tree.encode()
	if err != nil {
		return err
	}
	return ReplaceFile(baseFile, encoded)
}

// Pull brings in what changed between a base and an archive that Pack made of the remote
// folder, and moves the base on. With no base yet, it only adds. An archive that is cut
// short, or has a path that leaves the folder, changes nothing.
func (w *Workspace) Pull(ctx context.Context, archive io.Reader, baseFile string) (Pulled, error) {
	if err := w.useStore(ctx); err != nil {
		return Pulled{}, err
	}
	base, err := loadBase(baseFile)
	if err != nil {
		return Pulled{}, fmt.Errorf("cannot read %s; delete it to pull without it: %w", baseFile, err)
	}
	m := merge{Workspace: w, at: newCursor(w.root), base: base, taken: map[string]bool{}}
	defer m.at.close()
	if m.theirs, err = w.receive(ctx, archive, base); err != nil {
		return Pulled{}, fmt.Errorf("nothing was changed: %w", err)
	}
	ours, err := (&survey{base: base.snapshot()}).run(ctx, w)
	if err != nil {
		return Pulled{}, err
	}
	m.ours = ours.tree()
	if err := m.plan(); err != nil {
		return Pulled{}, err
	}
	return m.finish(baseFile)
}

func loadBase(baseFile string) (tree, error) {
	encoded, err := os.ReadFile(baseFile)
	if errors.Is(err, fs.ErrNotExist) {
		return tree{Entries: map[string]entry{}}, nil
	}
	if err != nil {
		return tree{}, err
	}
	return decodeTree(encoded)
}

// receive stores what an archive has and base has not.
func (w *Workspace) receive(ctx context.Context, archive io.Reader, base tree) (tree, error) {
	theirs := tree{Entries: map[string]entry{}}
	return theirs, readTar(ctx, archive, func(m member) (err error) {
		for parent := range parents(m.path) {
			theirs.Entries[parent] = entry{Kind: kindFolder, Perm: 0o755}
		}
		if m.Kind == kindFolder {
			m.Perm = 0o755
		}
		if theirs.Entries[m.path] = m.entry; m.Kind.hasContent() && !alike(m.entry, base.Entries[m.path]) {
			_, err = w.put(m.content)
		}
		return err
	})
}

// merge is a pull on its way.
type merge struct {
	*Workspace
	at                 *cursor
	base, ours, theirs tree
	// changes are to be made here. Each of settled then moves the base on, unless it was blocked.
	changes, settled []change
	// taken are the names of the copies that conflicts get.
	taken  map[string]bool
	result Pulled
}

func (m *merge) plan() error {
	ignored, guarded, leftOut := m.ours.ignorer(), m.guard(), map[string]bool{}
	for _, remote := range compare(m.base, m.theirs) {
		name, reason := remote.path, ""
		switch {
		case alike(remote.from, remote.to):
		case remote.to.Kind == kindIgnored && remote.from.Kind != absent && !remote.from.Kind.omitted():
			reason = "ignored in the sandbox now"
		case m.theirs.omits(name):
			if remote.to.Kind.unexpected() {
				reason = remote.to.Kind.reason()
			}
		case remote.to.Kind == absent && remote.from.Kind.omitted():
			// It was never uploaded.
		case m.ours.omits(name) || remote.from.Kind == absent && ignored.ignores(name, remote.to.Kind == kindFolder):
			// A folder of dependencies is told of once, not file by file.
			if leftOut[name] = true; !leftOut[path.Dir(name)] {
				reason = "ignored or left out here"
			}
		case remote.hasContent() && guarded.refuses(remote) != "":
			reason = guarded.refuses(remote)
		default:
			if err := m.decide(remote); err != nil {
				return err
			}
		}
		if reason != "" {
			m.result.Skipped = append(m.result.Skipped, Skipped{name, reason})
		}
	}
	return nil
}

func (m *merge) decide(remote change) error {
	local, err := m.local(remote.path)
	if err != nil {
		return err
	}
	if remote.to.Kind == kindFile {
		remote.to.Perm = permFor(local, isExecutable(remote.to.Perm))
	}
	m.settled = append(m.settled, remote)
	switch {
	case alike(local, remote.to):
	case alike(local, remote.from):
		m.changes = append(m.changes, change{remote.path, local, remote.to})
	case remote.to.Kind.hasContent():
		return m.setBeside(remote)
	default:
		m.result.Conflicts = append(m.result.Conflicts, Conflict{Path: remote.path})
	}
	return nil
}

func (m *merge) local(name string) (entry, error) {
	if e := m.ours.Entries[name]; !e.Kind.hasContent() {
		return e, nil
	}
	return m.entryAt(m.at, name)
}

// setBeside finds a name for the sandbox's version that is free on both sides, or holds it already.
func (m *merge) setBeside(remote change) error {
	for name, n := remote.path+".sandbox", 2; ; name, n = fmt.Sprintf("%s.sandbox%d", remote.path, n), n+1 {
		there, err := m.local(name)
		if err != nil {
			return err
		}
		if m.taken[name] || m.theirs.Entries[name].Kind != absent || there.Kind != absent && !alike(there, remote.to) {
			continue
		}
		if m.taken[name] = true; there.Kind == absent {
			m.changes = append(m.changes, change{path: name, to: remote.to})
		}
		m.result.Conflicts = append(m.result.Conflicts, Conflict{remote.path, name})
		return nil
	}
}

func (m *merge) finish(baseFile string) (Pulled, error) {
	changed, blocked, err := m.applyEach(m.changes)
	result, stuck := m.result, map[string]bool{}
	result.Folder = m.Folder()
	result.Changed = slices.DeleteFunc(changed, func(name string) bool { return m.taken[name] })
	for _, name := range blocked {
		stuck[name] = true
	}
	for _, c := range m.changes {
		if reason := hazardOf(c); reason != "" && !stuck[c.path] {
			result.Hazards = append(result.Hazards, Skipped{c.path, reason})
		} else if path.Base(c.path) == ignoreFile && c.to.Kind != absent && !stuck[c.path] {
			result.Hazards = append(result.Hazards, Skipped{c.path, hazardRules})
		}
	}
	for i, c := range result.Conflicts {
		if stuck[c.Copy] {
			result.Conflicts[i].Copy, stuck[c.Path] = "", true
		}
	}
	for _, name := range blocked {
		if !m.taken[name] {
			result.Conflicts = append(result.Conflicts, Conflict{Path: name})
		}
	}
	slices.SortFunc(result.Conflicts, func(a, b Conflict) int { return cmp.Compare(a.Path, b.Path) })
	if err != nil {
		return result, err
	}
	for _, c := range m.settled {
		if stuck[c.path] {
			continue
		}
		if m.base.Entries[c.path] = c.to; c.to.Kind == absent {
			delete(m.base.Entries, c.path)
		}
	}
	return result, Packed{m.base}.Save(baseFile)
}

// alike compares as git does: of a file's mode, only whether it is executable counts.
func alike(a, b entry) bool {
	return a.Kind == b.Kind && a.Hash == b.Hash && (a.Kind != kindFile || isExecutable(a.Perm) == isExecutable(b.Perm))
}
