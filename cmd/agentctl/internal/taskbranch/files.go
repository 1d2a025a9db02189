package taskbranch

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"unicode/utf8"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/flagnames"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/hostgit"
	"github.com/longhaul/longhaul/internal/gitfiles"
	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/workspace"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

// giver reads the files that a clone is given.
type giver struct {
	*hostgit.Repository
	// root keeps a link that is changed meanwhile from leading out of the repository.
	root   *os.Root
	hidden []string
	// folder is the session's, where a model may have made links.
	folder string

	files    []*sandboxv1.GivenFile
	size     int64
	warnings []string
}

// givenFiles reads Client.Files. Relative names start in the subfolder of the spec's branch.
func (c Client) givenFiles(ctx context.Context, r *hostgit.Repository, spec *sandboxv1.Spec) (_ []*sandboxv1.GivenFile, warnings []string, _ error) {
	if len(c.Files) == 0 {
		return nil, nil, nil
	}
	root, err := os.OpenRoot(r.Top)
	if err != nil {
		return nil, nil, err
	}
	defer root.Close()
	g := &giver{Repository: r, root: root, hidden: spec.GetHidden(), folder: filepath.Join(r.Top, spec.GetBranch().GetSubfolder())}
	for _, name := range c.Files {
		full := filepath.Clean(name)
		if name == "" {
			return nil, nil, invalid("--branch-file is empty; name a file, such as .env")
		} else if !filepath.IsAbs(name) {
			full = filepath.Join(g.folder, name)
		}
		if err := g.addAll(ctx, name, full); err != nil {
			return nil, nil, invalid("--branch-file %q: %v", name, err)
		}
	}
	return g.files, g.warnings, nil
}

// addAll takes a file, a folder or a glob, as the user wrote it and as an absolute path.
func (g *giver) addAll(ctx context.Context, name, full string) error {
	// Git sees nothing behind a link, so the folders above are resolved first.
	pattern, err := g.inside(full, filepath.Join(gitfiles.Resolve(filepath.Dir(full)), filepath.Base(full)))
	if err != nil {
		return fmt.Errorf("it is %w", err)
	}
	tracked, err := g.Tracked(ctx, pattern)
	if err != nil {
		return err
	}
	if slices.Contains(tracked, pattern) {
		return errors.New("git tracks it, so the clone has it as it was committed; leave it out, or lay yours over it with --mount")
	}
	found, err := g.Untracked(ctx, pattern)
	if err != nil {
		return err
	}
	if _, missing := g.root.Lstat(pattern); len(found) == 0 && missing == nil && len(tracked) == 0 {
		// Git lists nothing in a submodule, and no pipe or socket.
		g.warnings = append(g.warnings, fmt.Sprintf("--branch-file %q is left out: it is empty, no regular file, or in another repository; --mount can give it", name))
	} else if len(found) == 0 {
		g.warnings = append(g.warnings, fmt.Sprintf("--branch-file %q matches no untracked file, so the clone goes without", name))
	}
	for _, path := range found {
		if err := g.add(path); err != nil {
			return err
		}
	}
	return nil
}

// add takes a path from the top. A link is given as the file that it leads to.
func (g *giver) add(path string) error {
	if slices.ContainsFunc(g.files, func(file *sandboxv1.GivenFile) bool { return file.GetPath() == path }) {
		return nil
	}
	if !utf8.ValidString(path) {
		return fmt.Errorf("the name %q is not UTF-8; rename the file, or use --mount", path)
	}
	target, err := g.inside(filepath.Join(g.Top, path), gitfiles.Resolve(filepath.Join(g.Top, path)))
	if err != nil {
		return fmt.Errorf("%q leads to a place %w", path, err)
	}
	info, err := g.root.Stat(target)
	if errors.Is(err, fs.ErrNotExist) || err == nil && !info.Mode().IsRegular() {
		g.warnings = append(g.warnings, fmt.Sprintf("--branch-file leaves out %q, which is no regular file", path))
		return nil
	} else if err != nil {
		return err
	}
	g.size += info.Size()
	if err := workspace.CheckGiven(len(g.files)+1, g.size); err != nil {
		return errors.New(flagnames.Replace(rpc.Message(err)))
	}
	content, err := g.root.ReadFile(target)
	g.files = append(g.files, &sandboxv1.GivenFile{Path: path, Content: content, Executable: info.Mode()&0o100 != 0})
	return err
}

// inside turns the absolute path that another leads to into one from the top, if a clone may be given what is there.
func (g *giver) inside(from, full string) (string, error) {
	relative, _ := filepath.Rel(g.Top, full)
	switch {
	case !filepath.IsLocal(relative):
		return "", fmt.Errorf("outside the repository, at %q; if the task should have that, use --mount", full)
	case gitfiles.Within(g.folder, from) && !gitfiles.Within(g.folder, full):
		return "", fmt.Errorf("outside the workspace, at %q; if the task should have that, name it by its own path, or use --mount", full)
	case workspace.InGitFolder(filepath.ToSlash(relative)):
		return "", errors.New("in .git, of which the clone has its own; leave it out")
	case slices.ContainsFunc(g.hidden, func(hidden string) bool { return gitfiles.Within(gitfiles.Resolve(hidden), full) }):
		return "", errors.New("among agentctl's own settings and data, which no sandbox sees; leave it out")
	}
	return filepath.ToSlash(relative), nil
}

// withFiles adds the given files to what is sent to a clone that exists. The checkout may be nil.
func (t *Task) withFiles(ctx context.Context, checkout *sandboxv1.Checkout) (_ *sandboxv1.Checkout, warnings []string, _ error) {
	files, warnings, err := t.client.givenFiles(ctx, t.Repository, t.spec)
	if len(files) == 0 {
		return checkout, warnings, err
	}
	if checkout == nil {
		checkout = &sandboxv1.Checkout{}
	}
	checkout.Files = files
	return checkout, warnings, nil
}
