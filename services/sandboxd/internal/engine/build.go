package engine

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/docker/docker/api/types/build"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

// Recipe is a build from the host's files. Its paths are absolute, and without symbolic links.
type Recipe struct {
	Dockerfile string
	// Context is the folder that COPY reads.
	Context string
	// Hidden are paths that the build must not see.
	Hidden []string
	Target string
	Args   map[string]string
}

// image is the same name each time, so that a build replaces the one before it.
func (r *Recipe) image() string {
	key := r.Dockerfile
	if r.Context != filepath.Dir(r.Dockerfile) || r.Target != "" || len(r.Args) > 0 {
		key = fmt.Sprintf("%q %q %q %q", r.Dockerfile, r.Context, r.Target, r.Args)
	}
	return fmt.Sprintf("longhaul-build:%.8x", sha256.Sum256([]byte(key)))
}

// Build builds a recipe, and returns the image's name. Its steps run on the given network.
func (e *Engine) Build(ctx context.Context, recipe *Recipe, network string, report Report) (string, error) {
	report(&sandboxv1.Progress{Activity: "building " + plain(recipe.Dockerfile)})
	files, err := readContext(recipe)
	if err != nil {
		return "", status.Errorf(codes.InvalidArgument, "cannot read the files for %q: %s", recipe.Dockerfile, plain(err.Error()))
	}
	options := build.ImageBuildOptions{Tags: []string{recipe.image()}, NetworkMode: network, Target: recipe.Target, BuildArgs: map[string]*string{}}
	for name, value := range recipe.Args {
		options.BuildArgs[name] = &value
	}
	if err := e.build(ctx, files, options, report); err != nil {
		return "", e.Explain(fmt.Sprintf("build %q", recipe.Dockerfile), err)
	}
	return recipe.image(), nil
}

// heredoc finds what Docker's classic builder does not refuse, but takes for an empty text.
var heredoc = regexp.MustCompile(`(?im)^[ \t]*(RUN|COPY|ADD)([ \t](.|\\\r?\n)*)?[ \t]<<-?["']?[a-z_]`)

// build uses BuildKit where it can, and else the classic builder.
func (e *Engine) build(ctx context.Context, files *buildContext, options build.ImageBuildOptions, report Report) error {
	session, err := e.openSession(ctx, files)
	if err != nil {
		// Podman has no BuildKit. Its own builder knows the newer syntax, but runs every step on the host's network.
		if options.NetworkMode != "bridge" {
			if info, err := e.Describe(ctx); err != nil || info.IsPodman() {
				return cmp.Or(err, fmt.Errorf("a Podman engine cannot hold a build to this sandboxd's network %s; build the image yourself, and name it with Spec.image", options.NetworkMode))
			}
		}
		return e.buildClassic(ctx, files, options, report)
	}
	defer session.close()
	classicCan := !heredoc.MatchString(files.dockerfile)

	// BuildKit joins no user-defined network, and a Dockerfile's `# syntax=` program need not heed "none".
	if options.NetworkMode != "bridge" {
		err := errors.New("it has a heredoc")
		if classicCan {
			err = e.buildClassic(ctx, files, options, report)
		}
		if err != nil {
			return fmt.Errorf("%w; builds on this sandboxd's network %s do without BuildKit, so build a Dockerfile that needs it yourself, and name the image with Spec.image", err, options.NetworkMode)
		}
		return nil
	}

	steps := newTrace(report)
	err = e.buildWithKit(ctx, files, options, session, steps)
	if err == nil || !steps.blamesBuildKit() {
		return err
	}
	if !classicCan && strings.Contains(err.Error(), "parse error") {
		return fmt.Errorf("%w; before Docker 23, a heredoc needs the first line `# syntax=docker/dockerfile:1`", err)
	}
	// If both fail, BuildKit's reason is the one that `docker build` would give.
	if classicCan && e.buildClassic(ctx, files, options, report) == nil {
		return nil
	}
	return err
}

func (e *Engine) buildWithKit(ctx context.Context, files *buildContext, options build.ImageBuildOptions, s *session, steps *trace) error {
	options.Version, options.SessionID, options.RemoteContext, options.NetworkMode = build.BuilderBuildKit, s.id, "client-session", ""
	options.Dockerfile = path.Base(files.name)
	if err := e.send(ctx, http.NoBody, options, steps.note); err != nil {
		return steps.failed.explain(err)
	}
	return nil
}

func (e *Engine) buildClassic(ctx context.Context, files *buildContext, options build.ImageBuildOptions, report Report) error {
	archive, err := files.open(ctx)
	if err != nil {
		return err
	}
	defer archive.Close()
	// Without credentials, a private base image fails with the registry's own reason.
	options.AuthConfigs, _ = storedLogins("")
	options.Dockerfile, options.Remove, options.ForceRemove = files.name, true, true
	var failing step
	err = e.send(ctx, archive, options, func(m message) {
		switch text := strings.TrimSpace(m.Stream); {
		case strings.HasPrefix(strings.ToLower(text), "step "):
			failing = step{name: plain(text)}
			report(&sandboxv1.Progress{Activity: failing.name})
		case !strings.HasPrefix(text, "--->") && !strings.HasPrefix(text, "Removing intermediate"):
			failing.print(m.Stream)
		}
	})
	if err != nil {
		return failing.explain(err)
	}
	return nil
}

// send runs one build, and passes on the engine's account of it.
func (e *Engine) send(ctx context.Context, archive io.Reader, options build.ImageBuildOptions, each func(message)) error {
	response, err := e.ImageBuild(ctx, archive, options)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	return follow(response.Body, each)
}
