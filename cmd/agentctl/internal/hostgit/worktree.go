package hostgit

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/longhaul/longhaul/internal/gitfiles"
)

// Uncommitted lists the files that differ from HEAD or are untracked, sorted. It does not write the index.
func (r *Repository) Uncommitted(ctx context.Context) ([]string, error) {
	listing, err := r.git(ctx, "status", "--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=all")
	var paths []string
	for _, entry := range splitNul(listing) {
		paths = append(paths, entry[len("XY "):])
	}
	slices.Sort(paths)
	return slices.Compact(paths), err
}

// UncommittedNotice is empty if everything is committed.
func (r *Repository) UncommittedNotice(ctx context.Context) []string {
	switch paths, err := r.Uncommitted(ctx); {
	case err != nil:
		return []string{fmt.Sprintf("the task starts from your last commit, without any uncommitted changes (%v)", err)}
	case len(paths) > 0:
		return []string{"the task starts from your last commit, without the uncommitted changes to " + firstFew(paths)}
	}
	return nil
}

// PartedAt is the newest ancestor of a commit that HEAD has. It is empty if there is none.
func (r *Repository) PartedAt(ctx context.Context, hash string) string {
	base, err := r.git(ctx, "merge-base", "HEAD", hash)
	if err != nil {
		return ""
	}
	return base
}

// Changed lists the paths that a commit has changed since another or, if that is empty, since it parted from HEAD.
func (r *Repository) Changed(ctx context.Context, base, hash string, options ...string) (_ []string, err error) {
	if base == "" {
		if base, err = r.git(ctx, "merge-base", "HEAD", hash); err != nil {
			return nil, fmt.Errorf("the task has no history in common with what is checked out (%w)", err)
		}
	}
	listing, err := r.git(ctx, slices.Concat([]string{"diff-tree", "-r", "-z", "--name-only", "--no-renames"}, options, []string{base, hash})...)
	return splitNul(listing), err
}

// CheckLanding refuses a commit whose changes would overwrite uncommitted work, or make git run a filter.
func (r *Repository) CheckLanding(ctx context.Context, hash string) error {
	changed, err := r.Changed(ctx, "", hash)
	if err != nil {
		return err
	}
	uncommitted, err := r.Uncommitted(ctx)
	if err != nil {
		return err
	}
	inTheWay := slices.DeleteFunc(changed, func(name string) bool {
		_, found := slices.BinarySearch(uncommitted, name)
		return !found
	})
	if len(inTheWay) > 0 {
		return fmt.Errorf("landing would overwrite your uncommitted changes to %s; commit or stash them, and land again", firstFew(inTheWay))
	}
	filtered, err := r.filtered(ctx, hash)
	if len(filtered) > 0 {
		return fmt.Errorf("git would run a filter on this machine to write %s; read the changes, and then run 'git merge %.12s' yourself", firstFew(filtered), hash)
	}
	return err
}

// filters lists the names of the filters that the config defines.
func (r *Repository) filters(ctx context.Context) (names []string) {
	for key := range r.settings(ctx, `^filter\..*\.(clean|smudge|process)$`) {
		names = append(names, key[len("filter."):strings.LastIndexByte(key, '.')])
	}
	return names
}

// filtered lists the changed files to which the commit's attributes give a filter that is defined.
func (r *Repository) filtered(ctx context.Context, hash string) (paths []string, err error) {
	filters := r.filters(ctx)
	if len(filters) == 0 {
		return nil, nil
	}
	written, err := r.Changed(ctx, "", hash, "--diff-filter=d")
	if err != nil {
		return nil, err
	}
	scratch, err := os.MkdirTemp("", "agentctl-")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(scratch)
	withIndex := func(input string, args ...string) (string, error) {
		command := r.command(ctx, append([]string{"-c", "core.splitIndex=false"}, args...)...)
		command.Env, command.Stdin = append(command.Env, "GIT_INDEX_FILE="+filepath.Join(scratch, "index")), strings.NewReader(input)
		return output(command)
	}
	if _, err := withIndex("", "read-tree", hash); err != nil {
		return nil, err
	}
	listing, err := withIndex(strings.Join(written, "\x00"), "check-attr", "--cached", "--stdin", "-z", "filter")
	// Each answer is a path, the attribute's name and its value.
	for answer := range slices.Chunk(strings.Split(listing, "\x00"), 3) {
		if len(answer) == 3 && slices.Contains(filters, answer[2]) {
			paths = append(paths, answer[0])
		}
	}
	return paths, err
}

// FastForward moves the checked-out branch and its files to a commit. It overwrites no
// uncommitted or ignored file, and runs no filter. It returns what the user should look at.
func (r *Repository) FastForward(ctx context.Context, hash string) (notices []string, err error) {
	if err := r.CheckLanding(ctx, hash); err != nil {
		return nil, err
	}
	changed, err := r.Changed(ctx, "", hash)
	if err != nil {
		return nil, err
	}
	files, err := r.Changed(ctx, "", hash, "--ignore-submodules=all")
	if err != nil {
		return nil, err
	}
	// Git may filter any file as it writes the index, and by then the filter's script may be the task's.
	var args []string
	for _, name := range r.filters(ctx) {
		for _, setting := range []string{"clean=", "smudge=", "process=", "required=false"} {
			args = append(args, "-c", "filter."+name+"."+setting)
		}
	}
	args = append(args, "merge", "-q", "--ff-only", "--no-squash", "--no-autostash", "--no-overwrite-ignore", "--no-stat", hash)
	// Stopping halfway would leave files of both commits.
	if _, err := r.git(context.WithoutCancel(ctx), args...); err != nil {
		return nil, err
	}
	if len(files) < len(changed) {
		notices = append(notices, "a submodule has changed; 'git submodule update' checks it out")
	}
	if risky := r.actedOnByGit(files); len(risky) > 0 {
		notices = append(notices, "the task has changed hooks or git settings, which your next git command may run; read "+firstFew(risky)+" first")
	}
	return notices, nil
}

func (r *Repository) actedOnByGit(names []string) []string {
	sensitive := gitfiles.Sensitive(r.Top, []string{r.Top})
	return slices.DeleteFunc(names, func(name string) bool {
		return !slices.ContainsFunc(sensitive, func(p gitfiles.Path) bool {
			return gitfiles.Within(p.Name, filepath.Join(r.Top, name))
		})
	})
}
