package engine

import (
	"context"
	_ "embed"
	"fmt"
	"regexp"

	"github.com/docker/docker/api/types/build"
	"google.golang.org/grpc/status"

	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

// Longhaul's own images, which are built and never pulled. An engine keeps the one that it has,
// so a change to a Dockerfile needs a new tag.
const (
	// ProxyImage holds a sandbox to its list of hosts.
	ProxyImage = "longhaul-proxy:1"
	// BunImage and DenoImage have git, which their makers' images lack.
	BunImage  = "longhaul-bun:1"
	DenoImage = "longhaul-deno:1"
)

var (
	//go:embed images/proxy.Dockerfile
	proxyDockerfile string
	//go:embed images/bun.Dockerfile
	bunDockerfile string
	//go:embed images/deno.Dockerfile
	denoDockerfile string
)

type ownImage struct {
	dockerfile string
	// otherwise is what a user can do when it does not build.
	otherwise string
}

var ownImages = map[string]ownImage{
	ProxyImage: {proxyDockerfile, "bring the image from another engine with `docker save` and `docker load`"},
	BunImage:   {bunDockerfile, "choose another image with Spec.image, such as oven/bun, which has no git"},
	DenoImage:  {denoDockerfile, "choose another image with Spec.image, such as denoland/deno, which has no git"},
}

// IsBuilt reports whether an image is one of Longhaul's own, which no registry has.
func IsBuilt(name string) bool {
	_, isOwn := ownImages[name]
	return isOwn
}

// Ensure gets an image into the engine, unless it is there. If it must be built, the steps run on the given network.
func (e *Engine) Ensure(ctx context.Context, name, network string, report Report) error {
	if present, err := e.Has(ctx, name); present || err != nil {
		return err
	}
	own, isOwn := ownImages[name]
	if !isOwn {
		return e.Pull(ctx, name, report)
	}
	report(&sandboxv1.Progress{Activity: "building " + name})
	files := &buildContext{dockerfile: own.dockerfile, name: addedDockerfile}
	if err := e.build(ctx, files, build.ImageBuildOptions{Tags: []string{name}, NetworkMode: network}, report); err != nil {
		return e.Explain("build the image "+name, fmt.Errorf("%w; check the engine's network and try again, or %s", err, own.otherwise))
	}
	return nil
}

// Obstacle says why Ensure could not get a missing image, as far as a registry tells. It is empty if it could.
func (e *Engine) Obstacle(ctx context.Context, name string) string {
	own, isOwn := ownImages[name]
	if !isOwn {
		if err := e.probe(ctx, name); err != nil {
			return status.Convert(e.pullError(name, err)).Message()
		}
		return ""
	}
	for _, from := range regexp.MustCompile(`(?m)^FROM (\S+)`).FindAllStringSubmatch(own.dockerfile, -1) {
		if present, _ := e.Has(ctx, from[1]); present {
			continue
		}
		if err := e.probe(ctx, from[1]); err != nil {
			return fmt.Sprintf("%s is built from %s, which the engine cannot get: %s; check its network, or %s", name, from[1], oneLine(err), own.otherwise)
		}
	}
	return ""
}
