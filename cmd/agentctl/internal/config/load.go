package config

import (
	"path/filepath"
	"slices"

	"github.com/adrg/xdg"
	"github.com/spf13/pflag"
)

// sources are all that the user has said, of any folder.
type sources struct {
	top, variables, flags *layer
	// tables are in the order of their folders, so each comes after those above it.
	tables []*table
}

// provenance is what settings were made of.
type provenance struct {
	sources
	// folder is the one whose tables count, and inForce are those.
	folder  string
	inForce []*table
	origins map[string]string
	// conflict stops only the commands that need a sandbox.
	conflict error
}

// Load reads the config file at path, the environment, and the flags that AddFlags put in given.
// The project tables that count are those of the named workspace, or else of the current folder.
func Load(path string, given *pflag.FlagSet) (*Settings, error) {
	var from sources
	var err error
	if from.top, from.tables, err = readFile(path); err != nil {
		return nil, err
	}
	if from.variables, err = readVariables(given); err != nil {
		return nil, err
	}
	if from.flags, err = readFlags(given); err != nil {
		return nil, err
	}
	// A current folder that has been deleted has no table, and troubles only the commands that need it.
	folder, _ := filepath.Abs(from.settingsOf("").Workspace)
	return from.settingsOf(folder), nil
}

func (from sources) settingsOf(folder string) *Settings {
	defaults := &layer{values: Settings{DataDir: filepath.Join(xdg.DataHome, folderName)}, origins: map[string]string{"data_dir": "the default"}}
	inForce := tablesOf(folder, from.tables)
	layers := []*layer{from.top}
	for _, table := range inForce {
		layers = append(layers, table.layer)
	}
	layers, conflict := chooseEnvironment(append(layers, from.variables, from.flags))
	merged := newLayer()
	for _, stronger := range layers {
		merged.overlay(stronger)
	}
	if merged.values.DataDir == "" {
		merged.overlay(defaults)
	}
	merged.values.loaded = provenance{sources: from, folder: folder, inForce: inForce, origins: merged.origins, conflict: conflict}
	return &merged.values
}

// HasProjects reports whether any folder has settings of its own.
func (s *Settings) HasProjects() bool {
	return len(s.loaded.tables) > 0
}

// ProjectFolder is the folder whose tables count.
func (s *Settings) ProjectFolder() string {
	return s.loaded.folder
}

// For gives the settings of a session in a folder. Those by which the session was found stay, as does the form of the output.
func (s *Settings) For(folder string) *Settings {
	if !s.HasProjects() {
		return s
	}
	there := s.loaded.settingsOf(folder)
	there.DataDir, there.Addr, there.StoreAddr, there.JSON = s.DataDir, s.Addr, s.StoreAddr, s.JSON
	return there
}

// OverridingFlags names the sandbox's flags that were given against a variable or the file, which would win again without them.
func (s *Settings) OverridingFlags() (names []string) {
	if s.loaded.flags == nil {
		return nil
	}
	from := s.loaded.sources
	from.flags = newLayer()
	standing := from.settingsOf(s.loaded.folder).loaded.origins
	for _, flag := range s.flags() {
		rivals := []string{flag.key()}
		if flag.name == "container" {
			rivals = slices.Concat(environmentKeys, shapingKeys)
		} else if slices.Contains(environmentKeys, flag.key()) {
			rivals = environmentKeys
		}
		// The values of env may be secrets, and a branch is the session's for good.
		ofSandbox := (flag.group == Image || flag.group == Sandbox) && flag.name != "env" && flag.name != "branch"
		if ofSandbox && s.loaded.flags.origins[flag.key()] != "" && slices.ContainsFunc(rivals, func(key string) bool { return standing[key] != "" }) {
			names = append(names, flag.name)
		}
	}
	return names
}

// Covers reports whether every table that counts for other counts for these settings too.
func (s *Settings) Covers(other *Settings) bool {
	return !slices.ContainsFunc(other.loaded.inForce, func(t *table) bool { return !slices.Contains(s.loaded.inForce, t) })
}

// SameProject reports whether the same tables count for both.
func (s *Settings) SameProject(other *Settings) bool {
	return slices.Equal(s.loaded.inForce, other.loaded.inForce)
}
