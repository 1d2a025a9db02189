package pods

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd/internal/box"
	"github.com/longhaul/longhaul/services/sandboxd/internal/engine"
	"github.com/longhaul/longhaul/services/sandboxd/internal/spec"
)

const nameAnImage = "push an image to a registry, and name it with Spec.image"

func isPodNetwork(name string) bool { return name == "none" || name == "bridge" }

func refusal(what, instead string) error {
	return status.Errorf(codes.InvalidArgument, "this sandboxd runs pods, which cannot have %s: %s", what, instead)
}

// refuse names what a spec asks for that pods cannot do. It reads no file, so it comes before any upload.
func refuse(wanted *sandboxv1.Spec) error {
	switch network := wanted.GetNetwork(); {
	case wanted.GetContainer() != "":
		return refusal("Spec.container", "name an image with Spec.image")
	case wanted.GetDockerfile() != "":
		return refusal("Spec.dockerfile", nameAnImage)
	case len(wanted.GetPublish()) > 0:
		return refusal("Spec.publish", "leave it out, and use `kubectl port-forward`")
	case len(wanted.GetAllowHosts()) > 0:
		return refusal("Spec.allow_hosts", "leave it out; the cluster's network policies say what a sandbox reaches")
	case network != "" && !isPodNetwork(network):
		return refusal(fmt.Sprintf("the network %.100q", network), "set Spec.network to none or bridge")
	case engine.IsBuilt(wanted.GetImage()):
		return refusal("the image "+wanted.GetImage()+", which Longhaul builds itself", nameAnImage)
	}
	for _, entry := range wanted.GetAddHosts() {
		if _, address, _ := strings.Cut(entry, ":"); address == "" || address == "host-gateway" {
			return refusal(fmt.Sprintf("%.100q in Spec.add_hosts, which stands for a Docker engine's machine", entry), "write NAME:ADDRESS")
		}
	}
	for _, m := range wanted.GetMounts() {
		if relative, err := filepath.Rel(wanted.GetWorkspace(), m.GetSource()); err != nil || !filepath.IsLocal(relative) {
			return refusal(fmt.Sprintf("%.200q in Spec.mounts, which lies outside the workspace", m.GetSource()), "put it in the workspace, or in the image")
		}
	}
	return cmp.Or(spec.CheckEnv(wanted.GetEnv()), checkNames(wanted.GetEnv()))
}

// checkNames refuses variables that a shell cannot set, since that is how they reach a pod's processes.
func checkNames(env []string) error {
	if i := slices.IndexFunc(env, func(pair string) bool { return !exportable.MatchString(pair) }); i >= 0 {
		name, _, _ := strings.Cut(env[i], "=")
		return refusal(fmt.Sprintf("the variable %.40q", name), "use only letters, digits and _ in its name")
	}
	return nil
}

// Plan implements server.Backend.
func (c *cluster) Plan(_ context.Context, wanted *sandboxv1.Spec) (*spec.Plan, error) {
	if err := refuse(wanted); err != nil {
		return nil, err
	}
	if wanted.GetUpload() == "" {
		return nil, status.Errorf(codes.PermissionDenied, "this sandboxd runs pods, which cannot mount %q: upload the workspace", wanted.GetWorkspace())
	}
	return c.policy.Check(wanted, "")
}

// choose is Plan.Choose for a service that builds nothing.
func (c *cluster) choose(ctx context.Context, wanted *sandboxv1.Spec) (*spec.Plan, *spec.Choice, error) {
	plan, err := c.Plan(ctx, wanted)
	if err != nil {
		return nil, nil, err
	}
	choice, err := plan.Choose()
	switch {
	case err != nil:
		return nil, nil, err
	case choice.Build != nil:
		return nil, nil, refusal("the image that Spec.devcontainer would build", nameAnImage)
	case choice.Image == engine.BunImage && c.DefaultImage != "":
		choice.Image, choice.Reason = c.DefaultImage, "this sandboxd's default"
	case engine.IsBuilt(choice.Image):
		return nil, nil, refusal(fmt.Sprintf("the image %s (%s), which Longhaul builds itself", choice.Image, choice.Reason), nameAnImage)
	}
	return plan, choice, nil
}

// Prepare implements server.Backend. It pulls nothing: that is for the node which gets a pod.
func (c *cluster) Prepare(ctx context.Context, wanted *sandboxv1.Spec, report func(*sandboxv1.Progress)) (*sandboxv1.PrepareResponse, error) {
	plan, choice, err := c.choose(ctx, wanted)
	if err != nil {
		return nil, err
	}
	if err := c.checkClaim(ctx); err != nil {
		return nil, err
	}
	prepared, err := plan.Prepared(choice, choice.Image, func() ([]string, error) {
		report(&sandboxv1.Progress{Activity: "looking at " + choice.Image})
		return c.imageEnv(ctx, choice.Image)
	})
	if err != nil {
		return nil, err
	}
	return prepared, checkNames(prepared.GetEnv())
}

// imageEnv starts a pod without a workspace, since a cluster tells nothing about an image.
func (c *cluster) imageEnv(ctx context.Context, image string) ([]string, error) {
	p := c.newPod("image")
	defer func() { _ = p.Remove() }()
	return p.create(ctx, c.describe(p.name, box.Options{Image: image, Plan: &spec.Plan{Network: "none"}}, &spec.Layout{}))
}
