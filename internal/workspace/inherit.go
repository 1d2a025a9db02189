package workspace

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"
)

// Past is the other protected sessions of a folder, or of a branch. The zero value has none.
type Past struct {
	// Sessions has the latest first.
	Sessions []string
	// Load gives a session's baseline, and byUser as for Attribute.
	Load func(session string) (_ *Baseline, byUser func(changed time.Time) bool, _ error)
	// Accepted reports whether the user has taken over what a session's model did to a path.
	Accepted func(session, path string) bool
	// HowToAccept tells the user, given the session.
	HowToAccept func(session string) string
}

// inheritance is a version that the model of another session has left.
type inheritance struct {
	Session string `json:"session"`
	Version entry  `json:"version"`
	// Kind is that of the version or, for a deletion, of what was deleted.
	Kind kind `json:"kind"`
}

// Inherited lists the paths that an earlier session's model had changed when their protection began.
func (b *Baseline) Inherited() []string { return slices.Sorted(maps.Keys(b.inherited)) }

// inherit carries on the earlier baseline of each newly protected path that still is as a model left it.
// The latest session that protected a path decides, so a version that has gone once is not held against the user later.
func (b *Baseline) inherit(ctx context.Context, w *Workspace, past Past, old *scope) (notices []string, _ error) {
	wanted, decided := NewPatterns(b.Patterns, b.Subfolder), []*scope{old}
	var named []Skipped
	for _, session := range past.Sessions {
		earlier, byUser, err := past.Load(session)
		var changes []change
		if err == nil {
			changes, err = earlier.compare(ctx, w)
		}
		if err != nil {
			return nil, fmt.Errorf("cannot tell what session %s left in the protected files (%w); look them over, and delete that session", session, err)
		}
		var taken []change
		for _, c := range changes {
			i := inheritance{session, c.to.content(), cmp.Or(c.to.Kind, c.from.Kind)}
			if first, ok := earlier.inherited[c.path]; ok && first.Version.sameText(c.to) {
				i.Session = first.Session
			}
			if !wanted.matchEntry(c.path, i.Kind) || slices.ContainsFunc(decided, func(s *scope) bool { return s.covers(c.path, i.Kind) }) ||
				!earlier.wasLeft(c) && byUser(c.time()) || past.Accepted(i.Session, c.path) {
				continue
			}
			content, err := earlier.store.text(c.from)
			if err == nil {
				err = b.set(c.path, c.from, []byte(content))
			}
			if err != nil {
				return nil, fmt.Errorf("cannot take %q from session %s: %w", c.path, session, err)
			}
			b.left[c.path], b.inherited[c.path], taken = append(b.left[c.path], i.Version), i, append(taken, c)
		}
		// The earlier ignore rules say what is worth naming, as the model may have added to them.
		s := earlier.scope()
		for _, c := range taken {
			if s.reports(c) {
				named = append(named, Skipped{b.relative(c.path), past.HowToAccept(b.inherited[c.path].Session)})
			}
		}
		if decided = append(decided, s); earlier.Subfolder == b.Subfolder && slices.Equal(earlier.Patterns, b.Patterns) {
			break
		}
	}
	return Notices("an earlier session's model changed protected files, and that still does not count", sortSkipped(named)), nil
}
