package taskbranch

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/hostgit"
	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// maxAttempts bounds the merges of one landing. Between two, the model has a turn or the user's branch has moved.
const maxAttempts = 4

// Errors of Land after which nothing is wrong, and the user's branch is as it was.
var (
	ErrNothingToLand = errors.New("there is nothing to land")
	ErrGaveUp        = fmt.Errorf("the task was not ready to land after %d merges; look at the session, and land again", maxAttempts)
)

// Landing is what Land needs of its caller.
type Landing struct {
	// Check, Protect and Sandbox are as in MergeBranchRequest.
	Check   string
	Protect []string
	Sandbox *sandboxv1.Spec
	// Force lands changes to protected files too, and work that its reviewer has not approved.
	Force  bool
	Notify func(notices ...string)
	// Turn has the model work on a prompt, under the check, the protection and the review that are given. It fails unless the turn is done.
	Turn func(ctx context.Context, prompt string, kept *transcriptv1.Limits) error
}

// Land merges the checked-out branch into the task's in the sandbox, runs the check there, and then fast-forwards the user's branch.
func (t *Task) Land(ctx context.Context, landing Landing) (*orchestratorv1.MergeBranchResponse, error) {
	r := t.Repository
	onto, turn := r.Branch(ctx), t.session.GetLastTurn()
	switch {
	case t.session.GetInUse() && t.session.GetOutcome() == transcriptv1.Outcome_OUTCOME_UNSPECIFIED:
		return nil, fmt.Errorf("session %s is in use; wait for it with 'agentctl attach %[1]s', or stop it", t.ID)
	case onto == "" || r.Commit(ctx, "HEAD") == "":
		return nil, errors.New("no branch is checked out; switch to the one that the task should land on")
	case turn.GetLimits().GetReview() && !turn.GetReview().GetApproved() && !landing.Force:
		return nil, fmt.Errorf("the reviewer has not approved the task's latest turn (%s); resume it, or read the changes and give --force",
			transcript.Line(cmp.Or(turn.GetReview().GetFindings(), "there is no verdict"), 300))
	}
	if t.session.GetOutcome() != transcriptv1.Outcome_OUTCOME_DONE {
		landing.Notify("the task's latest turn did not finish, so its work may be partial")
	}
	for range maxAttempts {
		merged, err := t.merge(ctx, landing, onto)
		if err != nil {
			return nil, err
		}
		if prompt := repairPrompt(merged, onto); prompt != "" {
			kept := &transcriptv1.Limits{Until: merged.GetCheck().GetCommand(), Protect: t.record.GetWork().GetProtect(), Review: t.record.GetWork().GetReview()}
			if err := landing.Turn(ctx, prompt, kept); err != nil {
				return nil, err
			}
			continue
		}
		switch {
		case r.Branch(ctx) != onto:
			return nil, fmt.Errorf("%s is not checked out any more; switch back to it, and land again", onto)
		case merged.GetTip() != t.Tip():
			return nil, errors.New("another client has changed the task since its check; land again")
		case !r.Contains(ctx, t.Tip(), "HEAD"):
			landing.Notify(onto + " has moved meanwhile")
			continue
		}
		if forced, err := t.checkProtected(ctx, landing, merged.GetCheck()); err != nil {
			return nil, err
		} else if forced != "" {
			landing.Notify("these changes to protected files land all the same: " + forced)
		}
		notices, err := r.FastForward(ctx, t.Tip())
		if landing.Notify(append(notices, t.LeftBehind()...)...); err == nil && onto == t.Name {
			// The record has yet to learn that the branch is at the tip.
			_, err = t.Fetch(ctx)
		}
		return merged, err
	}
	return nil, ErrGaveUp
}

// merge leaves what it has made in the user's repository too.
func (t *Task) merge(ctx context.Context, landing Landing, onto string) (*orchestratorv1.MergeBranchResponse, error) {
	r := t.Repository
	if err := t.fetchQuietly(ctx); err != nil {
		return nil, err
	}
	request := &orchestratorv1.MergeBranchRequest{SessionId: t.ID, Name: onto, Check: landing.Check, Protect: landing.Protect, Sandbox: landing.Sandbox}
	var err error
	if request.Branch, err = t.movedBranch(ctx); err != nil {
		return nil, err
	}
	head := r.Commit(ctx, hostgit.Heads+onto)
	if t.record.GetWork().GetUnfinished() == "" && r.Contains(ctx, head, t.Tip()) && (request.GetBranch() == nil || r.Contains(ctx, head, hostgit.Heads+t.Name)) {
		return nil, fmt.Errorf("%w: %s has all the work of %s", ErrNothingToLand, onto, t.Name)
	}
	// These are asked again before the fast-forward. Asking here spares a long check.
	_, err = t.checkProtected(ctx, landing, nil)
	if err := cmp.Or(err, r.CheckLanding(ctx, t.Tip())); err != nil {
		return nil, err
	}
	if request.Checkout, err = t.update(ctx, head); err != nil {
		return nil, err
	}
	var leftOut []string
	if request.Branch, leftOut, err = t.withFiles(ctx, request.GetBranch()); err != nil {
		return nil, err
	}
	landing.Notify(leftOut...)
	landing.Notify(fmt.Sprintf("merging %s into %s in the sandbox, and checking the result", onto, t.Name))
	merged, err := t.client.Branches.MergeBranch(ctx, request)
	if err != nil {
		return nil, err
	}
	landing.Notify(merged.GetNotices()...)
	if err := t.fetchQuietly(ctx); err != nil {
		return nil, err
	}
	if len(landing.Protect) > 0 && len(t.record.GetWork().GetProtect()) == 0 {
		return nil, errors.New("the orchestrator is too old for --protect; upgrade it")
	}
	return merged, nil
}

func (t *Task) fetchQuietly(ctx context.Context) error {
	err := t.refresh(ctx)
	if err == nil {
		_, err = t.Fetch(ctx)
	}
	return err
}

// repairPrompt is empty if the merge is fit to land.
func repairPrompt(merged *orchestratorv1.MergeBranchResponse, onto string) string {
	switch check := merged.GetCheck(); {
	case merged.GetUnfinished() != "":
		return fmt.Sprintf("This branch is to land on %s, and cannot yet: %s. See git status. Finish that so that the work of both sides is kept, and commit.",
			onto, merged.GetUnfinished())
	case check != nil && !check.GetPassed():
		return fmt.Sprintf("This branch is to land on %s, which has been merged into it, and the check fails. Make it pass, and keep the work of both sides.\n$ %s\n%s",
			onto, check.GetCommand(), check.GetOutput())
	}
	return ""
}
