package undo

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/workspace"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

const maxRestoredPaths = 200

// Restore is WorkspaceService.Restore.
func (s Histories) Restore(ctx context.Context, request *sandboxv1.RestoreRequest) (*sandboxv1.Restored, error) {
	h, err := s.load(request.GetSessionId())
	switch number := int(request.GetRecover()); {
	case err != nil:
		return nil, err
	case len(h.Turns) == 0 && len(h.Undos) == 0:
		return nil, ErrNoSnapshot
	case number < 0 || number > len(h.Undos):
		return nil, status.Errorf(codes.FailedPrecondition, "the session has no undo %d: it has had %d", number, len(h.Undos))
	case number > 0:
		return s.redo(ctx, request, &h, &h.Undos[number-1])
	case !request.GetRedo():
		return s.undo(ctx, request, &h)
	case h.lastRedoable() == nil:
		return nil, status.Error(codes.FailedPrecondition, "there is no undo to take back")
	}
	return s.redo(ctx, request, &h, h.lastRedoable())
}

func (h *history) lastRedoable() *undone {
	for i, undo := range slices.Backward(h.Undos) {
		if undo.Redoable {
			return &h.Undos[i]
		}
	}
	return nil
}

func (s Histories) undo(ctx context.Context, request *sandboxv1.RestoreRequest, h *history) (*sandboxv1.Restored, error) {
	session := request.GetSessionId()
	folder, err := s.Open(h.Location)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	if _, err := s.end(ctx, session, h, folder, true); err != nil {
		return nil, err
	}
	for i, target := range slices.Backward(h.Turns) {
		if target.Undone {
			continue
		}
		revert, err := folder.PlanRevert(ctx, target.Spans, false)
		if err != nil {
			return nil, err
		}
		if !revert.Any() && !target.Incomplete {
			continue
		}
		if !request.GetPreview() {
			if err := s.apply(session, h, i, revert); err != nil {
				return nil, err
			}
		}
		restored := describe(target.Number, revert)
		restored.Notices = append(restored.Notices, s.doubts(session, h.Location, target)...)
		if !request.GetPreview() && len(h.Undos[len(h.Undos)-1].Spans) > 0 {
			restored.UndoNumber = int32(len(h.Undos))
		}
		return restored, nil
	}
	return nil, status.Error(codes.FailedPrecondition, workspace.NothingToUndo+": no turn that is left has changed a file")
}

// apply writes no file before the way back is on record.
func (s Histories) apply(session string, h *history, position int, revert *workspace.Revert) error {
	if last := h.lastRedoable(); last == nil || last != &h.Undos[len(h.Undos)-1] || !last.Unfinished || last.Turn != position {
		h.Undos = append(h.Undos, undone{Location: h.Location, Number: h.Turns[position].Number, Turn: position, Redoable: true, Unfinished: true})
	}
	undo := &h.Undos[len(h.Undos)-1]
	if len(revert.Files()) > 0 {
		span, err := revert.Save()
		if err != nil {
			return err
		}
		undo.Spans = append(undo.Spans, span)
	}
	if err := s.save(session, *h); err != nil {
		return err
	}
	if err := revert.Apply(); err != nil {
		return err
	}
	undo.Unfinished, h.Turns[position].Undone = false, true
	return s.save(session, *h)
}

// redo overwrites only what the undo put there, which a snapshot holds.
func (s Histories) redo(ctx context.Context, request *sandboxv1.RestoreRequest, h *history, undo *undone) (*sandboxv1.Restored, error) {
	folder, err := s.Open(undo.Location)
	if err != nil {
		return nil, err
	}
	defer folder.Close()
	if undo.Location == h.Location {
		// Or the redo would count as the work of a turn that was cut off.
		if _, err := s.end(ctx, request.GetSessionId(), h, folder, true); err != nil {
			return nil, err
		}
	}
	revert, err := folder.PlanRevert(ctx, undo.Spans, true)
	if err != nil {
		return nil, err
	}
	if request.GetPreview() {
		return describe(undo.Number, revert), nil
	}
	if err := revert.Apply(); err != nil {
		return nil, err
	}
	if undo.Redoable = false; undo.Turn != noTurn {
		h.Turns[undo.Turn].Undone = false
	}
	return describe(undo.Number, revert), s.save(request.GetSessionId(), *h)
}

func describe(turn int32, revert *workspace.Revert) *sandboxv1.Restored {
	files := revert.Files()
	restored := &sandboxv1.Restored{Turn: turn, Total: int32(len(files)), Notices: workspace.Notices("left alone", revert.Skipped())}
	for _, file := range files[:min(len(files), maxRestoredPaths)] {
		restored.Paths = append(restored.Paths, strings.ToValidUTF8(file.Path, "\uFFFD"))
		restored.Kinds = append(restored.Kinds, KindOf(file))
	}
	return restored
}

// KindOf is for the API.
func KindOf(file workspace.FileChange) sandboxv1.ChangeKind {
	switch {
	case file.Added:
		return sandboxv1.ChangeKind_CHANGE_KIND_ADDED
	case file.Deleted:
		return sandboxv1.ChangeKind_CHANGE_KIND_DELETED
	}
	return sandboxv1.ChangeKind_CHANGE_KIND_MODIFIED
}

// doubts tell where the record of a turn may have too little, or too much.
func (s Histories) doubts(session string, at Location, target turn) (notices []string) {
	if target.Incomplete {
		notices = append(notices, "a snapshot of this turn is missing, so not all of its changes can be taken back")
	}
	if slices.ContainsFunc(target.Spans, func(span workspace.Span) bool { return span.Late }) {
		notices = append(notices, "the end of this turn is not on record, so later changes may have been taken for its own")
	}
	overlaps := func(began, ended time.Time) bool {
		return slices.ContainsFunc(target.Spans, func(own workspace.Span) bool {
			return !own.Began.IsZero() && !began.IsZero() && began.Before(own.Ended) && own.Began.Before(ended)
		})
	}
	// The undo itself is sound without this.
	_ = s.each(func(other string, h history) {
		if other == session || h.Folder != at.Folder {
			return
		}
		var spans []workspace.Span
		for _, t := range h.Turns {
			spans = append(spans, t.Spans...)
		}
		if alive, known := s.aliveUntil(other, h.Running); known {
			spans = append(spans, workspace.Span{Began: h.Running.Began, Ended: alive})
		}
		// A fork has its parent's spans.
		if slices.ContainsFunc(spans, func(span workspace.Span) bool {
			return overlaps(span.Began, span.Ended) && !slices.ContainsFunc(target.Spans, func(own workspace.Span) bool { return own.Began.Equal(span.Began) })
		}) {
			notices = append(notices, fmt.Sprintf("session %s was at work here during this turn, and what it changed meanwhile counts as the turn's; Spec.branch keeps tasks apart", other))
		}
	})
	return notices
}
