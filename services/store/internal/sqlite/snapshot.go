package sqlite

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/longhaul/longhaul/services/store/internal/lease"
)

// Snapshot is a private copy of a database that is not in use, upgraded to the current format.
// SQLite never opens the original: even reading makes files beside it.
type Snapshot struct {
	*Engine
	original, dir string
	stamp         string
}

// parts are the suffixes of the files that hold a database. The newest writes of a store that was killed are in the second.
var parts = []string{"", "-wal"}

// OpenSnapshot copies a database, or the one in a data folder, to the system's temporary folder.
func OpenSnapshot(path string) (*Snapshot, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = filepath.Join(path, fileName)
	}
	original, err := filepath.EvalSymlinks(path)
	if err != nil {
		return nil, err
	}
	s := &Snapshot{original: original, stamp: stamp(original)}
	if err := s.Verify(); err != nil {
		return nil, err
	}
	if s.dir, err = os.MkdirTemp("", "longhaul-import-"); err != nil {
		return nil, fmt.Errorf("%w; set TMPDIR to a folder with room for a copy of the database", err)
	}
	if err := s.open(); err != nil {
		_ = os.RemoveAll(s.dir)
		return nil, err
	}
	return s, nil
}

func (s *Snapshot) open() (err error) {
	copied := filepath.Join(s.dir, fileName)
	for _, suffix := range parts {
		if err := copyFile(s.original+suffix, copied+suffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	if err := s.Verify(); err != nil {
		return err
	}
	if s.Engine, err = Open(s.dir); err != nil {
		// The mends of a store's start do not apply.
		cause, _, _ := strings.Cut(strings.TrimPrefix(err.Error(), "cannot open "+copied+": "), "; ")
		return errors.New(cause)
	}
	return nil
}

func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.OpenFile(to, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err == nil {
		_, err = io.Copy(target, source)
		err = errors.Join(err, target.Close())
	}
	if err != nil {
		return fmt.Errorf("%w; set TMPDIR to a folder with room for a copy of the database", err)
	}
	return nil
}

// stamp changes when a database is written to.
func stamp(path string) (stamp string) {
	for _, suffix := range parts {
		if info, err := os.Stat(path + suffix); err == nil && info.Size() > 0 {
			stamp += fmt.Sprintln(info.Size(), info.ModTime().UnixNano())
		}
	}
	return stamp
}

// Verify fails if the original has changed since it was copied, or a writer holds one of its sessions.
func (s *Snapshot) Verify() error {
	const mend = "stop every store and agentctl that uses it, or import a copy made with agentctl backup"
	if stamp(s.original) != s.stamp {
		return errors.New("it is being written to; " + mend)
	}
	if filepath.Base(s.original) != fileName {
		return nil // The leases beside a backup are not its own.
	}
	folder := filepath.Join(filepath.Dir(s.original), leaseFolder)
	locks, _ := os.ReadDir(folder) // A folder that is not there has no writers.
	for _, lock := range locks {
		if lease.NewFolder(folder).Held(lock.Name()) {
			return fmt.Errorf("its session %s is in use; %s", lock.Name(), mend)
		}
	}
	return nil
}

// Close removes the copy.
func (s *Snapshot) Close() error {
	return errors.Join(s.Engine.Close(), os.RemoveAll(s.dir))
}
