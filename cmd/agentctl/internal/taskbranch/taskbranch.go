// Package taskbranch is the client's side of a session that works on its own branch. It tells
// the orchestrator what the private clone starts from, and brings the clone's commits back.
package taskbranch

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/hostgit"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// ErrNoBranch means that a session works in its folder, or in an uploaded copy of it.
var ErrNoBranch = errors.New("the session does not work on a branch of its own; start one with --branch NAME")

// errNotServed is ErrNoBranch from an orchestrator that has no BranchService.
var errNotServed = fmt.Errorf("%w", ErrNoBranch)

// Client reaches the sessions of one orchestrator.
type Client struct {
	Orchestrator orchestratorv1.OrchestratorServiceClient
	Branches     orchestratorv1.BranchServiceClient
	// Locate gives the repository on this machine for a stored session's workspace, which is the server's word.
	Locate func(ctx context.Context, workspace string) (*hostgit.Repository, error)
	// Files name the ignored files that a clone is given: each a file, a folder or a glob.
	Files []string
}

// Task is a session on a branch, as it stood when it was last read.
type Task struct {
	ID string
	// Name is the branch's.
	Name       string
	Repository *hostgit.Repository

	client  Client
	session *transcriptv1.Session
	spec    *sandboxv1.Spec
	record  *sandboxv1.Clone
}

// Find reads a session by its ID, or the start of it.
func (c Client) Find(ctx context.Context, id string) (*Task, error) {
	t := &Task{ID: id, client: c}
	err := t.refresh(ctx)
	if err == nil {
		t.Repository, err = c.Locate(ctx, t.spec.GetWorkspace())
	}
	return t, err
}

func (t *Task) refresh(ctx context.Context) error {
	found, err := t.client.Branches.GetBranch(ctx, &orchestratorv1.GetBranchRequest{SessionId: t.ID})
	if status.Code(err) == codes.Unimplemented {
		return errNotServed
	} else if err != nil {
		return err
	}
	if t.spec = found.GetSandbox(); found.GetClone() == nil {
		return ErrNoBranch
	}
	t.ID, t.Name, t.session, t.record = found.GetSession().GetId(), t.spec.GetBranch().GetName(), found.GetSession(), found.GetClone()
	return nil
}

// CheckUndo refuses an undo that would not do what it says.
func (c Client) CheckUndo(ctx context.Context, request *orchestratorv1.UndoRequest) error {
	t, err := c.Find(ctx, request.GetSessionId())
	// These fields came with BranchService. An older orchestrator would pass over them, and undo a turn.
	if errors.Is(err, errNotServed) && (request.GetPreview() || request.GetRecover() != 0) {
		return status.Error(codes.Unimplemented, "the orchestrator is too old to preview or recover an undo; upgrade it")
	}
	if err != nil {
		return nil // There is no branch here to have moved.
	}
	// The clone would go back alone, and the next merge of the user's commits would bring the turn in again.
	if current := t.Repository.Commit(ctx, hostgit.Heads+t.Name); current != "" && current != t.record.GetAgreed() && !t.Repository.Contains(ctx, t.Tip(), current) {
		return status.Errorf(codes.FailedPrecondition,
			"%s has commits of yours that the task has not seen; revert with git, or give the task a prompt, which takes them in, and undo then", t.Name)
	}
	return nil
}

// Tip is the latest commit of the clone's branch.
func (t *Task) Tip() string { return t.record.GetWork().GetTip() }

// LeftBehind names what the clone holds that no fetch brings back.
func (t *Task) LeftBehind() (notices []string) {
	work := t.record.GetWork()
	if work.GetRunning() > 0 {
		notices = append(notices, "a turn is running, and its work comes back when it ends")
	} else if work.GetRunning() < 0 {
		notices = append(notices, "a shell is open in the clone, and its edits come back when it ends")
	}
	if work.GetUnfinished() != "" {
		notices = append(notices, "the clone's files are not committed, because "+work.GetUnfinished())
	}
	if work.GetUnsaved() != "" {
		notices = append(notices, "only the branch comes back, and the clone also holds "+work.GetUnsaved())
	}
	return notices
}

// module is the user's repository at a commit, with what the clone is known to have of it.
func (t *Task) module(ctx context.Context, hash string) hostgit.Module {
	shared := t.Repository.Known(ctx, t.record.GetWork().GetBase(), t.record.GetAgreed(), t.record.GetDelivered())
	return hostgit.Module{Repository: t.Repository, Path: ".", Hash: hash, Shared: shared}
}

// Fetch brings back the commits of a session, if it works on a branch.
func (c Client) Fetch(ctx context.Context, id string) (notices []string, err error) {
	task, err := c.Find(ctx, id)
	if errors.Is(err, ErrNoBranch) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return task.Fetch(ctx)
}

func invalid(format string, args ...any) error {
	return status.Error(codes.InvalidArgument, fmt.Sprintf(format, args...))
}
