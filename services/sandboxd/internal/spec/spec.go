// Package spec checks a sandbox's description, and works out its image and mounts from the host's files.
package spec

import (
	"cmp"
	"net"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strings"

	"github.com/docker/docker/api/types/mount"
	"github.com/docker/go-connections/nat"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/gitfiles"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

// Places inside every sandbox.
const (
	Workspace = "/workspace"
	Home      = "/home/longhaul"
)

// Plan is a spec that has passed its checks.
type Plan struct {
	// Folder is the workspace on the host, without symbolic links. With Container, it is empty if the service may not use it.
	Folder  string
	Network string
	Env     []string
	Ports   nat.PortMap
	Hosts   Hosts
	// Container names a running container to work in, in place of a new one.
	Container string
	// Copy, if it is set, is a copy of what the sandbox would have at /workspace, to mount in its place.
	Copy string

	spec   *sandboxv1.Spec
	policy Policy
	extra  []mount.Mount
	// hidden are the host's paths that no mount may show.
	hidden []string
}

// Check refuses a spec that is wrong, or that would loosen the sandbox. The
// engine's address tells which socket must stay out.
func (p Policy) Check(spec *sandboxv1.Spec, engineHost string) (*Plan, error) {
	if spec.GetContainer() != "" {
		return p.checkContainer(spec)
	}
	folder, err := p.Workspace(spec.GetWorkspace(), spec.GetUpload())
	if err != nil {
		return nil, err
	}
	if folder == p.dataFolder() {
		return nil, invalid("the workspace %q is also the data folder, which commands must not change: give --data-dir another", folder)
	}
	plan := &Plan{Folder: folder, Network: cmp.Or(spec.GetNetwork(), p.DefaultNetwork()), Env: spec.GetEnv(), spec: spec, policy: p}
	if err := cmp.Or(p.CheckNetwork(plan.Network), CheckEnv(spec.GetEnv()), plan.checkHosts()); err != nil {
		return nil, err
	}
	if err := plan.checkPorts(); err != nil {
		return nil, err
	}
	sockets := engineSockets(engineHost)
	if err := plan.checkHidden(sockets); err != nil {
		return nil, err
	}
	if err := plan.checkBranch(); err != nil {
		return nil, err
	}
	return plan, plan.checkMounts(sockets)
}

func (p *Plan) checkHidden(sockets []string) error {
	if data := p.policy.dataFolder(); data != "" {
		p.hidden = append(p.hidden, data)
	}
	p.hidden = append(p.hidden, sockets...)
	for _, name := range p.spec.GetHidden() {
		// A client on another system may write its paths differently, and they then name nothing here.
		if !filepath.IsAbs(name) {
			continue
		}
		if name = gitfiles.Resolve(name); name != p.Folder {
			p.hidden = append(p.hidden, name)
		} else if !p.spec.GetReadOnly() && p.spec.GetBranch() == nil {
			return invalid("the workspace %q is also the config folder, which commands must not change: work on a copy, or set Spec.read_only", name)
		}
	}
	return nil
}

// CheckNetwork refuses the host's network, and another container's.
func CheckNetwork(name string) error {
	if name == "host" || !regexp.MustCompile(`^\w[\w.-]*$`).MatchString(name) {
		return RefuseNetwork(name)
	}
	return nil
}

// RefuseNetwork is the error for a network that a sandbox may not join.
func RefuseNetwork(name string) error {
	return invalid("a sandbox cannot use the network %q: choose bridge, none, or one made by `docker network create`", name)
}

// CheckEnv refuses what is not NAME=VALUE. It never repeats a value, which may be a secret.
func CheckEnv(pairs []string) error {
	for _, pair := range pairs {
		if name, _, ok := strings.Cut(pair, "="); !ok || name == "" || strings.ContainsRune(pair, 0) {
			return invalid("the variable %.40q must be written as NAME=VALUE, without NUL", name)
		}
	}
	return nil
}

func (p *Plan) checkPorts() error {
	p.Ports = nat.PortMap{}
	for _, text := range p.spec.GetPublish() {
		if p.Network == "none" {
			return invalid("cannot publish %q with the network none: drop one of the two", text)
		}
		mappings, err := nat.ParsePortSpec(text)
		if err != nil {
			return invalid("cannot publish %q: write [ADDRESS:][HOST_PORT:]PORT (%q)", text, err.Error())
		}
		for _, mapping := range mappings {
			mapping.Binding.HostIP = cmp.Or(mapping.Binding.HostIP, "127.0.0.1")
			if !p.policy.Open && !net.ParseIP(mapping.Binding.HostIP).IsLoopback() {
				return invalid("cannot publish %q: this sandboxd publishes on loopback only, so leave out the address", text)
			}
			p.Ports[mapping.Port] = append(p.Ports[mapping.Port], mapping.Binding)
		}
	}
	return nil
}

func (p *Plan) checkMounts(sockets []string) error {
	taken := map[string]bool{"/": true, Workspace: true, Workspace + "/.git": true, Home: true}
	for _, wanted := range p.spec.GetMounts() {
		source, err := p.source("mount source", wanted.GetSource())
		if err != nil {
			return err
		}
		for _, socket := range sockets {
			if gitfiles.Within(source, socket) {
				return invalid("refusing to mount %q: the engine's socket %q would give commands control of the host", wanted.GetSource(), socket)
			}
		}
		target := path.Clean(wanted.GetTarget())
		if !path.IsAbs(target) || taken[target] || strings.ContainsRune(target, 0) {
			return invalid("the mount target %q must be an absolute path that is not in use yet", wanted.GetTarget())
		}
		taken[target] = true
		p.extra = append(p.extra, bind(source, target, wanted.GetReadOnly()))
	}
	return nil
}

// source resolves a path that the caller named. One in an uploaded workspace means the copy.
func (p *Plan) source(what, name string) (string, error) {
	local := filepath.Clean(name)
	if relative, err := filepath.Rel(p.spec.GetWorkspace(), name); p.spec.GetUpload() != "" && err == nil && filepath.IsLocal(relative) {
		local = filepath.Join(p.Folder, relative)
	}
	if !p.reaches(local) {
		return "", invalid("this sandboxd has no %s %q: it must be in the workspace, or under a --root of sandboxd", what, name)
	}
	resolved, err := resolve(what, local)
	// An earlier command could have put the link there.
	if err == nil && (gitfiles.Within(p.spec.GetWorkspace(), name) || gitfiles.Within(p.Folder, name)) && !gitfiles.Within(p.Folder, resolved) {
		return "", invalid("the %s %q is a link out of the workspace: name %q itself if you mean it", what, name, resolved)
	}
	return resolved, err
}

// reaches reports whether the caller may have what a path leads to.
func (p *Plan) reaches(name string) bool {
	return p.policy.allows(name) || gitfiles.Within(p.Folder, locate(name, "."))
}

// engineSockets lists the sockets on this machine through which containers can be made.
func engineSockets(engineHost string) []string {
	candidates := []string{"/var/run/docker.sock", "/run/containerd/containerd.sock", "/run/podman/podman.sock"}
	if socket, ok := strings.CutPrefix(engineHost, "unix://"); ok {
		candidates = append(candidates, socket)
	}
	if home, err := os.UserHomeDir(); err == nil {
		candidates = append(candidates, home+"/.docker/run/docker.sock", home+"/.docker/desktop/docker.sock", home+"/.colima/default/docker.sock")
	}
	if run := os.Getenv("XDG_RUNTIME_DIR"); run != "" {
		candidates = append(candidates, run+"/docker.sock", run+"/podman/podman.sock")
	}
	var sockets []string
	for _, candidate := range candidates {
		if socket, err := filepath.EvalSymlinks(candidate); err == nil {
			sockets = append(sockets, socket)
		}
	}
	return sockets
}

func resolve(what, name string) (string, error) {
	if !filepath.IsAbs(name) {
		return "", invalid("the %s %q must be an absolute path", what, name)
	}
	resolved, err := filepath.EvalSymlinks(name)
	if os.IsNotExist(err) {
		return "", invalid("the %s %q does not exist", what, name)
	}
	if err != nil {
		return "", invalid("cannot use the %s: %q", what, err.Error())
	}
	return resolved, nil
}

// locate resolves a name from a folder. It is empty if nothing is there.
func locate(folder, name string) string {
	if folder == "" || name == "" {
		return ""
	}
	if !filepath.IsAbs(name) {
		name = filepath.Join(folder, name)
	}
	resolved, _ := filepath.EvalSymlinks(name)
	return resolved
}

func isFolder(name string) bool {
	info, err := os.Stat(name)
	return err == nil && info.IsDir()
}

func invalid(format string, values ...any) error {
	return status.Errorf(codes.InvalidArgument, format, values...)
}
