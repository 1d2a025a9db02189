package lease

import (
	"os"
	"path/filepath"
	"sync"

	"github.com/gofrs/flock"
)

// Folder is a Table in which a lease is a lock on a file, which the system frees the moment that its holder dies.
type Folder struct {
	path  string
	mutex sync.Mutex
	// holders has those of this process only.
	holders map[string]string
}

// NewFolder makes the folder only when a lease is taken.
func NewFolder(path string) *Folder {
	return &Folder{path: path, holders: map[string]string{}}
}

// Try is as in Table.
func (f *Folder) Try(claim Claim) (Lease, error) {
	if err := os.MkdirAll(f.path, 0o700); err != nil {
		return nil, err
	}
	lock := flock.New(filepath.Join(f.path, claim.SessionID))
	if locked, err := lock.TryLock(); !locked {
		return nil, err
	}
	f.mutex.Lock()
	defer f.mutex.Unlock()
	f.holders[claim.SessionID] = claim.Holder
	return fileLease{folder: f, sessionID: claim.SessionID, lock: lock}, nil
}

// Holders is as in Table.
func (f *Folder) Holders(ids []string) (map[string]string, error) {
	holders := map[string]string{}
	for _, id := range ids {
		if holder, here := f.holder(id); here || f.Held(id) {
			holders[id] = holder
		}
	}
	return holders, nil
}

func (f *Folder) holder(id string) (holder string, here bool) {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	holder, here = f.holders[id]
	return holder, here
}

// Held reports whether a writer has the session now.
func (f *Folder) Held(id string) bool {
	if _, here := f.holder(id); here {
		return true
	}
	// A shared lock, so that two who ask at once do not take each other for a writer.
	lock := flock.New(filepath.Join(f.path, id), flock.SetFlag(os.O_RDONLY))
	defer lock.Close()
	free, err := lock.TryRLock()
	return err == nil && !free
}

type fileLease struct {
	folder    *Folder
	sessionID string
	lock      *flock.Flock
}

func (fileLease) Lost() <-chan struct{} { return nil }

// Release leaves the file: were it removed, two writers could lock two files of one name.
func (l fileLease) Release() {
	l.folder.mutex.Lock()
	defer l.folder.mutex.Unlock()
	delete(l.folder.holders, l.sessionID)
	_ = l.lock.Close()
}

func (l fileLease) Discard() {
	l.Release()
	_ = os.Remove(l.lock.Path())
}
