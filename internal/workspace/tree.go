package workspace

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io/fs"
	"net/url"
	"path"
	"slices"
)

type kind string

const (
	absent     kind = ""
	kindFile   kind = "file"
	kindLink   kind = "link"
	kindFolder kind = "folder"
	// The other kinds were there, but are not held. Nothing at or under them is ever changed.
	kindIgnored kind = "ignored"
	// kindHidden is ignored only by a rule that the snapshot it is compared with lacks.
	kindHidden kind = "hidden"
	// kindBulk is new, and past the limits of a snapshot.
	kindBulk       kind = "bulk"
	kindGit        kind = "git"
	kindLarge      kind = "large"
	kindSpecial    kind = "special"
	kindUnreadable kind = "unreadable"
	// kindEscape is a link that no archive carries.
	kindEscape kind = "escape"
)

// reason says why a kind is not held.
func (k kind) reason() string {
	switch k {
	case kindIgnored, kindHidden:
		return "ignored"
	case kindBulk:
		return "not looked at, as over 4 GiB or 500,000 files are new"
	case kindGit:
		return "a git repository"
	case kindLarge:
		return fmt.Sprintf("larger than %d MiB", MaxFileBytes>>20)
	case kindSpecial:
		return "not a file, link or folder"
	case kindUnreadable:
		return "cannot be read"
	case kindEscape:
		return "a link that leaves the workspace or enters .git"
	}
	return ""
}

// unexpected reports whether the user would not expect a kind to be left out.
func (k kind) unexpected() bool {
	return k == kindLarge || k == kindSpecial || k == kindUnreadable || k == kindEscape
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
	Hash  string `json:"hash,omitempty"`
	Size  int64  `json:"size,omitempty"`
	stamp stamp
}

func (e entry) isFolder() bool { return e.Kind == kindFolder || e.stamp.Mode.IsDir() }

// differ goes by the stamps where the content is not held. A folder's own mode does not count.
func differ(a, b entry) bool {
	switch {
	case a.Kind != b.Kind:
		return true
	case a.Kind == kindFolder:
		return false
	case a.Perm != b.Perm || a.Hash != b.Hash:
		return true
	case !a.stamp.known() || !b.stamp.known():
		return false
	}
	return a.stamp.setuid() != b.stamp.setuid() || a.Kind.omitted() && a.stamp != b.stamp
}

// tree is the state of a workspace, with the ignore rules that were in force.
type tree struct {
	Entries map[string]entry `json:"entries"`
	Rules   rules            `json:"rules"`
	// Prefix is as in ignorer.
	Prefix string `json:"prefix,omitempty"`
}

func (t tree) ignorer() ignorer {
	return newIgnorer(t.Rules, t.Prefix)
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

// encode escapes the names, because JSON holds only UTF-8 and a file's name can be any bytes.
func (t tree) encode() ([]byte, error) {
	return json.Marshal(t.renamed(url.QueryEscape))
}

func decodeTree(encoded []byte) (t tree, err error) {
	err = json.Unmarshal(encoded, &t)
	unescape := func(key string) string {
		name, broken := url.QueryUnescape(key)
		err = cmp.Or(err, broken)
		return name
	}
	t = t.renamed(unescape)
	return t, err
}

func (t tree) renamed(convert func(string) string) tree {
	return tree{Entries: rekey(t.Entries, convert), Rules: rekey(t.Rules, convert), Prefix: convert(t.Prefix)}
}

func rekey[V any](values map[string]V, convert func(string) string) map[string]V {
	converted := make(map[string]V, len(values))
	for key, value := range values {
		converted[convert(key)] = value
	}
	return converted
}

type change struct {
	path     string
	from, to entry
}

func (c change) hasContent() bool { return c.from.Kind.hasContent() || c.to.Kind.hasContent() }

// compare lists the paths that differ, in order.
func compare(from, to tree) (changes []change) {
	for name, was := range from.Entries {
		if now := to.Entries[name]; differ(was, now) {
			changes = append(changes, change{name, was, now})
		}
	}
	for name, now := range to.Entries {
		if _, seen := from.Entries[name]; !seen && now.Kind != absent {
			changes = append(changes, change{path: name, to: now})
		}
	}
	slices.SortFunc(changes, func(a, b change) int { return cmp.Compare(a.path, b.path) })
	return changes
}

// split parts what differs between two trees into the changes that both hold, and the
// rest. Of a folder that one does not hold, it leaves out the contents.
func split(from, to tree) (held, unheld []change) {
	for _, c := range compare(from, to) {
		switch dir := path.Dir(c.path); {
		case from.omits(dir) || to.omits(dir):
		case c.from.Kind.omitted() || c.to.Kind.omitted():
			unheld = append(unheld, c)
		default:
			held = append(held, c)
		}
	}
	return held, unheld
}
