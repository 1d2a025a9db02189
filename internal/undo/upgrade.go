package undo

import (
	"cmp"
	"slices"

	"github.com/longhaul/longhaul/internal/workspace"
)

// firstFormat has the snapshots from before each turn, by name, and nothing from a turn's end.
type firstFormat struct {
	// Past is oldest first. After an undo, its last is the one that was gone back to.
	Past []namedSnapshot `json:"past"`
	// Undone has the latest undo last.
	Undone []struct {
		// Left is the workspace as the undo found it.
		Left namedSnapshot `json:"left"`
		// Passed are the snapshots that it went past.
		Passed []namedSnapshot `json:"passed"`
	} `json:"undone"`
}

type namedSnapshot struct {
	Turn     int32  `json:"turn"`
	Snapshot string `json:"snapshot"`
}

// upgrade fills in a history. Each turn is taken to end where the next begins.
func (old firstFormat) upgrade(h *history, store workspace.Store) (err error) {
	find := func(snapshot namedSnapshot) workspace.ID {
		id, failed := store.Named(snapshot.Snapshot)
		err = cmp.Or(err, failed)
		return id
	}
	add := func(snapshots []namedSnapshot) {
		for _, next := range snapshots {
			start := find(next)
			if last := len(h.Turns) - 1; last >= 0 && !h.Turns[last].Undone {
				h.Turns[last].endAt(start)
			}
			h.Turns = append(h.Turns, turn{Number: next.Turn, Start: start, Incomplete: start == ""})
		}
	}
	if len(old.Past) == 0 {
		return nil
	}
	add(old.Past)
	for _, undo := range slices.Backward(old.Undone) {
		position, left := len(h.Turns)-1, find(undo.Left)
		target := &h.Turns[position]
		target.endAt(left)
		if target.Undone = true; !target.Incomplete {
			spans := []workspace.Span{{Before: left, After: target.Start}}
			h.Undos = slices.Insert(h.Undos, 0, undone{Location: h.Location, Number: target.Number, Turn: position, Spans: spans, Redoable: true})
		}
		add(undo.Passed)
	}
	if last := h.Turns[len(h.Turns)-1]; len(old.Undone) == 0 && last.Start != "" {
		h.Running = &running{Start: last.Start}
	}
	return err
}

func (t *turn) endAt(end workspace.ID) {
	if t.Incomplete = t.Start == "" || end == ""; !t.Incomplete && t.Start != end {
		t.Spans = []workspace.Span{{Before: t.Start, After: end, Late: true}}
	}
}
