package hostgit

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/adrg/xdg"
)

// Module is a repository or one of its submodules, at a commit.
type Module struct {
	// Repository is nil for a submodule that is not checked out.
	*Repository
	// Path is relative to the outermost repository, with slashes, and "." for that itself.
	Path string
	Hash string
	// Shared are commits of this module that the other side has too.
	Shared []string
}

// Walk visits a module and then its submodules, parents first. It enters one only if, after the visit, that has its commit.
func (m Module) Walk(ctx context.Context, visit func(Module) error) error {
	if err := visit(m); err != nil || m.Repository == nil || m.Commit(ctx, m.Hash) == "" {
		return err
	}
	// With -d, git lists only folders and submodules.
	listing, err := m.git(ctx, "ls-tree", "-r", "-d", "-z", m.Hash)
	if err != nil {
		return err
	}
	for _, entry := range splitNul(listing) {
		entry, isSubmodule := strings.CutPrefix(entry, "160000 commit ")
		if !isSubmodule {
			continue
		}
		hash, name, _ := strings.Cut(entry, "\t")
		if err := m.submodule(ctx, name, hash).Walk(ctx, visit); err != nil {
			return err
		}
	}
	return nil
}

func (m Module) submodule(ctx context.Context, name, hash string) Module {
	sub := Module{Path: path.Join(m.Path, name), Hash: hash}
	for _, commit := range m.Shared {
		if hash, err := m.git(ctx, "rev-parse", "-q", "--verify", commit+":"+name); err == nil {
			sub.Shared = append(sub.Shared, hash)
		}
	}
	folder := filepath.Join(m.Top, name)
	if r, err := Open(ctx, folder); err == nil && r.Top == folder && filepath.IsLocal(name) && utf8.ValidString(name) {
		sub.Repository = r
	}
	return sub
}

// ObjectFolders lists the repository's own folder of objects, and then those that it borrows from.
func (r *Repository) ObjectFolders(ctx context.Context) ([]string, error) {
	folders := []string{filepath.Join(r.CommonDir, "objects")}
	counts, err := r.git(ctx, "count-objects", "-v")
	for line := range strings.SplitSeq(counts, "\n") {
		if folder, found := strings.CutPrefix(line, "alternate: "); found {
			unquoted, _ := strconv.Unquote(folder)
			folders = append(folders, absolute(r.Top, cmp.Or(unquoted, folder)))
		}
	}
	return folders, err
}

// Shallow lists the commits at which the history is cut off.
func (r *Repository) Shallow() []string {
	commits, _ := os.ReadFile(filepath.Join(r.CommonDir, "shallow"))
	return strings.Fields(string(commits))
}

// Refs gives the hashes of the branches and the tags, by their full names.
func (r *Repository) Refs(ctx context.Context) (map[string]string, error) {
	listing, err := r.git(ctx, "for-each-ref", "--format=%(objectname) %(refname)", "refs/heads", "refs/tags")
	refs := map[string]string{}
	for line := range strings.SplitSeq(listing, "\n") {
		if hash, name, found := strings.Cut(line, " "); found && utf8.ValidString(name) {
			refs[name] = hash
		}
	}
	return refs, err
}

// Excludes joins the ignore rules that no .gitignore holds.
func (r *Repository) Excludes(ctx context.Context) []byte {
	global, _ := r.git(ctx, "config", "--path", "core.excludesFile")
	personal, _ := os.ReadFile(absolute(r.Top, cmp.Or(global, filepath.Join(xdg.ConfigHome, "git", "ignore"))))
	local, _ := os.ReadFile(filepath.Join(r.CommonDir, "info", "exclude"))
	// Git skips a byte order mark only at the start of a file.
	return fmt.Appendf(nil, "%s\n%s\n", personal, strings.TrimPrefix(string(local), "\ufeff"))
}

// Pack writes the module's commit and the other objects, with their history but for that of the shared commits.
func (m Module) Pack(ctx context.Context, others []string, out io.Writer) error {
	wanted := append([]string{m.Hash}, others...)
	for _, commit := range m.Known(ctx, m.Shared...) {
		wanted = append(wanted, "^"+commit)
	}
	command := m.command(ctx, "pack-objects", "-q", "--revs", "--thin", "--delta-base-offset", "--stdout")
	command.Stdin = strings.NewReader(strings.Join(wanted, "\n") + "\n")
	return run(command, out)
}

// HasFolder reports whether a commit has a folder, which is named with slashes.
func (r *Repository) HasFolder(ctx context.Context, commit, folder string) bool {
	kind, _ := r.git(ctx, "cat-file", "-t", commit+":"+folder)
	return kind == "tree"
}

var filterAttribute = regexp.MustCompile(`\sfilter=(\S+)`)

// Limitations names what works in this repository, and will not in a clone of the module.
func (m Module) Limitations(ctx context.Context) (notices []string) {
	attributes, _ := m.git(ctx, "grep", "-h", "--no-color", "-E", "^[^#].*filter=", m.Hash, "--", ":(glob)**/.gitattributes")
	var filters []string
	for _, match := range filterAttribute.FindAllStringSubmatch(attributes, -1) {
		filters = append(filters, match[1])
	}
	slices.Sort(filters)
	for _, filter := range slices.Compact(filters) {
		if filter == "lfs" {
			notices = append(notices, "Git LFS does not work in the clone: its files are pointers there, and one that the model writes is committed whole")
		} else {
			notices = append(notices, fmt.Sprintf("the git filter %q does not run in the clone: its files are read and committed as git stores them", filter))
		}
	}
	if len(m.settings(ctx, `^(extensions\.partialclone|remote\..*\.partialclonefilter)$`)) > 0 {
		notices = append(notices, "the repository is a partial clone, and the task cannot fetch what it lacks: log -p and blame may fail")
	}
	if signs, _ := m.git(ctx, "config", "--bool", "commit.gpgSign"); signs == "true" {
		notices = append(notices, "the task's commits will not be signed, because your key stays out of the sandbox")
	}
	return notices
}
