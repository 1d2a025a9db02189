package engine

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/docker/docker/api/types/build"
	"github.com/moby/go-archive"
	"github.com/moby/patternmatcher/ignorefile"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

// Build builds a Dockerfile with its folder as the context, and returns the image's name.
// Its steps run on the given network.
func (e *Engine) Build(ctx context.Context, dockerfile, network string, report Report) (string, error) {
	report(&sandboxv1.Progress{Activity: "building " + dockerfile})
	files, err := buildContext(dockerfile)
	if err != nil {
		return "", status.Errorf(codes.InvalidArgument, "cannot read the folder of %q: %s", dockerfile, oneLine(err))
	}
	defer files.Close()
	name := fmt.Sprintf("longhaul-build:%.8x", sha256.Sum256([]byte(dockerfile)))
	// Without credentials, a private base image fails with the registry's own reason.
	logins, _ := storedLogins("")
	response, err := e.ImageBuild(ctx, files, build.ImageBuildOptions{
		Dockerfile: filepath.Base(dockerfile), Tags: []string{name}, AuthConfigs: logins, Remove: true, ForceRemove: true, NetworkMode: network,
	})
	doing := fmt.Sprintf("build %q", dockerfile)
	if err != nil {
		return "", e.Explain(doing, err)
	}
	defer response.Body.Close()
	colour := regexp.MustCompile("\x1b\\[[0-9;]*m")
	var last string
	err = follow(response.Body, func(m message) {
		for line := range strings.Lines(colour.ReplaceAllString(m.Stream, "")) {
			line = strings.TrimSpace(line)
			if strings.HasPrefix(line, "Step ") {
				report(&sandboxv1.Progress{Activity: line})
			}
			if line != "" && !strings.HasPrefix(line, "--->") && !strings.HasPrefix(line, "Removing intermediate") {
				last = line
			}
		}
	})
	if err != nil {
		return "", e.Explain(doing, fmt.Errorf("%w (after %.300q)", err, last))
	}
	return name, nil
}

func buildContext(dockerfile string) (io.ReadCloser, error) {
	folder := filepath.Dir(dockerfile)
	var ignored []string
	// A command may have put a pipe there, or a link out of the folder.
	rules := filepath.Join(folder, ".dockerignore")
	if info, err := os.Stat(rules); err == nil && !info.Mode().IsRegular() {
		return nil, errors.New(".dockerignore is not a regular file")
	}
	file, err := os.OpenInRoot(folder, ".dockerignore")
	if err == nil {
		defer file.Close()
		ignored, err = ignorefile.ReadAll(file)
		// The engine needs these two, and leaves them out itself if they are ignored.
		ignored = append(ignored, "!.dockerignore", "!"+filepath.Base(dockerfile))
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return archive.TarWithOptions(folder, &archive.TarOptions{ExcludePatterns: ignored, ChownOpts: &archive.ChownOpts{}})
}
