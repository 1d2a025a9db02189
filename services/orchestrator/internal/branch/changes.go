package branch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/workspace"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/sandbox"
)

const maxListedChanges, maxRestoredPaths = 1000, 200

// span gives the two sides of a diff. The second is empty for the files, where they may differ from the tip.
func (e *editor) span(lastTurn bool) (from, to string) {
	from, to = e.work.GetBase(), e.work.GetTip()
	if lastTurn {
		from = cmp.Or(lastOf(e.work.GetTurns()).GetStart(), to)
	}
	if !e.work.GetNeedsCheckout() && (e.work.GetRunning() != 0 || e.work.GetUnfinished() != "") {
		to = ""
	}
	return from, to
}

// Diff sends what has changed since the session or its latest turn began.
func (c *Clone) Diff(ctx context.Context, lastTurn bool, send func(*sandboxv1.DiffResponse) error) error {
	return c.withGit(ctx, func(e *editor) error {
		if from, to := e.span(lastTurn); from != to {
			out := workspace.ChunkWriter(func(chunk []byte) error { return send(&sandboxv1.DiffResponse{Diff: chunk}) })
			if err := cmp.Or(e.stream(ctx, strings.NewReader(""), out, "compare", from, to, "--binary", "--submodule=diff"), out.Flush()); err != nil {
				return err
			}
		}
		if unsaved := e.work.GetUnsaved(); unsaved != "" {
			return send(&sandboxv1.DiffResponse{Notices: []string{"not compared: " + unsaved}})
		}
		return nil
	})
}

// Changes names the files that have changed since the session began, from where the model's relative paths start.
func (c *Clone) Changes(ctx context.Context) (*sandboxv1.ListChangesResponse, error) {
	var files []*sandboxv1.FileChange
	err := c.withGit(ctx, func(e *editor) (err error) {
		from, to := e.span(false)
		files, err = e.changes(ctx, from, to)
		return err
	})
	listed := files[:min(len(files), maxListedChanges)]
	for _, file := range listed {
		if relative, err := filepath.Rel(c.spec.GetBranch().GetSubfolder(), string(file.GetPath())); err == nil {
			file.Path = []byte(filepath.ToSlash(relative))
		}
	}
	return &sandboxv1.ListChangesResponse{Files: listed, Total: int32(len(files))}, err
}

// ListFiles names the files that git does not ignore, in the folder of a clone where commands start. Each is ended by a NUL.
func ListFiles(ctx context.Context, box *sandbox.Box, spec *sandboxv1.Spec) ([]byte, error) {
	listing, err := newGit(box, spec, nil).output(ctx, "", "list", spec.GetBranch().GetSubfolder())
	return append([]byte{}, listing...), err
}

func (e *editor) changes(ctx context.Context, from, to string) (files []*sandboxv1.FileChange, err error) {
	if from == to {
		return nil, nil
	}
	listing, err := e.output(ctx, "", "compare", from, to, "--name-status", "--no-renames", "-z")
	kinds := map[string]sandboxv1.ChangeKind{"A": sandboxv1.ChangeKind_CHANGE_KIND_ADDED, "D": sandboxv1.ChangeKind_CHANGE_KIND_DELETED}
	for pair := range slices.Chunk(strings.Split(listing, "\x00"), 2) {
		if len(pair) == 2 {
			files = append(files, &sandboxv1.FileChange{Path: []byte(pair[1]), Kind: cmp.Or(kinds[pair[0]], sandboxv1.ChangeKind_CHANGE_KIND_MODIFIED)})
		}
	}
	return files, err
}

// countChanged counts the files that the parts of a turn have changed. It is nil if git fails.
func (e *editor) countChanged(ctx context.Context, turn int32) *int32 {
	paths := map[string]bool{}
	for _, part := range e.work.GetTurns() {
		if part.GetTurn() != turn {
			continue
		}
		files, err := e.changes(ctx, part.GetStart(), part.GetEnd())
		if err != nil {
			return nil
		}
		for _, file := range files {
			paths[string(file.GetPath())] = true
		}
	}
	return new(int32(len(paths)))
}

// Restore takes back the latest turn that changed the branch or, for a redo, the latest undo.
// The branch goes back if nothing has been committed since, and otherwise gets a commit that reverts.
func (c *Clone) Restore(ctx context.Context, request *sandboxv1.RestoreRequest) (restored *sandboxv1.Restored, err error) {
	if request.GetRecover() != 0 {
		return nil, status.Error(codes.FailedPrecondition, "on a branch, what an undo removed comes back with UndoRequest.redo, or from git's reflog")
	}
	err = c.withGit(ctx, func(e *editor) (err error) {
		if err := e.recover(ctx); err != nil {
			return err
		}
		// A background job may have written since the turn ended.
		if err := e.save(ctx); err != nil {
			return err
		}
		restored, err = e.restore(ctx, request.GetRedo(), request.GetPreview())
		return err
	})
	return restored, err
}

func (e *editor) restore(ctx context.Context, redo, preview bool) (*sandboxv1.Restored, error) {
	work := e.work
	if work.GetUnfinished() != "" {
		return nil, status.Errorf(codes.FailedPrecondition, "the clone has uncommitted work that this would lose (%s): have the model finish or abort that first", work.GetUnfinished())
	}
	// Both lists hold moves of the branch, so a redo is the undo of an undo.
	from, to, verb, nothing := &work.Turns, &work.Undone, "Undo", workspace.NothingToUndo+": no turn has changed the branch"
	if redo {
		from, to, verb, nothing = to, from, "Redo", "there is no undo to take back"
	}
	moves := slices.DeleteFunc(slices.Clone(*from), func(t *sandboxv1.CloneTurn) bool { return t.GetStart() == t.GetEnd() })
	move := lastOf(moves)
	if move == nil {
		return nil, status.Error(codes.FailedPrecondition, nothing)
	}
	if move.GetResolved() || move.GetTookIn() && work.GetTip() != move.GetEnd() {
		return nil, status.Errorf(codes.FailedPrecondition,
			"the turn of message %d merged commits of yours, which this would take back too: revert its own with git, or ask the model to", move.GetTurn())
	}
	target := move.GetStart()
	if work.GetTip() != move.GetEnd() {
		commit, err := e.output(ctx, "", "revert", work.GetTip(), move.GetEnd(), move.GetStart(), fmt.Sprintf("%s the turn of message %d", verb, move.GetTurn()))
		if errors.Is(err, errConflict) {
			return nil, status.Errorf(codes.FailedPrecondition, "later commits changed the same lines as the turn of message %d: revert it by hand, or ask the model to", move.GetTurn())
		}
		target = strings.TrimSpace(commit)
		if err = cmp.Or(err, checkHashes(target)); err != nil {
			return nil, err
		}
	}
	files, err := e.changes(ctx, work.GetTip(), target)
	if err != nil {
		return nil, err
	}
	restored := &sandboxv1.Restored{Turn: move.GetTurn(), Total: int32(len(files))}
	for _, file := range files[:min(len(files), maxRestoredPaths)] {
		restored.Paths = append(restored.Paths, strings.ToValidUTF8(string(file.GetPath()), "\uFFFD"))
		restored.Kinds = append(restored.Kinds, file.GetKind())
	}
	if preview {
		return restored, nil
	}
	*from, *to = moves[:len(moves)-1], append(*to, &sandboxv1.CloneTurn{Turn: move.GetTurn(), Start: work.GetTip(), End: target, TookIn: move.GetTookIn()})
	work.Tip = target
	return restored, e.checkout(ctx)
}
