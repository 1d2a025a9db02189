package workspace

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

// reservedBytes of the disk are left to the database, without which no turn can run.
const reservedBytes = 64 << 20

var (
	// ErrNoRoom means that the data folder's disk is too full for more snapshots.
	ErrNoRoom  = errors.New("the disk of the data folder is nearly full; free some space, or name the bulk in .gitignore")
	errDamaged = errors.New("the saved copy is damaged")
)

// Store keeps the snapshots of one folder, and outlasts the folder. Every file's content
// and every part of a snapshot is an object, which is named by its hash.
type Store struct {
	// dir holds objects/ and names/. Its lock and its mark for Collect lie beside it, since it goes with its last snapshot.
	dir string
}

// StoreOf takes a folder as Workspace.Folder gives it.
func StoreOf(folder, dataDir string) Store {
	return Store{filepath.Join(dataDir, "snapshots", hashOf([]byte(folder))[:24])}
}

// useStore comes before any object is read or written. It waits only for Collect.
func (w *Workspace) useStore(ctx context.Context) error {
	if w.shared != nil {
		return nil
	}
	lock, err := sharePath(ctx, w.dir)
	if err != nil {
		return err
	}
	w.shared = lock
	return errors.Join(os.MkdirAll(filepath.Join(w.dir, "objects"), 0o700), os.MkdirAll(filepath.Join(w.dir, "names"), 0o700))
}

func (s Store) objectPath(hash string) string {
	return filepath.Join(s.dir, "objects", filepath.Base(hash))
}

func hashOf(content []byte) string {
	sum := sha256.Sum256(content)
	return hex.EncodeToString(sum[:])
}

// put stores content, unless it is there. The size tells an object that a kill or a power cut left short.
func (s Store) put(content []byte) (hash string, err error) {
	hash = hashOf(content)
	if info, err := os.Stat(s.objectPath(hash)); err == nil && info.Size() == int64(len(content)) {
		return hash, nil
	}
	if !hasRoom(s.dir, int64(len(content))) {
		return "", ErrNoRoom
	}
	return hash, overwrite(s.objectPath(hash), content)
}

func hasRoom(dir string, size int64) bool {
	free, total := diskSpace(dir)
	return total == 0 || free-size >= min(reservedBytes, total/4)
}

// putSafely also mends a damaged object. It is for content that is about to have no other copy.
func (s Store) putSafely(content []byte) error {
	hash, err := s.put(content)
	if err != nil {
		return err
	}
	if _, err := s.object(hash); err == nil {
		return nil
	}
	return overwrite(s.objectPath(hash), content)
}

// overwrite does not empty the file first, so several processes can write the same bytes at once.
func overwrite(path string, content []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o600)
	if err != nil {
		return err
	}
	if _, err = file.Write(content); err == nil {
		err = file.Truncate(int64(len(content)))
	}
	return errors.Join(err, file.Close())
}

// object fails if the content is not what its name says.
func (s Store) object(hash string) ([]byte, error) {
	content, err := os.ReadFile(s.objectPath(hash))
	if err == nil && hashOf(content) != hash {
		return nil, fmt.Errorf("%s: %w", s.objectPath(hash), errDamaged)
	}
	return content, err
}

// text is the content of a file or the target of a link, and empty for anything else.
func (s Store) text(e entry) (string, error) {
	if !e.Kind.hasContent() {
		return "", nil
	}
	content, err := s.object(e.Hash)
	return string(content), err
}

// ReplaceFile writes a private file in one step, and makes its folder. It suits one writer at a time.
func ReplaceFile(path string, content []byte) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	draft := filepath.Join(filepath.Dir(path), "."+filepath.Base(path))
	if err := os.WriteFile(draft, content, 0o600); err != nil {
		return err
	}
	return os.Rename(draft, path)
}
