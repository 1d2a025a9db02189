package workspace

import (
	"maps"
	"path"
	"slices"
	"strings"
	"time"
)

// snapshot is a tree, laid out so that a large one is quick to build, search and compare.
type snapshot struct {
	// folders has what is directly in each, in order of name. The top is ".".
	folders map[string][]record
	ignorer ignorer
	// taken is when the stamps began to be read. It is zero if there are none.
	taken time.Time
}

type record struct {
	name string
	entry
}

// seek finds a name, and drops the records before it. The names must be asked for in order.
func seek(records *[]record, name string) entry {
	for len(*records) > 0 && (*records)[0].name < name {
		*records = (*records)[1:]
	}
	if len(*records) > 0 && (*records)[0].name == name {
		return (*records)[0].entry
	}
	return entry{}
}

// join is path.Join, for a folder and a name that are clean.
func join(dir, name string) string {
	if dir == "." {
		return name
	}
	return dir + "/" + name
}

func (t tree) snapshot() snapshot {
	s := snapshot{folders: map[string][]record{}, ignorer: t.ignorer()}
	for name, e := range t.Entries {
		s.folders[path.Dir(name)] = append(s.folders[path.Dir(name)], record{path.Base(name), e})
	}
	for _, records := range s.folders {
		slices.SortFunc(records, func(a, b record) int { return strings.Compare(a.name, b.name) })
	}
	return s
}

func (s snapshot) tree() tree {
	_, all := differing(snapshot{}, s)
	return all
}

// all yields every entry, with its folder, in no order.
func (s snapshot) all(yield func(string, record) bool) {
	for dir, records := range s.folders {
		for _, r := range records {
			if !yield(dir, r) {
				return
			}
		}
	}
}

// differing gives of each snapshot only the paths at which the two differ.
func differing(a, b snapshot) (from, to tree) {
	from = tree{Entries: map[string]entry{}, Rules: a.ignorer.rules, Prefix: a.ignorer.prefix}
	to = tree{Entries: map[string]entry{}, Rules: b.ignorer.rules, Prefix: b.ignorer.prefix}
	half := func(into tree, own, other snapshot) {
		for dir, records := range own.folders {
			if others := other.folders[dir]; !slices.Equal(records, others) {
				for _, r := range records {
					// A snapshot of the first format knows nothing of .git, which would seem new.
					unknown := r.Kind == kindGit && other.taken.IsZero()
					if !unknown && differ(r.entry, seek(&others, r.name)) {
						into.Entries[join(dir, r.name)] = r.entry
					}
				}
			}
		}
	}
	half(from, a, b)
	half(to, b, a)
	return from, to
}

func (s snapshot) sortedFolders() []string { return slices.Sorted(maps.Keys(s.folders)) }
