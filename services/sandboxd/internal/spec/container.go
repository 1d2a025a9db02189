package spec

import (
	"cmp"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

// checkContainer is Check for a spec that names a running container.
func (p Policy) checkContainer(spec *sandboxv1.Spec) (*Plan, error) {
	plan := &Plan{Container: spec.GetContainer(), Network: "none", Env: spec.GetEnv(), spec: spec, policy: p}
	if !regexp.MustCompile(`^/?\w[\w.-]{0,254}$`).MatchString(plan.Container) {
		return nil, invalid("%.100q is not a container's name or ID: `docker ps` lists them", plan.Container)
	}
	if !p.Open && len(p.Containers) == 0 {
		return nil, plan.NoContainer()
	}
	for _, field := range []struct {
		name   string
		isSet  bool
		reason string
	}{
		{"Spec.branch", spec.GetBranch() != nil, "no clone can be mounted in a running container"},
		{"Spec.upload", spec.GetUpload() != "", "no upload can be mounted in a running container"},
		{"Spec.read_only", spec.GetReadOnly(), "a running container's files cannot be made read-only"},
		{"Spec.mounts", len(spec.GetMounts()) > 0, "a running container keeps its mounts"},
		{"Spec.publish", len(spec.GetPublish()) > 0, "a running container keeps its ports"},
		{"Spec.network", spec.GetNetwork() != "", "a running container keeps its networks"},
		{"Spec.allow_hosts", len(spec.GetAllowHosts()) > 0, "a running container keeps its networks"},
		{"Spec.add_hosts", len(spec.GetAddHosts()) > 0, "a running container keeps its /etc/hosts"},
		{"Spec.dockerfile", spec.GetDockerfile() != "", "a running container keeps its image"},
		{"Spec.devcontainer", spec.GetDevcontainer(), "a running container is set up already"},
	} {
		if field.isSet {
			return nil, invalid("%s cannot go with Spec.container, as %s: drop one of the two", field.name, field.reason)
		}
	}
	// Nothing is mounted, so a workspace that the service lacks or may not use is no fault.
	if folder, err := p.Workspace(spec.GetWorkspace(), ""); err == nil && folder != p.dataFolder() {
		plan.Folder = folder
	}
	return plan, CheckEnv(spec.GetEnv())
}

// AllowsContainer judges a container by its name.
func (p *Plan) AllowsContainer(name string) bool {
	return p.policy.Open || slices.ContainsFunc(p.policy.Containers, func(pattern string) bool {
		matches, _ := path.Match(pattern, strings.TrimPrefix(name, "/"))
		return matches
	})
}

// NoContainer is the error both for a container that is missing and for one that is forbidden.
// It depends on the name that was asked for alone, so that callers learn nothing about the engine.
func (p *Plan) NoContainer() error {
	if p.AllowsContainer(p.Container) {
		return status.Errorf(codes.FailedPrecondition, "there is no container %q: start it, or see `docker ps` for its name", p.Container)
	}
	return invalid("this sandboxd does not allow the container %q: its operator can start it with `sandboxd --container PATTERN`", p.Container)
}

// Seat is how commands run in a container that somebody else made.
type Seat struct {
	User, Folder string
	// Env goes on top of the container's own variables.
	Env             []string
	SharesWorkspace bool
}

// Seat gives what `docker exec` would, or `devcontainer exec` in a container of that command's making.
func (p *Plan) Seat(found container.InspectResponse) (Seat, error) {
	seat := Seat{User: found.Config.User, Folder: path.Clean(cmp.Or(found.Config.WorkingDir, "/"))}
	if err := p.readRemoteSettings(found, &seat); err != nil {
		return Seat{}, status.Errorf(codes.FailedPrecondition, "cannot use the dev container %q: %.300q; mend devcontainer.json, and make the container again", p.Container, err.Error())
	}
	seat.SharesWorkspace = p.Folder != "" && hostFolder(found.Mounts, seat.Folder) == p.Folder
	return seat, nil
}

// hostFolder is the folder of this machine that a container shows at a path. It is empty if there is none.
func hostFolder(mounts []container.MountPoint, folder string) string {
	var innermost container.MountPoint
	for _, m := range mounts {
		if m.Destination = path.Clean(m.Destination); containsPath(m.Destination, folder) && len(m.Destination) > len(innermost.Destination) {
			innermost = m
		}
	}
	source := locate(innermost.Source, ".")
	if innermost.Type != mount.TypeBind || source == "" {
		return ""
	}
	// Links below the source are left alone: in the container they may lead elsewhere.
	return filepath.Join(source, strings.TrimPrefix(folder, innermost.Destination))
}
