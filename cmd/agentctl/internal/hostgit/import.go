package hostgit

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/longhaul/longhaul/internal/gitfiles"
)

// maxBundleBytes bounds what one turn can add to the user's repository.
const maxBundleBytes = 4 << 30

// IsComplete reports whether the repository has a commit with all its files and history.
func (r *Repository) IsComplete(ctx context.Context, hash string) bool {
	if len(r.Known(ctx, hash)) == 0 {
		return false
	}
	_, err := r.git(ctx, "rev-list", "--objects", "--quiet", hash, "--not", "--branches", "--remotes", "--tags")
	return err == nil
}

// Unbundle takes the objects of a bundle that is to hold a commit, and ignores the refs that it names. It refuses
// what `git fsck --strict` would, such as a tree with a .git in it; `git fetch` checks a bundle only from version 2.46.
func (r *Repository) Unbundle(ctx context.Context, bundle io.Reader, hash string) error {
	pack := bufio.NewReader(bundle)
	for {
		line, err := pack.ReadSlice('\n')
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return fmt.Errorf("the bundle has no pack: %w", err)
		}
		if string(line) == "\n" {
			break
		}
	}
	command := r.command(ctx, "index-pack", "--stdin", "--fix-thin", "--strict", fmt.Sprint("--max-input-size=", int64(maxBundleBytes)))
	command.Stdin = pack
	if err := run(command, io.Discard); err != nil {
		return err
	}
	if !r.IsComplete(ctx, hash) {
		return fmt.Errorf("the bundle does not hold all of commit %.64q", hash)
	}
	return nil
}

// SetRef points a ref at a commit.
func (r *Repository) SetRef(ctx context.Context, ref, hash, why string) error {
	_, err := r.git(ctx, "update-ref", "--no-deref", "--create-reflog", "-m", why, ref, hash)
	return err
}

// MoveBranch changes a branch only if it is still at the old commit or, with none, does not exist.
func (r *Repository) MoveBranch(ctx context.Context, name, old, hash, why string) error {
	_, err := r.git(ctx, "update-ref", "--no-deref", "--create-reflog", "-m", why, Heads+name, hash, old)
	return err
}

// DeleteRef removes a ref, if it exists.
func (r *Repository) DeleteRef(ctx context.Context, ref string) error {
	_, err := r.git(ctx, "update-ref", "--no-deref", "-d", ref)
	return err
}

// CheckBranchName refuses a name that git would not give to a branch of this repository.
func (r *Repository) CheckBranchName(ctx context.Context, name string) error {
	// Git expands some names, such as @{-1}.
	if checked, err := r.git(ctx, "check-ref-format", "--branch", name); err != nil || checked != name || name == "@" || !utf8.ValidString(name) {
		return fmt.Errorf("%q cannot be the name of a git branch; choose one such as fix/parser", name)
	}
	refs, err := r.Refs(ctx)
	for ref := range refs {
		if strings.HasPrefix(ref, Heads+name+"/") || strings.HasPrefix(Heads+name, ref+"/") {
			return fmt.Errorf("git cannot have a branch %q beside %q; choose another name", name, strings.TrimPrefix(ref, Heads))
		}
	}
	return err
}

// IsCheckedOut reports whether any worktree is on a branch, or is rebasing or bisecting it.
func (r *Repository) IsCheckedOut(ctx context.Context, name string) (bool, error) {
	worktrees, err := r.git(ctx, "worktree", "list", "--porcelain")
	if err != nil || strings.Contains(worktrees, "\nbranch "+Heads+name+"\n") {
		return true, err
	}
	gitDirs := []string{r.CommonDir}
	linked, _ := os.ReadDir(filepath.Join(r.CommonDir, "worktrees"))
	for _, entry := range linked {
		gitDirs = append(gitDirs, filepath.Join(r.CommonDir, "worktrees", entry.Name()))
	}
	for _, gitDir := range gitDirs {
		for _, file := range []string{"rebase-merge/head-name", "rebase-apply/head-name", "BISECT_START"} {
			if strings.TrimPrefix(gitfiles.Pointer(filepath.Join(gitDir, file)), Heads) == name {
				return true, nil
			}
		}
	}
	return false, nil
}
