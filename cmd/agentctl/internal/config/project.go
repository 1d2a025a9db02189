package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/longhaul/longhaul/internal/gitfiles"
)

// table is a [project."FOLDER"]: settings for that folder and what lies under it.
type table struct {
	*layer
	name string
	// written is the absolute path that the key spells, and folder is where its links lead.
	written, folder string
}

func tableName(key string) string {
	return fmt.Sprintf("[project.%q]", key)
}

// newTables checks every table, and sorts them by folder.
func newTables(projects map[string]Settings, places map[string]*place) (tables []*table, err error) {
	byFolder := map[string]*table{}
	for _, key := range slices.SortedFunc(maps.Keys(places), func(a, b string) int {
		return cmp.Or(places[a].lines[""]-places[b].lines[""], strings.Compare(a, b))
	}) {
		t, err := newTable(key, projects[key], places[key])
		if err != nil {
			return nil, err
		}
		if t.leadsThrough(t.folder) {
			// It counts nowhere, and must not clash with the table of the folder in which a model made that link.
			continue
		}
		if first := byFolder[t.folder]; first != nil {
			return nil, t.place.at("", fmt.Errorf("%s and %s, on line %d, are both for %s; make them one table", t.name, first.name, first.place.lines[""], t.folder))
		}
		byFolder[t.folder] = t
	}
	return slices.SortedFunc(maps.Values(byFolder), func(a, b *table) int { return strings.Compare(a.folder, b.folder) }), nil
}

func newTable(key string, values Settings, where *place) (t *table, err error) {
	t = &table{name: tableName(key), written: filepath.Clean(expandHome(key))}
	if !filepath.IsAbs(t.written) {
		return nil, where.at("", fmt.Errorf("%s does not name a folder by its whole path; begin it with / or ~/", t.name))
	}
	t.folder = resolve(t.written)
	if t.layer, err = fileLayer(values, where, t.name); err != nil {
		return nil, err
	}
	if t.origins["workspace"] != "" {
		return nil, where.at("workspace", errors.New("a project table cannot set workspace, since the workspace chooses the table; take it out"))
	}
	for _, setting := range t.values.hostPaths() {
		// The model can write in the project, and so could choose what such a path holds or leads to.
		if setting.key != "dockerfile" && !filepath.IsAbs(expandHome(*setting.path)) {
			return nil, where.at(setting.key, fmt.Errorf("%s has the relative path %q, which in a project table only dockerfile may; begin it with / or ~/", setting.key, *setting.path))
		}
	}
	check := &ranges{}
	if t.values.analysis(check); check.first != nil {
		return nil, where.at(check.key, check.first)
	}
	return t, cmp.Or(t.checkEnvironment(), t.values.makeAbsolute(t.folder))
}

// tablesOf picks those that count for a folder. What is not an absolute path has none.
func tablesOf(folder string, tables []*table) (inForce []*table) {
	if len(tables) == 0 || !filepath.IsAbs(folder) {
		return nil
	}
	folder = resolve(filepath.Clean(folder))
	for _, t := range tables {
		if gitfiles.Within(t.folder, folder) && !t.leadsThrough(folder) {
			inForce = append(inForce, t)
		}
	}
	return inForce
}

// leadsThrough reports whether the key has a part inside a workspace. A link there, which the model can make, must not give the workspace this table.
func (t *table) leadsThrough(workspace string) bool {
	for path := t.written; filepath.Dir(path) != path; path = filepath.Dir(path) {
		if gitfiles.Within(workspace, resolve(filepath.Dir(path))) {
			return true
		}
	}
	return false
}

// MissingProjects tells of each table whose folder is not there. That is no mistake in a file that several machines share.
func (s *Settings) MissingProjects() (notes []string) {
	for _, t := range s.loaded.tables {
		if info, err := os.Stat(t.folder); err != nil || !info.IsDir() {
			notes = append(notes, fmt.Sprintf("%s, on line %d, is not used: there is no such folder", t.name, t.place.lines[""]))
		}
	}
	return notes
}
