package spec

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/tidwall/jsonc"

	"github.com/longhaul/longhaul/internal/gitfiles"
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

	values := map[string]string{"localWorkspaceFolder": local, "localWorkspaceFolderBasename": filepath.Base(local)}
	folder := fillIn(p.statedFolder(labels[configFileLabel]), values)
	if !path.IsAbs(folder) {
		folder = cmp.Or(mountedAt(found.Mounts, local), seat.Folder)
	}
	seat.Folder = path.Clean(folder)
	values["containerWorkspaceFolder"], values["containerWorkspaceFolderBasename"] = seat.Folder, path.Base(seat.Folder)
	for _, pair := range found.Config.Env {
		name, value, _ := strings.Cut(pair, "=")
		values["containerEnv:"+name] = value
	}

	env := map[string]*string{}
	for _, layer := range layers {
		seat.User = cmp.Or(fillIn(layer.RemoteUser, values), seat.User)
		maps.Copy(env, layer.RemoteEnv)
	}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		if env[name] != nil {
			seat.Env = append(seat.Env, name+"="+fillIn(*env[name], values))
		}
	}
	return nil
}

// statedFolder is the workspaceFolder of a devcontainer.json, which no label holds. It is empty if that cannot be had.
func (p *Plan) statedFolder(file string) string {
	if !filepath.IsAbs(file) || !p.policy.allows(file) {
		return ""
	}
	var settings struct{ WorkspaceFolder string }
	if data, err := readSmall(file); err == nil {
		_ = json.Unmarshal(jsonc.ToJSON(bytes.TrimPrefix(data, []byte("\ufeff"))), &settings)
	}
	return settings.WorkspaceFolder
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

var labelVariable = regexp.MustCompile(`\$\{(?:(\w+)|((?:containerEnv|localEnv|env):[^:}]*)(?::([^}]*))?)\}`)

// fillIn replaces ${NAME} and ${containerEnv:NAME:DEFAULT}. The host's variables count as unset, for no workspace may ask for one.
func fillIn(text string, values map[string]string) string {
	return labelVariable.ReplaceAllStringFunc(text, func(variable string) string {
		parts := labelVariable.FindStringSubmatch(variable)
		if value, known := values[parts[1]+parts[2]]; known {
			return value
		} else if parts[1] != "" {
			return variable
		}
		return parts[3]
	})
}
