// Package fileowner lets a sandboxd that runs as root make files that a sandbox's user owns.
package fileowner

import (
	"archive/tar"
	"os"
)

// Of gives the user and the group that own a file.
func Of(name string) (uid, gid int, err error) {
	info, err := os.Stat(name)
	if err != nil {
		return 0, 0, err
	}
	// Of the standard library, only tar tells a file's owner on every system.
	header, err := tar.FileInfoHeader(info, "")
	if err != nil {
		return 0, 0, err
	}
	return header.Uid, header.Gid, nil
}

// Match gives a file in root the owner of another file. It does nothing unless this process is root.
func Match(root *os.Root, name, other string) error {
	if os.Getuid() != 0 {
		return nil
	}
	uid, gid, err := Of(other)
	if err != nil {
		return err
	}
	return root.Lchown(name, uid, gid)
}
