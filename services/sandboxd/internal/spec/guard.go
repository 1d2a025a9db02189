package spec

import (
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/longhaul/longhaul/internal/gitfiles"
)

// maxGuarded bounds the read-only paths. Each is a mount or several, which the engine makes one by one.
const maxGuarded = 1000

// addGuards makes read-only what git on the host would take programs or settings from.
func (p *Plan) addGuards(l *Layout, trees []string) error {
	// No git on the host runs in a copy.
	if p.spec.GetGitWrite() || p.spec.GetReadOnly() || p.Copy != "" {
		return nil
	}
	dotGit := filepath.Join(p.Folder, ".git")
	if info, err := os.Lstat(dotGit); err == nil && info.Mode().Type() == fs.ModeSymlink {
		return invalid("%q is a symbolic link, which cannot be made read-only: set Spec.git_write or Spec.read_only", dotGit)
	}
	var guarded []string
	for _, sensitive := range gitfiles.Sensitive(p.Folder, trees) {
		name := sensitive.Name
		if slices.ContainsFunc(guarded, func(folder string) bool { return gitfiles.Within(folder, name) }) {
			continue
		}
		// Where the path cannot be made, what is in its way is guarded.
		folder := sensitive.Kind != gitfiles.Config && sensitive.Kind != gitfiles.Script
		for makePlaceholder(p.Folder, name, folder, p.Folder) != nil && name != p.Folder {
			name, folder = filepath.Dir(name), true
		}
		// A link that is left is part of a loop, and leads nowhere.
		if info, err := os.Lstat(name); err != nil || info.Mode().Type() == fs.ModeSymlink || name == p.Folder {
			continue
		}
		if guarded = append(guarded, name); len(guarded) > maxGuarded {
			return invalid("the workspace has more than %d repositories, hooks and git configs to guard: work in a folder of it, or set Spec.branch, Spec.read_only or Spec.git_write", maxGuarded)
		}
	}
	workspace, first := p.workspaceMount(), len(l.Mounts)
	for _, name := range guarded {
		l.Mounts = append(l.Mounts, bind(name, inside(workspace, name), true))
	}
	for _, name := range guarded {
		l.Mounts = append(l.Mounts, pinParents(workspace, name)...)
	}
	for _, m := range l.Mounts[first:] {
		if m.Source != dotGit {
			l.Guards = append(l.Guards, m.Target)
		}
	}
	return nil
}
