package workspace

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
)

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
	at := newCursor(w.root)
	defer at.close()
	var failures []error
	for _, step := range steps(changes) {
		switch err := w.apply(at, step); {
		case errors.Is(err, errInTheWay):
			blocked = append(blocked, step.path)
		case err != nil:
			failures = append(failures, fmt.Errorf("%q: %w", step.path, err))
		case step.hasContent():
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
	at := newCursor(w.root)
	defer at.close()
	all := steps(changes)
	for i, step := range all {
		if err := w.apply(at, step); err != nil {
			for _, made := range slices.Backward(all[:i]) {
				err = errors.Join(err, w.apply(at, change{path: made.path, from: made.to.content(), to: made.from}))
			}
			return fmt.Errorf("cannot change %q: %w", step.path, err)
		}
	}
	return nil
}

// apply makes one step. It is the only place where a file of the workspace is written or removed.
func (s Store) apply(at *cursor, step change) error {
	folder, name, err := at.parent(step.path, step.to.Kind != absent)
	var existing fs.FileInfo
	if err == nil {
		existing, err = folder.Lstat(name)
	}
	switch {
	case errors.Is(err, fs.ErrNotExist) && step.to.Kind == absent:
		return nil
	case folder == nil, err != nil && !errors.Is(err, fs.ErrNotExist):
		return err
	case existing != nil && step.from.stamp.known() && !sameWrite(stampOf(existing), step.from.stamp):
		// It has changed since it was saved.
		return errInTheWay
	case step.to.Kind == absent && existing.IsDir() != (step.from.Kind == kindFolder):
		return errInTheWay
	case step.to.Kind == absent:
		// A folder that still holds something, such as an ignored file, stays.
		if err := folder.Remove(name); !errors.Is(err, fs.ErrExist) {
			return err
		}
		return nil
	case step.to.Kind == kindFolder && existing != nil && existing.IsDir():
		return nil
	case step.from.Kind == absent && existing != nil:
		return errInTheWay
	case step.to.Kind == kindFolder:
		return makeFolder(folder, name, step.to.Perm|0o700)
	}
	return s.replace(folder, name, step.to, existing)
}

// sameWrite leaves out the time of the last change, which also moves when another hard link goes.
func sameWrite(a, b stamp) bool {
	a.Changed = b.Changed
	return a == b
}

func makeFolder(parent *os.Root, name string, perm fs.FileMode) error {
	if err := parent.Mkdir(name, perm); err != nil {
		return err
	}
	return giveOwner(parent, name, nil)
}

// replace puts a file or link in place in one step, and so never writes through a link, hard or soft.
func (s Store) replace(folder *os.Root, name string, e entry, existing fs.FileInfo) error {
	content, err := s.object(e.Hash)
	if err != nil {
		return err
	}
	draft := ".longhaul-" + rand.Text()
	if e.Kind == kindLink {
		err = folder.Symlink(string(content), draft)
	} else {
		err = createFile(folder, draft, bytes.NewReader(content), e.Perm)
	}
	if err == nil {
		err = giveOwner(folder, draft, existing)
	}
	if err == nil {
		err = folder.Rename(draft, name)
	}
	if err != nil {
		_ = folder.Remove(draft)
	}
	return err
}

func createFile(folder *os.Root, name string, content io.Reader, perm fs.FileMode) error {
	file, err := folder.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	_, err = io.Copy(file, content)
	return errors.Join(err, file.Chmod(perm), file.Close())
}

func clearSetuid(at *cursor, path string) error {
	info, err := at.lstat(path)
	if err != nil || !stampOf(info).setuid() {
		return nil // It has gone, or been written anew.
	}
	file, err := openRegular(at.folder(), info.Name(), info)
	if err != nil {
		return err
	}
	return errors.Join(file.Chmod(info.Mode().Perm()), file.Close())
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
