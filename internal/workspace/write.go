package workspace

import (
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
)

var errInTheWay = errors.New("something else is in the way")

// steps orders sorted changes so that each can be made: removals from the inside out, then writes from the outside in.
func steps(changes []change) []change {
	var removals, writes []change
	for _, c := range changes {
		if c.from.Kind != absent && c.from.Kind != c.to.Kind {
			removals = append(removals, change{path: c.path, from: c.from})
			c.from = entry{}
		}
		if c.to.Kind != absent {
			writes = append(writes, c)
		}
	}
	slices.Reverse(removals)
	return append(removals, writes...)
}

// applyEach makes every change that it can. It lists the files and links that it
// wrote or deleted, and the paths where something that is not held was in the way.
func (w *Workspace) applyEach(changes []change) (changed, blocked []string, err error) {
	var failures []error
	for _, step := range steps(changes) {
		switch err := w.apply(step); {
		case errors.Is(err, errInTheWay):
			blocked = append(blocked, step.path)
		case err != nil:
			failures = append(failures, fmt.Errorf("%q: %w", step.path, err))
		case step.from.Kind.hasContent() || step.to.Kind.hasContent():
			changed = append(changed, step.path)
		}
	}
	slices.Sort(changed)
	slices.Sort(blocked)
	if len(failures) > 0 {
		err = fmt.Errorf("%d of the changes could not be made; mend the cause and try again (the first is %w)", len(failures), failures[0])
	}
	return slices.Compact(changed), slices.Compact(blocked), err
}

// applyAll makes every change, or takes back those that it made.
func (w *Workspace) applyAll(changes []change) error {
	all := steps(changes)
	for i, step := range all {
		if err := w.apply(step); err != nil {
			for _, made := range slices.Backward(all[:i]) {
				err = errors.Join(err, w.apply(change{path: made.path, from: made.to, to: made.from}))
			}
			return fmt.Errorf("cannot change %q: %w", step.path, err)
		}
	}
	return nil
}

// apply makes one step. It is the only place where the workspace is written to.
func (w *Workspace) apply(step change) error {
	if _, err := localPath(step.path); err != nil {
		return err
	}
	if err := makeParents(w.root, step.path); err != nil {
		return err
	}
	existing, err := w.root.Lstat(step.path)
	switch {
	case err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	case step.to.Kind == absent && existing == nil:
		return nil
	case step.to.Kind == absent:
		// A folder that still holds something, such as an ignored file, stays.
		if err := w.root.Remove(step.path); !errors.Is(err, fs.ErrExist) {
			return err
		}
		return nil
	case step.to.Kind == kindFolder && existing != nil && existing.IsDir():
		return nil
	case step.from.Kind == absent && existing != nil:
		return errInTheWay
	case step.to.Kind == kindFolder:
		return w.root.Mkdir(step.path, step.to.Perm|0o700)
	}
	return w.replace(step.path, step.to)
}

// makeParents refuses to go through a link. The root stops one that leaves the workspace, but not one into .git.
func makeParents(root *os.Root, name string) error {
	for parent := range parents(name) {
		info, err := root.Lstat(parent)
		if errors.Is(err, fs.ErrNotExist) {
			err = root.Mkdir(parent, 0o777)
		} else if err == nil && !info.IsDir() {
			err = errInTheWay
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// replace puts a file or link in place in one step, and so never writes through a link, hard or soft.
func (w *Workspace) replace(name string, e entry) (err error) {
	draft := path.Join(path.Dir(name), ".longhaul-"+rand.Text())
	if e.Kind == kindLink {
		err = w.writeLink(draft, e)
	} else {
		err = w.writeFile(draft, e)
	}
	if err == nil {
		err = w.root.Rename(draft, name)
	}
	if err != nil {
		_ = w.root.Remove(draft)
	}
	return err
}

func (w *Workspace) writeLink(name string, e entry) error {
	target, err := w.text(e)
	if err != nil {
		return err
	}
	return w.root.Symlink(target, name)
}

func (w *Workspace) writeFile(name string, e entry) error {
	file, err := w.root.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	return errors.Join(w.copyObject(file, e.Hash), file.Chmod(e.Perm), file.Close())
}

// permFor is the mode for a file that comes from outside, which decides only whether it is executable.
func permFor(existing entry, executable bool) fs.FileMode {
	perm := fs.FileMode(0o644)
	if existing.Kind == kindFile {
		perm = existing.Perm
	}
	switch {
	case executable == isExecutable(perm):
		return perm
	case executable:
		return perm | 0o100 | perm&0o044>>2
	}
	return perm &^ 0o111
}

func isExecutable(perm fs.FileMode) bool {
	return perm&0o100 != 0
}
