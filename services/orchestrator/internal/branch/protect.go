package branch

import (
	"cmp"
	"context"
	"slices"
	"strings"

	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/sandbox"
)

// usersFolder is where clone.sh puts the user's versions of files, for sandboxd to read.
const usersFolder = ".git/longhaul-accepted"

// maxUnlanded keeps a request within the size of a gRPC message.
const maxUnlanded = 10_000

func (c *Clone) protection() sandbox.Protection {
	return sandbox.Protection{Client: c.host.Workspaces(), SessionID: c.id, Spec: c.spec}
}

// protect replaces the session's patterns, unless there are no new ones. The caller stores the record.
// The response is nil if nothing has changed.
func (e *editor) protect(ctx context.Context, patterns []string) (*sandboxv1.ProtectResponse, error) {
	if len(patterns) == 0 || slices.Equal(patterns, e.work.GetProtect()) {
		return nil, nil
	}
	protection := e.clone.protection()
	protection.Unlanded = e.unlanded(ctx)
	response, err := protection.Begin(ctx, patterns)
	if err == nil {
		e.work.Protect = patterns
	}
	return response, err
}

// unlanded is nil if git cannot tell, which excuses none of an earlier session's changes.
func (e *editor) unlanded(ctx context.Context) *sandboxv1.PathList {
	landed := e.clone.spec.GetBranch().GetLanded()
	if landed == "" || checkHashes(landed) != nil {
		return nil
	}
	files, err := e.changes(ctx, landed, e.work.GetTip())
	if err != nil || len(files) > maxUnlanded {
		return nil
	}
	list := &sandboxv1.PathList{}
	for _, file := range files {
		list.Paths = append(list.Paths, file.GetPath())
	}
	return list
}

// protectTurn also allows what the branch has done so far to files that were not protected then, in this session or an earlier one.
func (e *editor) protectTurn(ctx context.Context, patterns []string) (notices []string, err error) {
	before := e.work.GetProtect()
	response, err := e.protect(ctx, patterns)
	if response != nil {
		e.work.Allowed = append(e.work.GetAllowed(), &sandboxv1.AllowedChange{To: e.work.GetTip(), Except: before, Inherited: response.GetInherited()})
	}
	return response.GetNotices(), err
}

// acceptLanding accepts what the user's branch has changed since the baseline last took from it.
func (e *editor) acceptLanding(ctx context.Context, theirs string) error {
	call := []string{"merge_base", theirs, e.work.GetBase()}
	for _, allowed := range e.work.GetAllowed() {
		call = append(call, allowed.GetTo())
	}
	return e.accept(ctx, theirs, call...)
}

// accept makes the user's changes part of the baseline, from the commit that a call of clone.sh prints to another.
// It takes them from the user's commit and not from a merge, which could hold the model's changes too.
func (e *editor) accept(ctx context.Context, to string, findFrom ...string) error {
	if len(e.work.GetProtect()) == 0 {
		return nil
	}
	from, err := e.output(ctx, "", findFrom...)
	from = strings.TrimSpace(from)
	if err = cmp.Or(err, checkHashes(from)); err != nil || from == to {
		return err
	}
	listing, err := e.output(ctx, "", "extract", from, to, usersFolder)
	if err != nil {
		return err
	}
	if err := e.acceptFiles(ctx, usersFolder, splitNul(listing)); err != nil {
		return err
	}
	if _, err := e.output(ctx, "", "discard", usersFolder); err != nil {
		return err
	}
	e.work.Allowed = append(e.work.GetAllowed(), &sandboxv1.AllowedChange{From: from, To: to})
	return e.store(ctx)
}

// acceptFiles makes files part of the baseline, as they are in a folder of the clone.
func (e *editor) acceptFiles(ctx context.Context, folder string, names []string) error {
	request := &sandboxv1.AcceptChangesRequest{SessionId: e.clone.id, Spec: e.clone.spec, Folder: folder}
	for _, name := range names {
		request.Paths = append(request.Paths, []byte(name))
	}
	_, err := e.clone.host.Workspaces().AcceptChanges(ctx, request)
	return err
}
