//go:build unix

package pods

import (
	"io/fs"
	"syscall"
)

func statOf(info fs.FileInfo) fileStat {
	stat, ok := info.Sys().(*syscall.Stat_t)
	if !ok {
		return fileStat{bytes: info.Size()}
	}
	return fileStat{inode: stat.Ino, bytes: stat.Blocks * 512, hardLinked: stat.Nlink > 1}
}
