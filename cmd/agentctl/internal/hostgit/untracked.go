package hostgit

import (
	"context"
	"path"
	"slices"
)

// Untracked lists the files, ignored or not, that a path from the top selects: it names a file or a folder,
// or is a glob for either. Links are not followed, and a nested repository is one entry that ends with a slash.
func (r *Repository) Untracked(ctx context.Context, pattern string) ([]string, error) {
	return r.listFiles(ctx, pattern, "--others")
}

// Tracked is as Untracked, for the files and the submodules in the index.
func (r *Repository) Tracked(ctx context.Context, pattern string) ([]string, error) {
	return r.listFiles(ctx, pattern, "--cached")
}

func (r *Repository) listFiles(ctx context.Context, pattern, which string) ([]string, error) {
	listing, err := r.git(ctx, "ls-files", "-z", which, "--", ":(literal)"+pattern, ":(glob)"+pattern, ":(glob)"+path.Join(pattern, "**"))
	return slices.Compact(splitNul(listing)), err
}
