package spec

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strings"

	"github.com/docker/docker/api/types/mount"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/shellquote"
	"github.com/longhaul/longhaul/services/sandboxd/internal/clones"
	"github.com/longhaul/longhaul/services/sandboxd/internal/fileowner"
)

// checkBranch adds the mounts of the object folders that a clone borrows from.
func (p *Plan) checkBranch() error {
	branch := p.spec.GetBranch()
	if name := branch.GetSubfolder(); name != "" && (!filepath.IsLocal(name) || strings.ContainsRune(name, 0)) {
		return invalid("the subfolder %.200q must be a relative path in the repository", name)
	}
	if p.spec.GetUpload() != "" {
		return nil
	}
	for i, name := range branch.GetObjectFolders() {
		if !p.policy.allows(name) {
			return status.Errorf(codes.PermissionDenied, "this sandboxd may not mount %q: upload the workspace, or give sandboxd a --root above it", name)
		}
		folder := locate(name, ".")
		// The list can come from a file in the repository, which must not be able to name just any folder.
		if filepath.Base(folder) != "objects" || !isFolder(filepath.Join(folder, "pack")) {
			if i == 0 {
				return invalid("the repository's objects are not in %q, where the task's clone borrows them: move the repository back", name)
			}
			continue
		}
		target := fmt.Sprint("/borrowed/", i)
		p.extra = append(p.extra, bind(folder, target, true))
		// It names folders by their paths on the host. The clone has its own list of them.
		if info, err := os.Lstat(filepath.Join(folder, "info", "alternates")); err == nil && info.Mode().IsRegular() {
			p.extra = append(p.extra, bind("/dev/null", target+"/info/alternates", true))
		}
	}
	return nil
}

// addClone puts a private clone in the workspace's place. Nothing in it is guarded: no git on the host runs there.
func (p *Plan) addClone(l *Layout) error {
	files, err := clones.Files(p.policy.dataFolder(), p.spec.GetBranch().GetClone())
	if err != nil {
		return err
	}
	root, err := os.OpenRoot(files)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := fileowner.Match(root, ".", p.Folder); err != nil {
		return err
	}
	for _, m := range p.extra {
		// The engine would make the mount point, and the folders above it, for root alone.
		if name, inClone := strings.CutPrefix(m.Target, Workspace+"/"); inClone {
			if err := makePlaceholder(files, filepath.Join(files, name), isFolder(m.Source), p.Folder); err != nil {
				return invalid("cannot mount on %q: %q", m.Target, err.Error())
			}
		}
	}
	l.Mounts = append([]mount.Mount{bind(files, Workspace, p.spec.GetReadOnly())}, p.extra...)
	if l.Folder = path.Join(Workspace, p.spec.GetBranch().GetSubfolder()); l.Folder != Workspace {
		// A checkout can remove the folder, so no shell may keep it as its own.
		l.Prelude = fmt.Sprintf("cd %s 2>/dev/null || { mkdir -p %[1]s && cd %[1]s; }; ", shellquote.Quote(l.Folder))
	}
	return nil
}
