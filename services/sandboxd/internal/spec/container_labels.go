package spec

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"

	"github.com/longhaul/longhaul/internal/gitfiles"
	"github.com/longhaul/longhaul/services/sandboxd/internal/devcontainer"
)

// The labels that `devcontainer up` gives a container. An image can have the last, so that one alone means nothing.
const (
	localFolderLabel = "devcontainer.local_folder"
	configFileLabel  = "devcontainer.config_file"
	metadataLabel    = "devcontainer.metadata"
)

// remoteSettings are what the image, a feature or devcontainer.json says about the commands that tools run.
type remoteSettings struct {
	RemoteUser string
	RemoteEnv  map[string]*string
}

// readRemoteSettings changes the seat in a dev container. It leaves any other alone.
func (p *Plan) readRemoteSettings(found container.InspectResponse, seat *Seat) error {
	labels := found.Config.Labels
	local := labels[localFolderLabel]
	if local == "" {
		return nil
	}
	metadata := strings.TrimSpace(labels[metadataLabel])
	if !strings.HasPrefix(metadata, "[") {
		metadata = "[" + metadata + "]"
	}
	var layers []remoteSettings
	if err := json.Unmarshal([]byte(metadata), &layers); err != nil {
		return fmt.Errorf("its label %s: %w", metadataLabel, err)
	}

	in := devcontainer.Sandbox{LocalFolder: local, LocalName: filepath.Base(local), Env: found.Config.Env}
	folder := in.Expand(p.statedFolder(labels[configFileLabel]))
	if !path.IsAbs(folder) {
		folder = cmp.Or(mountedAt(found.Mounts, local), seat.Folder)
	}
	seat.Folder = path.Clean(folder)
	in.Folder = seat.Folder

	env := map[string]*string{}
	for _, layer := range layers {
		seat.User = cmp.Or(in.Expand(layer.RemoteUser), seat.User)
		maps.Copy(env, layer.RemoteEnv)
	}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		if env[name] != nil {
			seat.Env = append(seat.Env, name+"="+in.Expand(*env[name]))
		}
	}
	return nil
}

// statedFolder is the workspaceFolder of a devcontainer.json, which no label holds. It is empty if that cannot be had.
func (p *Plan) statedFolder(file string) string {
	if !filepath.IsAbs(file) || !p.policy.allows(file) {
		return ""
	}
	parsed, err := readDevcontainer(file)
	if err != nil {
		return ""
	}
	return parsed.WorkspaceFolder()
}

// mountedAt is where a container shows a folder of the host. It is empty if nowhere.
func mountedAt(mounts []container.MountPoint, folder string) string {
	var nearest mount.Mount
	for _, m := range mounts {
		if m.Type == mount.TypeBind && gitfiles.Within(m.Source, folder) && len(m.Source) > len(nearest.Source) {
			nearest = bind(m.Source, m.Destination, !m.RW)
		}
	}
	if nearest.Source == "" {
		return ""
	}
	return inside(nearest, folder)
}
