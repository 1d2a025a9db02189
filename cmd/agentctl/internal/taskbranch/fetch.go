package taskbranch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/hostgit"
	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/workspace"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

// Fetch brings the clone's commits into the user's repository, and moves the branch to them where that loses
// nothing. It first has the leftovers of a killed turn committed. It returns what has happened, if anything.
//
// The objects come first, then the ref, and last the clone's record, so a kill at any point is made good by the next call.
func (t *Task) Fetch(ctx context.Context) (notices []string, err error) {
	if !t.session.GetInUse() && t.record.GetWork().GetRunning() != 0 {
		if _, err := t.client.Branches.SaveBranch(ctx, &orchestratorv1.SaveBranchRequest{SessionId: t.ID}); err != nil {
			return nil, err
		}
		if err := t.refresh(ctx); err != nil {
			return nil, err
		}
	}
	tip, current := t.Tip(), t.Repository.Commit(ctx, hostgit.Heads+t.Name)
	// A branch that the user has deleted comes back, unless it has landed.
	if tip == t.record.GetAgreed() && tip == t.record.GetDelivered() && len(t.Repository.Known(ctx, tip)) > 0 &&
		(current != "" || t.Repository.Contains(ctx, "HEAD", tip)) {
		return nil, nil
	}
	if err := t.receive(ctx); err != nil {
		return nil, fmt.Errorf("the commits are still in the task's clone, and 'agentctl pull %s' tries again: %s", t.ID, rpc.Message(err))
	}
	onBranch, notices, err := t.place(ctx, current)
	if err != nil {
		return nil, err
	}
	// What the record calls agreed is about the repository that the task began in.
	origin, err := hostgit.Open(ctx, t.spec.GetWorkspace())
	onBranch = onBranch && err == nil && origin.CommonDir == t.Repository.CommonDir
	if _, err := t.client.Branches.MarkDelivered(ctx, &orchestratorv1.MarkDeliveredRequest{SessionId: t.ID, Tip: tip, OnBranch: onBranch}); err != nil {
		return notices, err
	}
	if t.record.Delivered = &tip; onBranch {
		t.record.Agreed = &tip
	}
	return notices, nil
}

// receive gets the tip's objects, and those of the submodules that the task has committed in.
func (t *Task) receive(ctx context.Context) error {
	root, submodules := t.module(ctx, t.Tip()), t.record.GetWork().GetSubmodules()
	if len(submodules) == 0 {
		return t.receiveModule(ctx, root)
	}
	return root.Walk(ctx, func(m hostgit.Module) error {
		switch {
		case m.Path == ".":
			return t.receiveModule(ctx, m)
		case !slices.Contains(submodules, m.Path) || slices.Contains(m.Shared, m.Hash):
			return nil
		case m.Repository == nil:
			return fmt.Errorf("the task has changed the submodule %q, which is not checked out; run 'git submodule update --init --recursive'", m.Path)
		}
		if err := t.receiveModule(ctx, m); err != nil {
			return err
		}
		// Git's gc keeps no commit for the sake of the parent repository.
		return m.SetRef(ctx, "refs/longhaul/"+m.Hash, m.Hash, t.reflogMessage())
	})
}

func (t *Task) receiveModule(ctx context.Context, m hostgit.Module) error {
	if m.IsComplete(ctx, m.Hash) {
		return nil
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := t.client.Branches.FetchBundle(ctx, &orchestratorv1.FetchBundleRequest{SessionId: t.ID, Path: m.Path, Commit: m.Hash, Have: m.Known(ctx, m.Shared...)})
	if err != nil {
		return err
	}
	bundle := workspace.ChunkReader(stream.Recv)
	err = m.Unbundle(ctx, bundle, m.Hash)
	return cmp.Or(bundle.Err(), err)
}

// mayReplace reports whether the branch is missing, or is where this task has put it.
func (t *Task) mayReplace(ctx context.Context, current string) bool {
	agreed, r := t.record.GetAgreed(), t.Repository
	// A client that was killed may have moved it without recording that.
	return current == "" || current == agreed || r.Contains(ctx, t.Tip(), current) && (agreed == "" || r.Contains(ctx, current, agreed))
}

// place puts the tip on the branch or, failing that, on a ref of the session's own.
func (t *Task) place(ctx context.Context, current string) (onBranch bool, notices []string, err error) {
	r, tip, spare := t.Repository, t.Tip(), "refs/longhaul/"+t.ID
	if current != tip {
		if refusal := t.moveBranch(ctx, current); refusal != nil {
			notice := fmt.Sprintf("%s was left as it is, because %v; the task's work is at longhaul/%s, and 'agentctl land %[3]s' merges it", t.Name, refusal, t.ID)
			return false, []string{notice}, r.SetRef(ctx, spare, tip, t.reflogMessage())
		}
		switch moved := fmt.Sprintf("the branch %s is at %.12s", t.Name, tip); {
		case current == "" && tip == t.record.GetWork().GetBase():
			notices = []string{fmt.Sprintf("the branch %s starts at %.12s", t.Name, tip)}
		case current != "" && !r.Contains(ctx, tip, current):
			notices = []string{fmt.Sprintf("%s, and no longer has %.12s, which stays in its reflog; 'git branch recovered-%.7[2]s %.12[2]s' brings it back", moved, current)}
		default:
			notices = []string{fmt.Sprintf("%s; 'agentctl land %s' merges it", moved, t.ID)}
		}
	}
	if r.Commit(ctx, spare) != "" {
		err = r.DeleteRef(ctx, spare)
	}
	return true, notices, err
}

func (t *Task) moveBranch(ctx context.Context, current string) error {
	r := t.Repository
	switch checkedOut, err := r.IsCheckedOut(ctx, t.Name); {
	case err != nil:
		return err
	case !t.mayReplace(ctx, current):
		return errors.New("it has moved")
	case checkedOut:
		return errors.New("it is checked out")
	}
	err := r.MoveBranch(ctx, t.Name, current, t.Tip(), t.reflogMessage())
	if err != nil && r.Commit(ctx, hostgit.Heads+t.Name) == t.Tip() {
		// Another client of the session was quicker.
		return nil
	}
	return err
}

func (t *Task) reflogMessage() string { return "longhaul: session " + t.ID }
