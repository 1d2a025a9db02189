package engine

import (
	"archive/tar"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/go-archive"
	"github.com/moby/patternmatcher/ignorefile"
	"github.com/tonistiigi/fsutil"
	"github.com/tonistiigi/fsutil/types"
)

// addedDockerfile is the name in the archive of a Dockerfile that is not among the context's files.
const addedDockerfile = ".longhaul.Dockerfile"

// buildContext is what a build sends to the engine.
type buildContext struct {
	// dockerfile is the text, and name its path in the archive.
	dockerfile, name string
	// folder is empty for a build without files.
	folder  string
	ignored []string
	// hidden are paths within the folder.
	hidden []string
}

func readContext(recipe *Recipe) (*buildContext, error) {
	dockerfile, err := readRegular(filepath.Dir(recipe.Dockerfile), filepath.Base(recipe.Dockerfile))
	if err != nil {
		return nil, err
	}
	rules, err := readRegular(recipe.Context, ".dockerignore")
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	c := &buildContext{dockerfile: dockerfile, name: addedDockerfile, folder: recipe.Context}
	if c.ignored, err = ignorefile.ReadAll(strings.NewReader(rules)); err != nil {
		return nil, err
	}
	if name, inside := c.relative(recipe.Dockerfile); inside {
		c.name = name
	}
	for _, hidden := range recipe.Hidden {
		if name, inside := c.relative(hidden); inside && name != "." {
			c.hidden = append(c.hidden, name)
		}
	}
	return c, nil
}

func (c *buildContext) relative(path string) (name string, inside bool) {
	name, err := filepath.Rel(c.folder, path)
	return filepath.ToSlash(name), err == nil && filepath.IsLocal(name)
}

// files gives the context, narrowed by patterns and to some paths with what their links lead to.
func (c *buildContext) files(include, exclude, paths []string) (fsutil.FS, error) {
	if c.folder == "" {
		return textFolder{}, nil
	}
	return fsutil.NewFilterFS(hostFolder{c.folder, c.hidden}, &fsutil.FilterOpt{
		IncludePatterns: include,
		ExcludePatterns: slices.Concat(exclude, c.ignored),
		FollowPaths:     paths,
		Map: func(_ string, stat *types.Stat) fsutil.MapResult {
			stat.Uid, stat.Gid = 0, 0
			// Other attributes, such as SELinux's labels, are the host's own.
			maps.DeleteFunc(stat.Xattrs, func(name string, _ []byte) bool { return name != "security.capability" })
			return fsutil.MapResultKeep
		},
	})
}

// open gives the classic builder's tar archive. It has the Dockerfile as that was read, even if it is ignored.
func (c *buildContext) open(ctx context.Context) (io.ReadCloser, error) {
	files, err := c.files(nil, nil, nil)
	if err != nil {
		return nil, err
	}
	whole := produce(func(w io.Writer) error { return fsutil.WriteTar(ctx, files, w) })
	return archive.ReplaceFileTarWrapper(whole, map[string]archive.TarModifierFunc{
		c.name: func(string, *tar.Header, io.Reader) (*tar.Header, []byte, error) {
			return &tar.Header{Typeflag: tar.TypeReg, Mode: 0o644}, []byte(c.dockerfile), nil
		},
	}), nil
}

// readRegular reads a file that a command may have replaced with a pipe, or a link out of its folder.
func readRegular(folder, name string) (string, error) {
	root, err := os.OpenRoot(folder)
	if err != nil {
		return "", err
	}
	defer root.Close()
	if info, err := root.Stat(name); err == nil && (!info.Mode().IsRegular() || info.Size() > 16<<20) {
		return "", fmt.Errorf("%s is not a regular file of at most 16 MiB", name)
	}
	data, err := root.ReadFile(name)
	return string(data), err
}
