package workspace

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"strings"
	"syscall"
)

var errInTheWay = errors.New("something else is in the way")

// cursor reaches paths in a folder, and never through a link: an os.Root stops one that leaves
// the workspace, but not one into .git. It keeps the folders above the last path open, so paths
// that come in order cost the same at any depth.
type cursor struct {
	// open[i+1] is the folder names[i] in open[i].
	open  []*os.Root
	names []string
}

func newCursor(root *os.Root) *cursor { return &cursor{open: []*os.Root{root}} }

func (c *cursor) close() { c.backTo(0) }

func (c *cursor) backTo(depth int) {
	for _, folder := range c.open[depth+1:] {
		_ = folder.Close()
	}
	c.open, c.names = c.open[:depth+1], c.names[:depth]
}

// parent gives the folder that a path lies in, and the path's last part. With create, it makes missing folders.
func (c *cursor) parent(name string, create bool) (_ *os.Root, base string, _ error) {
	dirs := strings.Split(name, "/")
	dirs, base = dirs[:len(dirs)-1], dirs[len(dirs)-1]
	depth := 0
	for depth < min(len(dirs), len(c.names)) && dirs[depth] == c.names[depth] {
		depth++
	}
	c.backTo(depth)
	for _, dir := range dirs[depth:] {
		above := c.folder()
		info, err := above.Lstat(dir)
		if errors.Is(err, fs.ErrNotExist) && create {
			err = makeFolder(above, dir, 0o777)
		} else if err == nil && !info.IsDir() {
			err = errInTheWay
		}
		if err != nil {
			return nil, "", err
		}
		folder, err := above.OpenRoot(dir)
		if err != nil {
			return nil, "", err
		}
		c.open, c.names = append(c.open, folder), append(c.names, dir)
	}
	return c.folder(), base, nil
}

func (c *cursor) lstat(name string) (fs.FileInfo, error) {
	folder, base, err := c.parent(name, false)
	if err != nil {
		return nil, err
	}
	return folder.Lstat(base)
}

// folder is the one that the last path lay in.
func (c *cursor) folder() *os.Root { return c.open[len(c.names)] }

func (c *cursor) list(dir string) ([]fs.FileInfo, error) {
	if dir == "." {
		c.backTo(0)
		return list(c.folder())
	}
	folder, _, err := c.parent(dir+"/", false)
	if err != nil {
		return nil, err
	}
	return list(folder)
}

// read gives what stands at a path, with the content of a file or the target of a link.
func (c *cursor) read(name string) (e entry, content []byte) {
	info, err := c.lstat(name)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, errInTheWay) {
		return entry{}, nil
	} else if err != nil {
		return entry{Kind: kindUnreadable}, nil
	}
	switch e = outline(info); e.Kind {
	case kindLink:
		var target string
		target, err = c.folder().Readlink(info.Name())
		content = []byte(target)
	case kindFile:
		content, err = readRegular(c.folder(), info.Name(), info, MaxFileBytes)
	default:
		return e, nil
	}
	if err != nil {
		return entry{Kind: kindUnreadable, stamp: e.stamp}, nil
	}
	e.Hash, e.Size = hashOf(content), int64(len(content))
	return e, content
}

// openRegular opens the file that was seen at a path. It never follows a link
// or waits on a pipe, even if one has just taken the file's place.
func openRegular(folder *os.Root, name string, seen fs.FileInfo) (*os.File, error) {
	file, err := folder.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	if opened, err := file.Stat(); err != nil || !os.SameFile(seen, opened) || !opened.Mode().IsRegular() {
		return nil, errors.Join(errors.New("replaced while it was opened"), file.Close())
	}
	return file, nil
}

// readRegular reads the start of a file, as openRegular opens it.
func readRegular(folder *os.Root, name string, seen fs.FileInfo, limit int64) ([]byte, error) {
	file, err := openRegular(folder, name, seen)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	content := make([]byte, min(seen.Size(), limit))
	_, err = io.ReadFull(file, content)
	return content, err
}
