package folders

import (
	"context"
	"crypto/rand"
	"log/slog"
	"os"
	"path/filepath"
	"strings"

	"github.com/longhaul/longhaul/internal/gitfiles"
	"github.com/longhaul/longhaul/internal/workspace"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd/internal/diskerr"
)

// Copy is a workspace with its protected files as the user has them.
type Copy struct {
	// Folder is without symbolic links.
	Folder  string
	Changes *sandboxv1.ProtectedChanges
	// lock ends with this process, and so tells others that share the data folder whether the copy is in use.
	lock *workspace.Lock
}

func (s *Server) copiesPath() string { return filepath.Join(s.dataDir, "copies") }

// ProtectedCopy is for StartRequest.protected_copy. The caller must Remove it. Its errors are gRPC statuses.
func (s *Server) ProtectedCopy(ctx context.Context, session string, spec *sandboxv1.Spec) (*Copy, error) {
	if err := s.check(session); err != nil {
		return nil, err
	}
	baseline, err := workspace.LoadBaseline(s.baselinePath(session))
	if err != nil {
		return nil, diskerr.Status(err)
	} else if len(baseline.Patterns) == 0 {
		return nil, errNotProtected
	}
	c, err := s.newCopy(ctx)
	if err == nil {
		err = s.fill(ctx, c, spec, baseline)
	}
	if err != nil {
		c.Remove()
		return nil, diskerr.Status(err)
	}
	return c, nil
}

func (s *Server) newCopy(ctx context.Context) (*Copy, error) {
	copies, err := filepath.Abs(s.copiesPath())
	if err == nil {
		err = os.MkdirAll(copies, 0o700)
	}
	if err != nil {
		return nil, err
	}
	folder := filepath.Join(gitfiles.Resolve(copies), strings.ToLower(rand.Text()))
	// The lock comes first, since the sweep looks for folders.
	lock, err := workspace.LockPath(ctx, folder)
	if err != nil {
		return nil, err
	}
	return &Copy{Folder: folder, lock: lock}, os.Mkdir(folder, 0o700)
}

// fill restores the files in the copy, where no process of the model's can undo that.
func (s *Server) fill(ctx context.Context, c *Copy, spec *sandboxv1.Spec, baseline *workspace.Baseline) error {
	original, err := s.openFiles(spec)
	if err != nil {
		return err
	}
	defer original.Close()
	if err := original.CopyTo(ctx, c.Folder); err != nil {
		return err
	}
	copied, err := workspace.Open(c.Folder, "")
	if err != nil {
		return err
	}
	defer copied.Close()
	restored, err := baseline.Restore(ctx, copied)
	c.Changes = protectedChanges(restored)
	return err
}

// Remove does nothing for nil. What it cannot remove is left to SweepCopies.
func (c *Copy) Remove() {
	if c == nil {
		return
	}
	if err := workspace.RemoveAll(c.Folder); err != nil {
		slog.Debug("a copy of a workspace was not removed", "error", err)
	}
	c.lock.Unlock()
}

// SweepCopies removes the copies whose owners were killed.
func (s *Server) SweepCopies() {
	if s.dataDir == "" {
		return
	}
	entries, _ := os.ReadDir(s.copiesPath())
	for _, entry := range entries {
		if !entry.IsDir() {
			continue
		}
		folder := filepath.Join(s.copiesPath(), entry.Name())
		if lock := workspace.TryLockPath(folder); lock != nil {
			(&Copy{Folder: folder, lock: lock}).Remove()
		}
	}
}
