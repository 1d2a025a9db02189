// Package gitfiles reads git's own files from the host. It never runs git, which would act on them.
package gitfiles

import (
	"bufio"
	"bytes"
	"os"
	"path/filepath"
	"strings"

	"github.com/go-git/go-git/v5/plumbing/format/config"
	"github.com/go-git/go-git/v5/plumbing/format/index"
)

// maxFileBytes bounds the pointers and config files that are read.
const maxFileBytes = 1 << 20

// Repository is a working tree and its git folders. The paths are absolute, and without symbolic links.
type Repository struct {
	Tree string
	// GitDir holds HEAD and the index. It is empty if the tree's .git leads nowhere.
	GitDir string
	// CommonDir holds the objects, the config and the hooks. Only in a linked worktree is it not GitDir.
	CommonDir string
}

// Open reports false if the folder has no .git.
func Open(tree string) (Repository, bool) {
	dotGit := filepath.Join(tree, ".git")
	if _, err := os.Lstat(dotGit); err != nil {
		return Repository{}, false
	}
	r := Repository{Tree: tree, GitDir: existing(tree, ".git")}
	if !isFolder(r.GitDir) {
		r.GitDir = existing(tree, Pointer(dotGit))
	}
	if r.CommonDir = r.GitDir; r.GitDir != "" {
		if shared := existing(r.GitDir, Pointer(filepath.Join(r.GitDir, "commondir"))); shared != "" {
			r.CommonDir = shared
		}
	}
	return r, true
}

// Enclosing finds the repository that git would use in a folder.
func Enclosing(folder string) (Repository, bool) {
	for {
		r, found := Open(folder)
		if found || folder == filepath.Dir(folder) {
			return r, found
		}
		folder = filepath.Dir(folder)
	}
}

// Branch is the name of the branch that is checked out, or empty.
func (r Repository) Branch() string {
	name, onBranch := strings.CutPrefix(Pointer(filepath.Join(r.GitDir, "HEAD")), "ref: refs/heads/")
	// With the reftable format, HEAD holds this placeholder.
	if r.GitDir == "" || !onBranch || name == ".invalid" {
		return ""
	}
	return name
}

// Index lists what is tracked, as far as it can be read.
func (r Repository) Index() []*index.Entry {
	name := filepath.Join(r.GitDir, "index")
	if info, err := os.Stat(name); r.GitDir == "" || err != nil || !info.Mode().IsRegular() {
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
	return staged.Entries
}

// Worktree is the repository's core.worktree as it is written. A submodule has one.
func (r Repository) Worktree() string {
	return readConfig(filepath.Join(r.GitDir, "config")).Section("core").Option("worktree")
}

func readConfig(file string) *config.Config {
	settings := config.New()
	// What comes before a fault still counts.
	_ = config.NewDecoder(bytes.NewReader(bytes.TrimPrefix(read(file), []byte("\ufeff")))).Decode(settings)
	return settings
}

// Pointer reads one of git's files that hold a path. It is empty if there is none.
func Pointer(file string) string {
	return strings.TrimRight(strings.TrimPrefix(string(read(file)), "gitdir: "), "\r\n")
}

// read gives nothing for a pipe, a device or something huge, which a command may have put there.
func read(name string) []byte {
	if info, err := os.Stat(name); err != nil || !info.Mode().IsRegular() || info.Size() > maxFileBytes {
		return nil
	}
	data, _ := os.ReadFile(name)
	return data
}

// existing resolves a name from a folder. It is empty if nothing is there.
func existing(folder, name string) string {
	resolved, _ := filepath.EvalSymlinks(resolve(folder, name))
	if name == "" {
		return ""
	}
	return resolved
}

// resolve follows a name from a folder as far as it exists, and keeps the rest.
func resolve(folder, name string) string {
	if name == "" {
		return ""
	}
	if !filepath.IsAbs(name) {
		name = filepath.Join(folder, name)
	}
	return Resolve(name)
}

// Resolve follows the symbolic links in an absolute path whose end need not exist.
func Resolve(name string) string {
	const maxLinks = 40
	var rest string
	for links := 0; ; {
		if resolved, err := filepath.EvalSymlinks(name); err == nil || name == filepath.Dir(name) {
			return filepath.Join(resolved, rest)
		}
		target, err := os.Readlink(name)
		if links++; err != nil || links > maxLinks {
			name, rest = filepath.Dir(name), filepath.Join(filepath.Base(name), rest)
		} else if filepath.IsAbs(target) {
			name = target
		} else {
			name = filepath.Join(Resolve(filepath.Dir(name)), target)
		}
	}
}

// Within reports whether name is the folder, or lies below it. It follows no link.
func Within(folder, name string) bool {
	relative, err := filepath.Rel(folder, name)
	return err == nil && filepath.IsLocal(relative)
}

func isFolder(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.IsDir()
}
