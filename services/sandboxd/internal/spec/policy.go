package spec

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/gitfiles"
)

// Policy is what the service's operator allows callers to name.
type Policy struct {
	// Uploads is the folder that holds each uploaded workspace under its ID.
	Uploads string
	// Roots are absolute, and without symbolic links.
	Roots []string
	// Open is for callers who own the machine. It allows any folder, network and container.
	Open bool
	// Networks are allowed besides "none". The first is the default.
	Networks []string
	// Containers are patterns for the names of running containers that may be worked in. Open allows all.
	Containers []string
}

// DefaultNetwork is for a spec that names none, and for builds.
func (p Policy) DefaultNetwork() string {
	switch {
	case len(p.Networks) > 0:
		return p.Networks[0]
	case p.Open:
		return "bridge"
	}
	return "none"
}

// CheckNetwork refuses a network that the operator does not allow.
func (p Policy) CheckNetwork(name string) error {
	if !p.Open && name != "none" && !slices.Contains(p.Networks, name) {
		return invalid("this sandboxd does not allow the network %.100q: choose one of %q, or add it to sandboxd's --network", name, append([]string{"none"}, p.Networks...))
	}
	return CheckNetwork(name)
}

// Workspace finds the folder that a caller means, without symbolic links. Its errors are gRPC statuses.
func (p Policy) Workspace(workspace, upload string) (string, error) {
	if upload != "" {
		return p.uploaded(upload)
	}
	// A client on another system may write its paths differently, so this comes before any other check.
	if !p.allows(workspace) {
		return "", status.Errorf(codes.PermissionDenied, "this sandboxd may not mount %q: upload the workspace, or give sandboxd a --root above it", workspace)
	}
	folder, err := resolve("workspace", workspace)
	if err == nil && !isFolder(folder) {
		return "", invalid("the workspace %q is not a folder", workspace)
	}
	return folder, err
}

func (p Policy) uploaded(id string) (string, error) {
	if !regexp.MustCompile(`^\w[\w-]{0,127}$`).MatchString(id) {
		return "", invalid("%.200q is not an upload's ID", id)
	}
	folder := filepath.Join(locate(p.Uploads, "."), id)
	if info, err := os.Lstat(folder); err != nil || !info.IsDir() || !filepath.IsAbs(folder) {
		return "", status.Errorf(codes.FailedPrecondition, "this sandboxd does not hold the upload %s: start a new session", id)
	}
	return folder, nil
}

// dataFolder is empty if there is none.
func (p Policy) dataFolder() string {
	if p.Uploads == "" {
		return ""
	}
	return locate(filepath.Dir(p.Uploads), ".")
}

// allows judges a path by where its links lead. What does not exist is refused
// like what is forbidden, so that callers learn nothing about the machine.
func (p Policy) allows(name string) bool {
	if p.Open {
		return true
	}
	resolved, err := filepath.EvalSymlinks(name)
	if err != nil {
		return false
	}
	// The data folder holds every caller's files, so it stays out even if it lies under a root.
	if data := p.dataFolder(); data != "" && (gitfiles.Within(data, resolved) || gitfiles.Within(resolved, data)) {
		return false
	}
	return slices.ContainsFunc(p.Roots, func(root string) bool { return gitfiles.Within(root, resolved) })
}
