package workspace

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"time"

	"github.com/gofrs/flock"
)

const (
	lockSuffix = ".lock"
	lockEvery  = 20 * time.Millisecond
)

// Lock guards a path against other goroutines and other processes, also on machines that share the volume.
// It ends with its process. Its file lies beside the path, and goes when an exclusive holder lets go.
type Lock struct{ file *flock.Flock }

// LockPath waits for an exclusive lock. The path need not exist. A caller whose ctx has ended gets none.
func LockPath(ctx context.Context, path string) (*Lock, error) {
	return awaitLock(ctx, path, (*flock.Flock).TryLock)
}

// sharePath waits only for an exclusive holder.
func sharePath(ctx context.Context, path string) (*Lock, error) {
	return awaitLock(ctx, path, (*flock.Flock).TryRLock)
}

// TryLockPath gives nil if the exclusive lock cannot be had at once.
func TryLockPath(path string) *Lock {
	lock, _ := tryLock(path, (*flock.Flock).TryLock)
	return lock
}

func awaitLock(ctx context.Context, path string, try func(*flock.Flock) (bool, error)) (*Lock, error) {
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return nil, err
	}
	for ctx.Err() == nil {
		if lock, err := tryLock(path, try); lock != nil || err != nil {
			return lock, err
		}
		select {
		case <-ctx.Done():
		case <-time.After(lockEvery):
		}
	}
	return nil, ctx.Err()
}

// tryLock gives nil, and no error, if another has the lock.
func tryLock(path string, try func(*flock.Flock) (bool, error)) (*Lock, error) {
	for {
		file := flock.New(path + lockSuffix)
		// NFS says ESTALE of a file that another machine has just removed.
		if got, err := try(file); errors.Is(err, syscall.ESTALE) {
			return nil, nil
		} else if !got {
			return nil, err
		}
		// The last holder may have removed the file since it was opened, and a lock on that keeps no one out.
		held, heldErr := file.Stat()
		named, namedErr := os.Stat(file.Path())
		if heldErr == nil && namedErr == nil && os.SameFile(held, named) {
			return &Lock{file}, nil
		}
		_ = file.Close()
		for _, err := range []error{heldErr, namedErr} {
			if err != nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, syscall.ESTALE) {
				return nil, err
			}
		}
	}
}

// Unlock does nothing the second time.
func (l *Lock) Unlock() {
	if !l.file.Locked() {
		_ = l.file.Close()
		return
	}
	if runtime.GOOS == "windows" {
		// Windows removes a file only if no one has it open.
		_ = l.file.Close()
	}
	_ = os.Remove(l.file.Path())
	_ = l.file.Close()
}
