package workspace

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/gofrs/flock"
)

func TestALockOnAFileThatWasRemovedDoesNotCount(t *testing.T) {
	path, tries := filepath.Join(t.TempDir(), "guarded"), 0
	lock := must(tryLock(path, func(file *flock.Flock) (bool, error) {
		got, err := file.TryLock()
		if tries++; tries == 1 {
			// As the last holder does, if it lets go between the opening and the locking.
			check(os.Remove(file.Path()))
		}
		return got, err
	}))
	if TryLockPath(path) != nil {
		t.Fatal("two hold the lock")
	}
	lock.Unlock()
	next := must(LockPath(ctx, path))
	if lock.Unlock(); TryLockPath(path) != nil {
		t.Fatal("a second Unlock ended another's lock")
	}
	next.Unlock()
	if left := must(os.ReadDir(filepath.Dir(path))); len(left) > 0 {
		t.Fatalf("left behind: %v", left)
	}
}

func TestALockIsSharedUntilItsLastHolderLetsGo(t *testing.T) {
	path := filepath.Join(t.TempDir(), "guarded")
	first, second := must(sharePath(ctx, path)), must(sharePath(ctx, path))
	defer second.Unlock()
	if first.Unlock(); TryLockPath(path) != nil {
		t.Fatal("an exclusive lock was given beside a shared one")
	}
}
