// Package lease gives each session one writer across processes. A lease is a lock
// on a file, which the system frees the moment that its holder dies.
package lease

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

// Grace is how long to wait for a held lease: its release may still be on its way.
const Grace = time.Second

// ErrHeld means that another writer has the lease.
var ErrHeld = errors.New("in use by another run")

// Folder holds the lock files. IDs become file names, so they must be those of real sessions.
type Folder string

// Lease is held until it is released.
type Lease struct {
	lock *flock.Flock
}

// Take gets a session's lease. It tries at least once, and gives up at the deadline.
func (f Folder) Take(ctx context.Context, id string, deadline time.Time) (Lease, error) {
	if err := os.MkdirAll(string(f), 0o700); err != nil {
		return Lease{}, err
	}
	lock := flock.New(filepath.Join(string(f), id))
	for pause := time.Millisecond; ; pause = min(2*pause, 20*time.Millisecond) {
		late := time.Now().After(deadline)
		if locked, err := lock.TryLock(); locked || err != nil {
			return Lease{lock}, err
		}
		if late {
			return Lease{}, fmt.Errorf("session %s is %w; wait for it to end, or stop it", id, ErrHeld)
		}
		select {
		case <-ctx.Done():
			return Lease{}, ctx.Err()
		case <-time.After(pause):
		}
	}
}

// Held reports whether a writer has the session now.
func (f Folder) Held(id string) bool {
	// A shared lock, so that two who ask at once do not take each other for a writer.
	lock := flock.New(filepath.Join(string(f), id), flock.SetFlag(os.O_RDONLY))
	defer lock.Close()
	free, err := lock.TryRLock()
	return err == nil && !free
}

// Release frees the lease. Its file stays: were it removed, two writers could lock two files of one name.
func (l Lease) Release() {
	_ = l.lock.Close()
}

// Discard frees the lease of a session that no longer exists.
func (l Lease) Discard() {
	l.Release()
	_ = os.Remove(l.lock.Path())
}
