// Package workspace reads and changes the user's folder from the host: snapshots,
// diffs, archives and patches. It runs nothing, follows no link, and never enters .git.
package workspace

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

// MaxFileBytes is the largest file that a snapshot or an archive holds. A larger one is reported, and never changed.
const MaxFileBytes = 32 << 20

// maxBytes and maxEntries bound a snapshot or an archive. What is left out does not count.
const maxBytes, maxEntries = 4 << 30, 500_000

// ErrTooLarge means that a folder or an archive is past the limits.
var ErrTooLarge = errors.New("there are over 4 GiB or 500,000 files; name the bulk in .gitignore")

// Workspace is a folder and its snapshots. Calls on one folder take turns, across processes too.
type Workspace struct {
	Snapshots
	root *os.Root
	// data is left out wherever it lies in the folder, or an undo would put back an old database.
	data fs.FileInfo
}

// Snapshots is where the snapshots of one folder are kept. It outlasts the folder.
type Snapshots struct {
	// dir holds objects/, names/ and the stat cache.
	dir string
}

// Skipped is a path that was left alone.
type Skipped struct {
	Path   string `json:"path"`
	Reason string `json:"reason"`
}

func (s Skipped) String() string {
	return fmt.Sprintf("%q (%s)", s.Path, s.Reason)
}

// Notices tells of the first few paths in one line, which begins with what. There is none for no paths.
func Notices(what string, skipped []Skipped) []string {
	if len(skipped) == 0 {
		return nil
	}
	var parts []string
	for _, path := range skipped[:min(len(skipped), 5)] {
		parts = append(parts, path.String())
	}
	if more := len(skipped) - len(parts); more > 0 {
		parts = append(parts, fmt.Sprintf("and %d more", more))
	}
	return []string{what + ": " + strings.Join(parts, ", ")}
}

// Open opens a folder. Its snapshots go under dataDir, which several workspaces may share.
// With no dataDir, its files can only be listed.
func Open(folder, dataDir string) (*Workspace, error) {
	folder, err := resolve(folder)
	if err != nil {
		return nil, fmt.Errorf("cannot open the workspace: %w", err)
	}
	var data fs.FileInfo
	if dataDir != "" {
		if err = os.MkdirAll(dataDir, 0o700); err == nil {
			data, err = os.Stat(dataDir)
		}
		if err != nil {
			return nil, fmt.Errorf("cannot use the data folder: %w", err)
		}
	}
	if info, err := os.Stat(folder); err == nil && os.SameFile(info, data) {
		return nil, errors.New("the workspace is the data folder; name another --data-dir")
	}
	root, err := os.OpenRoot(folder)
	if err != nil {
		return nil, fmt.Errorf("cannot open the workspace: %w", err)
	}
	return &Workspace{Snapshots: SnapshotsOf(folder, dataDir), root: root, data: data}, nil
}

// SnapshotsOf takes a folder as Workspace.Folder gives it.
func SnapshotsOf(folder, dataDir string) Snapshots {
	return Snapshots{filepath.Join(dataDir, "snapshots", shortHash(folder))}
}

func shortHash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:12])
}

func resolve(path string) (string, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return "", err
	}
	return filepath.EvalSymlinks(path)
}

// Folder is the absolute path, without symbolic links.
func (w *Workspace) Folder() string {
	return w.root.Name()
}

// Close lets go of the folder.
func (w *Workspace) Close() error {
	return w.root.Close()
}

func (s Snapshots) lock(ctx context.Context) (*flock.Flock, error) {
	if err := os.MkdirAll(filepath.Dir(s.dir), 0o700); err != nil {
		return nil, err
	}
	// The lock lies beside the folder, which goes with its last snapshot.
	turn := flock.New(s.dir + ".lock")
	if _, err := turn.TryLockContext(ctx, 20*time.Millisecond); err != nil {
		return nil, err
	}
	for _, part := range []string{"objects", "names"} {
		if err := os.MkdirAll(filepath.Join(s.dir, part), 0o700); err != nil {
			return nil, errors.Join(err, turn.Close())
		}
	}
	return turn, nil
}
