package branch

import (
	"context"

	"github.com/longhaul/longhaul/internal/rpc"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/sandbox"
)

// shellRunning is CloneWork.running while a user has a shell in the clone.
const shellRunning = -1

// BeginShell is Open for a user's shell. If EndShell never comes, the edits are saved as a killed turn's are.
func (c *Clone) BeginShell(ctx context.Context, box *sandbox.Box, checkout *sandboxv1.Checkout) (notices []string, err error) {
	if err = checkCheckout(checkout); err == nil {
		notices, err = c.Open(ctx, box, checkout)
	}
	if err != nil {
		return notices, err
	}
	return notices, c.BeginEdits(ctx)
}

// BeginEdits is BeginShell for a clone that is open.
func (c *Clone) BeginEdits(ctx context.Context) error {
	return c.withGit(ctx, func(e *editor) error {
		if err := e.recover(ctx); err != nil {
			return err
		}
		e.work.Running = shellRunning
		return e.store(ctx)
	})
}

// EndShell commits what the user has left, even if ctx has ended. It returns what they should know.
func (c *Clone) EndShell(ctx context.Context) (notices []string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), saveWithin)
	defer cancel()
	err := c.withGit(ctx, func(e *editor) error {
		before := e.work.GetTip()
		if err := e.save(ctx); err != nil {
			return err
		}
		if e.work.GetTip() != before {
			notices = append(notices, "what was changed in the shell is committed to "+c.spec.GetBranch().GetName())
		}
		return nil
	})
	if err != nil {
		return []string{"what was changed in the shell is still in the clone, and could not be committed: " + rpc.Message(err)}
	}
	return notices
}
