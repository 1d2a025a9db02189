package spec

import (
	"bufio"
	"bytes"
	"io/fs"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/mount"
	"github.com/go-git/go-git/v5/plumbing/filemode"
	"github.com/go-git/go-git/v5/plumbing/format/config"
	"github.com/go-git/go-git/v5/plumbing/format/index"

	"github.com/longhaul/longhaul/internal/gitfiles"
)

// gitMounts makes git work in the sandbox, and keeps commands away from what the host's git would run.
func (p *Plan) gitMounts() ([]mount.Mount, error) {
	dotGit := filepath.Join(p.Folder, ".git")
	info, err := os.Lstat(dotGit)
	if err != nil {
		return nil, nil
	}
	mounts := p.worktreeMount()
	if p.spec.GetGitWrite() || p.spec.GetReadOnly() {
		return mounts, nil
	}
	if info.Mode().Type() == fs.ModeSymlink {
		return nil, invalid("%q is a symbolic link, which cannot be made read-only: pass --git-write or --read-only", dotGit)
	}
	guard := guard{root: p.Folder, guarded: map[string]bool{}}
	guard.repository(p.Folder)
	var sealed []string
	for _, name := range slices.Sorted(maps.Keys(guard.guarded)) {
		if slices.ContainsFunc(sealed, func(folder string) bool { return within(folder, name) }) {
			continue
		}
		sealed = append(sealed, name)
		mounts = append(mounts, bind(name, inside(p.workspaceMount(), name), true))
		mounts = append(mounts, pinParents(p.workspaceMount(), name)...)
	}
	return mounts, nil
}

// worktreeMount brings in the repository of a linked worktree, at the place that its .git file names.
func (p *Plan) worktreeMount() []mount.Mount {
	written := pointer(filepath.Join(p.Folder, ".git"))
	own := locate(p.Folder, written)
	// A command may have written the .git file, so the repository has to point back.
	if own == "" || locate(own, pointer(filepath.Join(own, "gitdir"))) != filepath.Join(p.Folder, ".git") {
		return nil
	}
	common := filepath.Dir(filepath.Dir(own))
	if filepath.Base(filepath.Dir(own)) != "worktrees" || within(p.Folder, own) || filepath.VolumeName(written) != "" || !p.policy.allows(common) {
		return nil
	}
	if !path.IsAbs(written) {
		written = path.Join(Workspace, written)
	}
	return []mount.Mount{bind(common, path.Join(written, "../.."), p.spec.GetReadOnly() || !p.spec.GetGitWrite())}
}

// guard collects the paths in a workspace from which the host's git takes programs or settings.
//
// It follows only what is itself guarded. If it searched the tree, a command in
// another sandbox could offer it a folder, and swap that for a link before it is mounted.
type guard struct {
	root    string
	guarded map[string]bool
}

// add guards a path, and reports whether it is new.
func (g guard) add(name string) bool {
	if name == "" || name == g.root || !within(g.root, name) || g.guarded[name] {
		return false
	}
	g.guarded[name] = true
	return true
}

func (g guard) repository(tree string) {
	own := locate(tree, ".git")
	if !g.add(own) {
		return
	}
	if !isFolder(own) {
		if own = locate(tree, pointer(own)); own == "" {
			return
		}
		g.add(own)
	}
	common := own
	if shared := locate(own, pointer(filepath.Join(own, "commondir"))); shared != "" {
		common = shared
		g.add(common)
	}
	g.hooks(filepath.Join(common, "hooks"))
	g.settings(tree, filepath.Join(common, "config"))
	g.settings(tree, filepath.Join(own, "config.worktree"))
	// `git status` runs git in every submodule, also in one that appears where none was checked out.
	for _, name := range submodules(own) {
		if folder := locate(tree, name); locate(folder, ".git") == "" {
			g.add(folder)
		} else {
			g.repository(folder)
		}
	}
}

// hooks guards a folder of hooks, and the scripts that they link to.
func (g guard) hooks(folder string) {
	if folder = locate(folder, "."); !isFolder(folder) {
		return
	}
	g.add(folder)
	// Husky's hooks, in .husky/_, run the scripts one folder up.
	if filepath.Base(folder) == "_" {
		g.add(filepath.Dir(folder))
	}
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		if entry.Type() == fs.ModeSymlink {
			g.add(locate(folder, entry.Name()))
		}
	}
}

func (g guard) settings(tree, file string) {
	data, err := readSmall(file)
	if err != nil {
		return
	}
	settings := config.New()
	// What comes before a fault still counts.
	_ = config.NewDecoder(bytes.NewReader(bytes.TrimPrefix(data, []byte("\ufeff")))).Decode(settings)
	g.hooks(locate(tree, settings.Section("core").Option("hooksPath")))
	g.add(locate(tree, settings.Section("core").Option("fsmonitor")))
	included := settings.Section("include").OptionAll("path")
	for _, condition := range settings.Section("includeIf").Subsections {
		included = append(included, condition.OptionAll("path")...)
	}
	for _, name := range included {
		if name = locate(filepath.Dir(file), name); g.add(name) {
			g.settings(tree, name)
		}
	}
}

// submodules reads the index, because git does, and because .gitmodules can be written.
func submodules(gitFolder string) []string {
	name := filepath.Join(gitFolder, "index")
	if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	file, err := os.Open(name)
	if err != nil {
		return nil
	}
	defer file.Close()
	var staged index.Index
	// The entries come before the extensions, some of which the decoder refuses.
	_ = index.NewDecoder(bufio.NewReader(file)).Decode(&staged)
	var names []string
	for _, entry := range staged.Entries {
		if entry.Mode == filemode.Submodule {
			names = append(names, entry.Name)
		}
	}
	return names
}

// pointer reads one of git's files that hold a path.
func pointer(file string) string {
	data, _ := readSmall(file)
	return strings.TrimRight(strings.TrimPrefix(string(data), "gitdir: "), "\r\n")
}

// locate resolves a name from a folder. It is empty if nothing is there.
func locate(folder, name string) string {
	if folder == "" || name == "" {
		return ""
	}
	if !filepath.IsAbs(name) {
		name = filepath.Join(folder, name)
	}
	resolved, _ := filepath.EvalSymlinks(name)
	return resolved
}

// GitBranch names the branch that is checked out in the sandbox, if any.
func (p *Plan) GitBranch() string {
	if name := p.spec.GetBranch().GetName(); name != "" {
		return name
	}
	repository, found := gitfiles.Enclosing(p.Folder)
	if !found || p.spec.GetUpload() != "" || !p.policy.allows(repository.GitDir) {
		return ""
	}
	return strings.ToValidUTF8(repository.Branch(), "\uFFFD")
}
