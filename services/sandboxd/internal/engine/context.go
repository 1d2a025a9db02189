package engine

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/moby/go-archive"
	"github.com/moby/patternmatcher/ignorefile"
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
	// These come last, so that no rule of the file brings one back.
	for _, hidden := range recipe.Hidden {
		if name, inside := c.relative(hidden); inside && name != "." {
			c.ignored = append(c.ignored, regexp.MustCompile(`[*?[\]\\!]`).ReplaceAllString(name, `\$0`))
		}
	}
	return c, nil
}

func (c *buildContext) relative(path string) (name string, inside bool) {
	name, err := filepath.Rel(c.folder, path)
	return filepath.ToSlash(name), err == nil && filepath.IsLocal(name)
}

// open gives a tar archive. It has the Dockerfile as that was read, even if it is ignored.
func (c *buildContext) open() (io.ReadCloser, error) {
	files := io.NopCloser(strings.NewReader(""))
	if c.folder != "" {
		var err error
		if files, err = archive.TarWithOptions(c.folder, &archive.TarOptions{ExcludePatterns: c.ignored, ChownOpts: &archive.ChownOpts{}}); err != nil {
			return nil, err
		}
	}
	return archive.ReplaceFileTarWrapper(files, map[string]archive.TarModifierFunc{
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
