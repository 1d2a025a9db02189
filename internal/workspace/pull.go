package workspace

import (
	"context"
	"fmt"
	"io"
	"slices"
)

// Pull brings in what changed between a snapshot that was uploaded and an archive of the
// whole remote folder. A path that changed on both sides is a conflict, and is left alone.
// The snapshot then moves on by what was brought in, ready for the next pull.
// An archive that is cut short, or has a path that leaves the folder, changes nothing.
func (w *Workspace) Pull(ctx context.Context, archive io.Reader, uploaded string) (Result, error) {
	turn, err := w.lock(ctx)
	if err != nil {
		return Result{}, err
	}
	defer turn.Close()
	base, err := w.load(uploaded)
	if err != nil {
		return Result{}, err
	}
	theirs, err := w.readTar(ctx, archive, base)
	if err != nil {
		return Result{}, fmt.Errorf("cannot use the archive, so nothing was changed: %w", err)
	}
	ours, err := w.scan(ctx, base)
	if err != nil {
		return Result{}, err
	}
	result := Result{Skipped: theirs.skipped()}
	var changes, agreed []change
	for _, remote := range compare(base, theirs) {
		if base.omits(remote.path) || theirs.omits(remote.path) || alike(remote.from, remote.to) {
			continue
		}
		local := ours.Entries[remote.path]
		escapes, err := w.escapes(remote.path, remote.to)
		switch {
		case err != nil:
			return Result{}, err
		case escapes:
			result.Skipped = append(result.Skipped, Skipped{remote.path, "a link that leaves the workspace or enters .git"})
		case ours.omits(remote.path), !alike(local, remote.from) && !alike(local, remote.to):
			result.Conflicts = append(result.Conflicts, remote.path)
		default:
			if remote.to.Kind == kindFile {
				remote.to.Perm = permFor(local, isExecutable(remote.to.Perm))
			}
			agreed = append(agreed, remote)
			if !alike(local, remote.to) {
				changes = append(changes, change{remote.path, local, remote.to})
			}
		}
	}
	if err := w.applyEach(changes, &result); err != nil {
		return result, err
	}
	for _, c := range agreed {
		if _, conflict := slices.BinarySearch(result.Conflicts, c.path); conflict {
			continue
		}
		if base.Entries[c.path] = c.to; c.to.Kind == absent {
			delete(base.Entries, c.path)
		}
	}
	return result, w.save(uploaded, base)
}

// alike compares as git does: of a file's mode, only whether it is executable survives a trip.
func alike(a, b entry) bool {
	return a.Kind == b.Kind && a.Hash == b.Hash && (a.Kind != kindFile || isExecutable(a.Perm) == isExecutable(b.Perm))
}

func (w *Workspace) escapes(name string, e entry) (bool, error) {
	if e.Kind != kindLink {
		return false, nil
	}
	target, err := w.text(e)
	return !linkStaysInside(name, target), err
}
