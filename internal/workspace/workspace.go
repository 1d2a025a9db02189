// Package workspace reads and changes the user's folder from the host: snapshots,
// diffs, archives and patches. It runs nothing and follows no link.
package workspace

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// MaxFileBytes is the largest file that a snapshot or an archive holds. A larger one is reported, and never changed.
const MaxFileBytes = 32 << 20

// maxBytes and maxEntries bound a snapshot or an archive. What is left out does not count.
const maxBytes, maxEntries = 4 << 30, 500_000

// ErrTooLarge means that a folder or an archive is past the limits.
var ErrTooLarge = errors.New("there are over 4 GiB or 500,000 files; name the bulk in .gitignore")

// Workspace is a folder and its snapshots. It serves one call at a time, but any number may be open on a folder.
type Workspace struct {
	Store
	// Protected are absolute paths that no pull or patch may write, besides those that git on the host acts on.
	Protected []string

	root *os.Root
	// data is left out wherever it lies in the folder, or an undo would put back an old database.
	data fs.FileInfo
	// shared keeps Collect away, from the first use of the store until Close. So what was stored can be noted elsewhere first.
	shared *Lock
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
	return &Workspace{Store: StoreOf(folder, dataDir), root: root, data: data}, nil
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

// Close lets go of the folder and its store.
func (w *Workspace) Close() error {
	if w.shared != nil {
		w.shared.Unlock()
		w.shared = nil
		w.removeIfUnused()
	}
	return w.root.Close()
}
