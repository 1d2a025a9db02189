package workspace

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"runtime"
	"time"

	"golang.org/x/sync/errgroup"
)

// ErrNoRoomForCopy means that a copy would leave the disk too full for the database.
var ErrNoRoomForCopy = errors.New("the disk of the data folder has no room for a copy of the workspace; free some space, or delete build output")

// CopyTo fills an empty folder with the workspace's files, links and folders, ignored ones and .git included.
// It passes over what cannot be read or goes meanwhile, since commands may be running.
func (w *Workspace) CopyTo(ctx context.Context, folder string) error {
	target, err := os.OpenRoot(folder)
	if err != nil {
		return err
	}
	defer target.Close()
	top, err := w.root.Stat(".")
	if err != nil {
		return err
	}
	c := copier{data: w.data, disk: folder}
	c.walking, ctx = errgroup.WithContext(ctx)
	c.walking.SetLimit(2 * runtime.GOMAXPROCS(0))
	c.walking.Go(func() error { return c.folder(ctx, w.root, target, top) })
	return c.walking.Wait()
}

type copier struct {
	data    fs.FileInfo
	disk    string
	walking *errgroup.Group
}

func (c copier) folder(ctx context.Context, from, to *os.Root, own fs.FileInfo) error {
	// A folder that cannot be listed must not hide the protected files that are put back in it.
	if err := errors.Join(to.Chmod(".", own.Mode().Perm()|0o700), giveOwner(to, ".", own)); err != nil || os.SameFile(own, c.data) {
		return err
	}
	infos, _ := list(from)
	for _, info := range infos {
		err := ctx.Err()
		switch {
		case err != nil:
		case info.IsDir():
			err = c.enter(ctx, from, to, info)
		case info.Mode().IsRegular():
			err = c.file(from, to, info)
		case info.Mode().Type() == fs.ModeSymlink:
			if target, gone := from.Readlink(info.Name()); gone == nil {
				err = errors.Join(to.Symlink(target, info.Name()), giveOwner(to, info.Name(), info))
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// enter copies a folder on another goroutine, if one is free.
func (c copier) enter(ctx context.Context, fromParent, toParent *os.Root, info fs.FileInfo) error {
	if err := toParent.Mkdir(info.Name(), 0o700); err != nil {
		return err
	}
	from, err := fromParent.OpenRoot(info.Name())
	if err != nil {
		return nil
	}
	to, err := toParent.OpenRoot(info.Name())
	if err != nil {
		return errors.Join(err, from.Close())
	}
	walk := func() error {
		defer from.Close()
		defer to.Close()
		return c.folder(ctx, from, to, info)
	}
	if c.walking.TryGo(walk) {
		return nil
	}
	return walk()
}

// file makes no hard link, through which the check could write to the original.
func (c copier) file(from, to *os.Root, info fs.FileInfo) error {
	in, err := openRegular(from, info.Name(), info)
	if err != nil {
		return nil
	}
	defer in.Close()
	if !hasRoom(c.disk, info.Size()) {
		return ErrNoRoomForCopy
	}
	if err := createFile(to, info.Name(), io.LimitReader(in, info.Size()), info.Mode().Perm()); err != nil {
		return fmt.Errorf("cannot copy the workspace: %w", err)
	}
	// Build tools go by times.
	return errors.Join(to.Chtimes(info.Name(), time.Time{}, info.ModTime()), giveOwner(to, info.Name(), info))
}

// RemoveAll also removes the read-only folders that some tools leave, such as Go's module cache.
func RemoveAll(folder string) error {
	if err := os.RemoveAll(folder); !errors.Is(err, fs.ErrPermission) {
		return err
	}
	_ = os.Chmod(folder, 0o700)
	root, err := os.OpenRoot(folder)
	if err != nil {
		return err
	}
	defer root.Close()
	_ = fs.WalkDir(root.FS(), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && entry.IsDir() {
			_ = root.Chmod(name, 0o700)
		}
		return nil
	})
	return os.RemoveAll(folder)
}
