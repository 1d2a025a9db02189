package spec

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/mount"

	"github.com/longhaul/longhaul/internal/gitfiles"
	"github.com/longhaul/longhaul/services/sandboxd/internal/fileowner"
)

// Layout is what a container gets besides its image.
type Layout struct {
	Mounts []mount.Mount
	// Guards are the targets of the mounts that lay a part of the workspace over itself, and that a search found.
	Guards []string
	// Links and Scripts are by their paths in the container.
	Links, Scripts map[string]string
	// GitConfig is added to the system's git config.
	GitConfig string
	// Folder is where commands start, and Prelude the shell text that goes before each.
	Folder, Prelude string
}

// Layout looks at the host's files as they are now. It makes the mount points that are missing.
func (p *Plan) Layout() (*Layout, error) {
	l := &Layout{Links: map[string]string{}, Scripts: map[string]string{}, Folder: Workspace, GitConfig: p.gitUser()}
	var err error
	switch {
	case p.spec.GetBranch() != nil:
		err = p.addClone(l)
	case p.spec.GetUpload() != "":
		l.Mounts = append([]mount.Mount{p.workspaceMount()}, p.extra...)
	default:
		l.Mounts = append([]mount.Mount{p.workspaceMount()}, p.extra...)
		trees := gitfiles.Trees(p.Folder)
		p.addGitFolders(l, trees)
		err = p.addGuards(l, trees)
	}
	if err != nil {
		return nil, err
	}
	shown := slices.Clone(l.Mounts)
	for _, name := range p.hidden {
		covers, err := hide(name, shown)
		if err != nil {
			return nil, err
		}
		// A cover beats a guard on the same path, and a guard beats a pin.
		l.Mounts = slices.DeleteFunc(l.Mounts, func(m mount.Mount) bool {
			return slices.ContainsFunc(covers, func(cover mount.Mount) bool { return isCover(cover) && containsPath(cover.Target, m.Target) })
		})
		l.Mounts = append(l.Mounts, covers...)
	}
	if l.tidy(); p.Copy != "" {
		return l, l.useCopy(p.Copy)
	}
	return l, nil
}

// useCopy has every mount of the workspace, or of a part of it, show the copy instead.
func (l *Layout) useCopy(copied string) error {
	original := l.Mounts[0].Source
	for i, m := range l.Mounts {
		if m.Type != mount.TypeBind || !gitfiles.Within(original, m.Source) {
			continue
		}
		relative, _ := filepath.Rel(original, m.Source)
		source := filepath.Join(copied, relative)
		// The engine would follow a link.
		if locate(source, ".") != source {
			return invalid("cannot mount %q for the check: it is a link, or it is new and matches Options.protect", m.Source)
		}
		l.Mounts[i].Source = source
	}
	return nil
}

// tidy keeps the first mount for each target, and drops what refers to a mount that is gone or lies in one.
func (l *Layout) tidy() {
	kept := map[string]mount.Mount{}
	var covers []string
	for _, m := range l.Mounts {
		if isCover(m) {
			covers = append(covers, m.Target)
		}
	}
	l.Mounts = slices.DeleteFunc(l.Mounts, func(m mount.Mount) bool {
		_, taken := kept[m.Target]
		if taken || slices.ContainsFunc(covers, func(cover string) bool { return cover != m.Target && containsPath(cover, m.Target) }) {
			return true
		}
		kept[m.Target] = m
		return false
	})
	workspace := kept[Workspace]
	l.Guards = slices.DeleteFunc(l.Guards, func(target string) bool {
		m, found := kept[target]
		return !found || isCover(m) || inside(workspace, m.Source) != target
	})
	for name := range l.Links {
		// A link in a mount would be made on the host.
		if containsPath(Home, name) || slices.ContainsFunc(l.Mounts, func(m mount.Mount) bool { return containsPath(m.Target, name) }) {
			delete(l.Links, name)
		}
	}
}

func isCover(m mount.Mount) bool { return m.Type == mount.TypeTmpfs || m.Source == "/dev/null" }

// hide covers a file or a folder wherever the mounts would show it. One that a command could make is made first.
func hide(name string, shown []mount.Mount) ([]mount.Mount, error) {
	var covers []mount.Mount
	// The innermost mount decides whether a parent is read-only.
	innermostFirst := slices.SortedStableFunc(slices.Values(shown), func(a, b mount.Mount) int { return len(b.Target) - len(a.Target) })
	for _, m := range innermostFirst {
		if !gitfiles.Within(m.Source, name) {
			continue
		}
		if !m.ReadOnly {
			if err := makePlaceholder(m.Source, name, true, m.Source); err != nil {
				return nil, invalid("cannot hide %q from commands: %q", name, err.Error())
			}
		}
		switch info, err := os.Stat(name); {
		case err != nil:
			continue
		case info.IsDir():
			covers = append(covers, mount.Mount{Type: mount.TypeTmpfs, Target: inside(m, name), ReadOnly: true})
		default:
			covers = append(covers, bind("/dev/null", inside(m, name), true))
		}
		covers = append(covers, pinParents(m, name)...)
	}
	return covers, nil
}

// makePlaceholder makes an empty file or folder below top to mount on, unless something is there.
// It follows no link out of top. What it makes gets the owner of ownedLike.
func makePlaceholder(top, name string, folder bool, ownedLike string) error {
	if _, err := os.Lstat(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := makePlaceholder(top, filepath.Dir(name), true, ownedLike); err != nil {
		return err
	}
	root, err := os.OpenRoot(top)
	if err != nil {
		return err
	}
	defer root.Close()
	relative, _ := filepath.Rel(top, name)
	if folder {
		err = root.Mkdir(relative, 0o755)
	} else if file, openErr := root.OpenFile(relative, os.O_CREATE|os.O_EXCL, 0o644); openErr == nil {
		err = file.Close()
	} else {
		err = openErr
	}
	// Another sandbox may be starting too.
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return fileowner.Match(root, relative, ownedLike)
}

// pinParents makes mount points of the folders between a mount and a path in it.
// Any other folder could be moved away, and another put in its place.
func pinParents(outer mount.Mount, name string) []mount.Mount {
	var pins []mount.Mount
	for parent := filepath.Dir(name); len(parent) > len(outer.Source); parent = filepath.Dir(parent) {
		pins = append(pins, bind(parent, inside(outer, parent), outer.ReadOnly))
	}
	return pins
}

// gitUser is a git config section, or empty.
func (p *Plan) gitUser() string {
	user := p.spec.GetGitUser()
	if user.GetName() == "" || user.GetEmail() == "" {
		return ""
	}
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", " ", "\x00", "").Replace
	return fmt.Sprintf("[user]\n\tname = \"%s\"\n\temail = \"%s\"\n", escape(user.GetName()), escape(user.GetEmail()))
}

func bind(source, target string, readOnly bool) mount.Mount {
	return mount.Mount{Type: mount.TypeBind, Source: source, Target: target, ReadOnly: readOnly}
}

func (p *Plan) workspaceMount() mount.Mount { return bind(p.Folder, Workspace, p.spec.GetReadOnly()) }

// inside gives the container's name for a host path in a mount.
func inside(m mount.Mount, hostPath string) string {
	relative, _ := filepath.Rel(m.Source, hostPath)
	return path.Join(m.Target, filepath.ToSlash(relative))
}

// containsPath is gitfiles.Within, for clean paths in a container.
func containsPath(folder, name string) bool { return strings.HasPrefix(name+"/", folder+"/") }
