package gitfiles

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-git/go-git/v5/plumbing/filemode"
)

// Kind says what git on the host takes from a path.
type Kind string

// The kinds of path.
const (
	GitDir Kind = "a repository's .git"
	Hooks  Kind = "a folder of git hooks"
	Script Kind = "a program that git runs"
	Config Kind = "a git config file"
	// Submodule is the folder of one that is not checked out. `git status` would run git in a repository that appears there.
	Submodule Kind = "a submodule's folder"
)

// Path is a place from which git on the host takes programs or settings. It need not exist.
type Path struct {
	// Name is absolute, and without symbolic links.
	Name string
	Kind Kind
}

// Trees lists the folders in root that have a .git, or are a bare repository. It follows no link.
func Trees(root string) []string {
	folder, err := os.Open(root)
	if err != nil {
		return nil
	}
	entries, _ := folder.ReadDir(0)
	_ = folder.Close()
	has := func(name string) bool {
		return slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return entry.Name() == name })
	}
	if has("HEAD") && has("objects") && has("refs") {
		return []string{root}
	}
	var trees []string
	for _, entry := range entries {
		if entry.Name() == ".git" {
			trees = append(trees, root)
		} else if entry.IsDir() {
			trees = append(trees, Trees(filepath.Join(root, entry.Name()))...)
		}
	}
	return trees
}

// Sensitive lists, sorted by name, the paths below root that git on the host would act on: for these
// trees, for their submodules, and for the repository that root lies in. The settings
// of this process's user and of the system count too. Root is without symbolic links.
func Sensitive(root string, trees []string) []Path {
	f := finder{root: root, found: map[string]Kind{}, visited: map[string]bool{}}
	if outer, found := Enclosing(filepath.Dir(root)); found {
		f.settings(outer)
		f.submodules(outer)
	}
	for _, tree := range trees {
		f.repository(tree)
	}
	paths := make([]Path, 0, len(f.found))
	for name, kind := range f.found {
		paths = append(paths, Path{name, kind})
	}
	slices.SortFunc(paths, func(a, b Path) int { return cmp.Compare(a.Name, b.Name) })
	return paths
}

type finder struct {
	root    string
	found   map[string]Kind
	visited map[string]bool
}

func (f finder) add(name string, kind Kind) {
	if relative, err := filepath.Rel(f.root, name); err == nil && relative != "." && filepath.IsLocal(relative) {
		f.found[name] = cmp.Or(f.found[name], kind)
	}
}

func (f finder) repository(tree string) {
	if f.visited[tree] {
		return
	}
	f.visited[tree] = true
	r, found := Open(tree)
	if !found {
		// A bare repository may be a test's fixture, so the rest of it stays writable.
		f.settings(Repository{Tree: tree, GitDir: tree, CommonDir: tree})
		return
	}
	// What a .git file points at may not exist yet.
	for _, name := range []string{resolve(tree, ".git"), resolve(tree, Pointer(filepath.Join(tree, ".git"))), r.CommonDir} {
		f.add(name, GitDir)
	}
	f.settings(r)
	f.submodules(r)
}

// submodules goes by the index, because git does, and because .gitmodules can be written.
func (f finder) submodules(r Repository) {
	for _, entry := range r.Index() {
		if entry.Mode != filemode.Submodule {
			continue
		}
		folder := resolve(r.Tree, entry.Name)
		if _, checkedOut := Open(folder); checkedOut {
			f.repository(folder)
		} else {
			f.add(folder, Submodule)
		}
	}
}

func (f finder) settings(r Repository) {
	if r.GitDir == "" {
		return
	}
	f.hooks(resolve(r.CommonDir, "hooks"))
	seen := map[string]bool{}
	for _, file := range append(globalConfigs(), filepath.Join(r.CommonDir, "config")) {
		f.config(r.Tree, file, seen)
	}
	// Git reads this one only if another, which is guarded, tells it to.
	if file := existing(r.GitDir, "config.worktree"); file != "" {
		f.config(r.Tree, file, seen)
	}
}

func globalConfigs() []string {
	home, _ := os.UserHomeDir()
	return []string{
		cmp.Or(os.Getenv("GIT_CONFIG_SYSTEM"), "/etc/gitconfig"),
		filepath.Join(cmp.Or(os.Getenv("XDG_CONFIG_HOME"), filepath.Join(home, ".config")), "git", "config"),
		cmp.Or(os.Getenv("GIT_CONFIG_GLOBAL"), filepath.Join(home, ".gitconfig")),
	}
}

// hooks adds a folder of hooks, and the scripts that they link to.
func (f finder) hooks(folder string) {
	f.add(folder, Hooks)
	// Husky's hooks, in .husky/_, run the scripts one folder up.
	if filepath.Base(folder) == "_" {
		f.add(filepath.Dir(folder), Hooks)
	}
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		// Hooks at the top of the workspace have no folder that could be guarded.
		if entry.Type() == fs.ModeSymlink || folder == f.root && slices.Contains(hookNames, entry.Name()) {
			f.add(resolve(folder, entry.Name()), Script)
		}
	}
}

var hookNames = strings.Fields(`applypatch-msg commit-msg post-applypatch post-checkout post-commit post-index-change post-merge
	post-rewrite pre-applypatch pre-auto-gc pre-commit pre-merge-commit pre-push pre-rebase prepare-commit-msg reference-transaction`)

// config follows every include, whatever its condition: that may come to hold.
func (f finder) config(tree, file string, seen map[string]bool) {
	target := Resolve(file)
	if seen[target] {
		return
	}
	seen[target] = true
	f.add(target, Config)
	settings := readConfig(file)
	for _, folder := range settings.Section("core").OptionAll("hooksPath") {
		f.hooks(resolve(tree, expandHome(folder)))
	}
	// Without a slash, it is a boolean or is found on PATH.
	if program := settings.Section("core").Option("fsmonitor"); strings.Contains(program, "/") {
		f.add(existing(tree, expandHome(program)), Script)
	}
	included := settings.Section("include").OptionAll("path")
	for _, condition := range settings.Section("includeIf").Subsections {
		included = append(included, condition.OptionAll("path")...)
	}
	for _, name := range included {
		if name = expandHome(name); !filepath.IsAbs(name) {
			name = filepath.Join(filepath.Dir(file), name)
		}
		f.config(tree, name, seen)
	}
}

func expandHome(name string) string {
	if rest, found := strings.CutPrefix(name, "~/"); found {
		home, _ := os.UserHomeDir()
		return filepath.Join(home, rest)
	}
	return name
}
