package workspace

import (
	"fmt"
	"io/fs"
	"maps"
	"slices"
)

type kind string

const (
	absent     kind = ""
	kindFile   kind = "file"
	kindLink   kind = "link"
	kindFolder kind = "folder"
	// The other kinds were there, but are not held. Nothing at or under them is ever changed.
	kindIgnored    kind = "ignored"
	kindLarge      kind = "large"
	kindSpecial    kind = "special"
	kindUnreadable kind = "unreadable"
)

// reason says why a kind is not held, where the user would not expect that.
func (k kind) reason() string {
	switch k {
	case kindLarge:
		return fmt.Sprintf("larger than %d MiB", MaxFileBytes>>20)
	case kindSpecial:
		return "not a file, link or folder"
	case kindUnreadable:
		return "cannot be read"
	}
	return ""
}

func (k kind) omitted() bool {
	return k != absent && k != kindFolder && !k.hasContent()
}

func (k kind) hasContent() bool {
	return k == kindFile || k == kindLink
}

// entry is what stands at a path. The zero entry is nothing.
type entry struct {
	Kind kind        `json:"kind"`
	Perm fs.FileMode `json:"perm,omitempty"`
	// Hash names the content of a file, or the target of a link.
	Hash string `json:"hash,omitempty"`
	Size int64  `json:"size,omitempty"`
}

// tree is the state of a workspace, with the ignore rules that were in force.
type tree struct {
	Entries map[string]entry `json:"entries"`
	Rules   rules            `json:"rules"`
}

// omits reports whether a path is, or is under, something that the tree does not hold.
func (t tree) omits(name string) bool {
	for parent := range parents(name) {
		if t.Entries[parent].Kind.omitted() {
			return true
		}
	}
	return t.Entries[name].Kind.omitted()
}

func (t tree) skipped() (skipped []Skipped) {
	for _, name := range slices.Sorted(maps.Keys(t.Entries)) {
		if reason := t.Entries[name].Kind.reason(); reason != "" {
			skipped = append(skipped, Skipped{name, reason})
		}
	}
	return skipped
}

type change struct {
	path     string
	from, to entry
}

// compare lists the paths that differ, in order. A folder's own mode does not count.
func compare(from, to tree) (changes []change) {
	names := slices.AppendSeq(slices.Collect(maps.Keys(from.Entries)), maps.Keys(to.Entries))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		c := change{name, from.Entries[name], to.Entries[name]}
		if c.from != c.to && (c.from.Kind != kindFolder || c.to.Kind != kindFolder) {
			changes = append(changes, c)
		}
	}
	return changes
}
