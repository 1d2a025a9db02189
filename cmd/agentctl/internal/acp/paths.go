package acp

import (
	"path"
	"path/filepath"
	"strings"

	sdk "github.com/coder/acp-go-sdk"

	"github.com/longhaul/longhaul/internal/gitfiles"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

// sandboxWorkspace is where a sandbox has the workspace, or the clone of its repository.
const sandboxWorkspace = "/workspace"

// paths turns the sandbox's paths into the host's.
type paths struct {
	// folder is the workspace as the editor spells it, which may be through a link.
	folder string
	spec   *sandboxv1.Spec
}

// onHost gives the host's counterpart of a path that the model wrote, if there is one.
func (p paths) onHost(name string) (string, bool) {
	if name == "" || strings.HasPrefix(name, "~") {
		return "", false
	}
	if p.spec.GetContainer() != "" {
		// Where the user's own container has the folder is not known here.
		return filepath.Join(p.folder, name), !path.IsAbs(name) && filepath.IsLocal(name)
	}
	start := path.Join(sandboxWorkspace, p.spec.GetBranch().GetSubfolder())
	if !path.IsAbs(name) {
		name = path.Join(start, name)
	}
	// A clone holds the whole repository, of which the folder may be a part.
	top, _ := filepath.Rel(start, sandboxWorkspace)
	var nearest *sandboxv1.Mount
	for _, mount := range append([]*sandboxv1.Mount{{Source: filepath.Join(p.folder, top), Target: sandboxWorkspace}}, p.spec.GetMounts()...) {
		if gitfiles.Within(mount.GetTarget(), name) && len(mount.GetTarget()) > len(nearest.GetTarget()) {
			nearest = mount
		}
	}
	if nearest == nil {
		return "", false
	}
	rest, _ := filepath.Rel(nearest.GetTarget(), name)
	return filepath.Join(nearest.GetSource(), rest), true
}

// locations is where the editor can follow the model: nowhere if that works on a copy, whose changes the host's file lacks.
func (p paths) locations(name string, line *int64) []sdk.ToolCallLocation {
	if host, ok := p.onHost(name); ok && p.spec.GetBranch() == nil && p.spec.GetUpload() == "" {
		return []sdk.ToolCallLocation{{Path: host, Line: line}}
	}
	return nil
}

// inFolder gives a host's path as the sandbox can use it, relative to the workspace, if it lies there.
func inFolder(folder, name string) (string, bool) {
	for _, spelling := range []string{folder, gitfiles.Resolve(folder)} {
		if relative, err := filepath.Rel(spelling, name); err == nil && filepath.IsLocal(relative) {
			return filepath.ToSlash(relative), true
		}
	}
	return "", false
}
