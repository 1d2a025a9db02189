// Package workspace reads and changes the user's folder from the host: snapshots,
// diffs, archives and patches. It runs nothing, follows no link, and never enters .git.
package workspace

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

// MaxFileBytes is the largest file that a snapshot holds. A larger one is reported, and never changed.
const MaxFileBytes = 32 << 20

// Workspace is a folder and its snapshots. Calls on one folder take turns, across processes too.
type Workspace struct {
	root *os.Root
	// dir holds this workspace's snapshots: objects/, names/ and the stat cache.
	dir string
}

// Skipped is a path that was left alone.
type Skipped struct {
	Path, Reason string
}

// Result tells what a restore or a pull did. Paths are relative, with forward slashes, and sorted.
type Result struct {
	// Changed are the files and links that were written or deleted.
	Changed []string
	// Conflicts were left alone, because that would have lost something local.
	Conflicts []string
	Skipped   []Skipped
}

// Open opens a folder. Its snapshots go under snapshotDir, which several workspaces may share.
func Open(folder, snapshotDir string) (*Workspace, error) {
	folder, err := resolve(folder)
	if err != nil {
		return nil, fmt.Errorf("cannot open the workspace: %w", err)
	}
	if err := os.MkdirAll(snapshotDir, 0o700); err != nil {
		return nil, fmt.Errorf("cannot keep snapshots: %w", err)
	}
	if snapshotDir, err = resolve(snapshotDir); err != nil {
		return nil, fmt.Errorf("cannot keep snapshots: %w", err)
	}
	if relative, err := filepath.Rel(folder, snapshotDir); err == nil && filepath.IsLocal(relative) {
		return nil, fmt.Errorf("cannot keep snapshots in %s, which is inside the workspace; name a --data-dir outside it", snapshotDir)
	}
	key := sha256.Sum256([]byte(folder))
	dir := filepath.Join(snapshotDir, hex.EncodeToString(key[:8]))
	for _, part := range []string{"objects", "names"} {
		if err := os.MkdirAll(filepath.Join(dir, part), 0o700); err != nil {
			return nil, fmt.Errorf("cannot keep snapshots: %w", err)
		}
	}
	root, err := os.OpenRoot(folder)
	if err != nil {
		return nil, fmt.Errorf("cannot open the workspace: %w", err)
	}
	return &Workspace{root: root, dir: dir}, nil
}

func resolve(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

// Close lets go of the folder.
func (w *Workspace) Close() error {
	return w.root.Close()
}

func (w *Workspace) lock(ctx context.Context) (*flock.Flock, error) {
	turn := flock.New(filepath.Join(w.dir, "lock"))
	_, err := turn.TryLockContext(ctx, 20*time.Millisecond)
	return turn, err
}
