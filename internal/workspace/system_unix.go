//go:build linux || darwin

package workspace

import (
	"io/fs"
	"os"
	"syscall"
)

func stampOf(info fs.FileInfo) stamp {
	stat := info.Sys().(*syscall.Stat_t)
	return stamp{Size: info.Size(), Modified: info.ModTime().UnixNano(), Changed: changeTime(stat), Inode: stat.Ino, Mode: info.Mode()}
}

func hasOtherNames(info fs.FileInfo) bool { return info.Sys().(*syscall.Stat_t).Nlink > 1 }

// giveOwner keeps root from making files that the folder's owner, and so the sandbox, cannot write.
// A file gets the owner of the one that it replaces, if there is one, and else its folder's.
func giveOwner(folder *os.Root, name string, replaced fs.FileInfo) (err error) {
	if os.Getuid() != 0 {
		return nil
	}
	if replaced == nil {
		if replaced, err = folder.Stat("."); err != nil {
			return err
		}
	}
	stat := replaced.Sys().(*syscall.Stat_t)
	return folder.Lchown(name, int(stat.Uid), int(stat.Gid))
}

// diskSpace gives zeros if it cannot tell.
func diskSpace(path string) (free, total int64) {
	var stat syscall.Statfs_t
	if syscall.Statfs(path, &stat) != nil {
		return 0, 0
	}
	return int64(stat.Bavail * uint64(stat.Bsize)), int64(stat.Blocks * uint64(stat.Bsize))
}
