package undo

import (
	"context"
	"errors"
	"os"
	"slices"

	"github.com/longhaul/longhaul/internal/workspace"
)

// Fork gives a new session another's turns, up to one; 0 takes all. It does nothing if the new one has a history.
func (s Histories) Fork(session, newSession string, through int32) error {
	if own, err := s.load(newSession); err != nil || own.Folder != "" {
		return err
	}
	parent, err := s.load(session)
	if err != nil || parent.Folder == "" {
		return err
	}
	h := history{Location: parent.Location, Turns: parent.Turns, Running: parent.Running}
	if later := slices.IndexFunc(h.Turns, func(t turn) bool { return through > 0 && t.Number > through }); later >= 0 {
		h.Turns, h.Running = h.Turns[:later], nil
	}
	if beat := s.lastBeat(session); h.Running != nil && !beat.IsZero() {
		if err := s.setLastBeat(newSession, beat); err != nil {
			return err
		}
	}
	return s.save(newSession, h)
}

// Forget drops a session's history, and leaves its snapshots for Collect.
func (s Histories) Forget(ctx context.Context, session string) error {
	h, err := s.load(session)
	if err != nil {
		return err
	}
	drop := func() error { return errors.Join(os.RemoveAll(s.runningPath(session)), os.RemoveAll(s.path(session))) }
	// Every store is marked before the history goes.
	for store := range s.needs(h, map[workspace.Store]workspace.Needed{}) {
		inner := drop
		drop = func() error { return store.Release(ctx, inner) }
	}
	return drop()
}

// Collect frees what only forgotten sessions needed. It may overlap other calls.
func (s Histories) Collect(ctx context.Context) error {
	return workspace.Collect(ctx, s.DataDir, func() (map[workspace.Store]workspace.Needed, error) {
		all := map[workspace.Store]workspace.Needed{}
		return all, s.each(func(_ string, h history) { s.needs(h, all) })
	})
}

// needs adds a history's stores and snapshots to those of others.
func (s Histories) needs(h history, all map[workspace.Store]workspace.Needed) map[workspace.Store]workspace.Needed {
	add := func(at Location, start workspace.ID, spans []workspace.Span) {
		needed := all[s.store(at)]
		if start != "" {
			needed.IDs, needed.Latest = append(needed.IDs, start), start
		}
		for _, span := range spans {
			needed.IDs = append(needed.IDs, span.Before, span.After)
		}
		all[s.store(at)] = needed
	}
	if h.Folder != "" {
		add(h.Location, "", nil)
	}
	for _, t := range h.Turns {
		add(h.Location, t.Start, t.Spans)
	}
	if h.Running != nil {
		add(h.Location, h.Running.Start, nil)
	}
	for _, undo := range h.Undos {
		add(undo.Location, "", undo.Spans)
	}
	return all
}
