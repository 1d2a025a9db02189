package workspace

import (
	"io/fs"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

func changeTime(stat *syscall.Stat_t) int64 { return stat.Ctim.Nano() }

// madeAt is when a file was made or, where that is not kept, last written. A rename changes neither.
func madeAt(folder *os.Root, info fs.FileInfo) time.Time {
	dir, err := folder.Open(".")
	if err != nil {
		return info.ModTime()
	}
	defer dir.Close()
	var stat unix.Statx_t
	if unix.Statx(int(dir.Fd()), info.Name(), unix.AT_SYMLINK_NOFOLLOW, unix.STATX_BTIME, &stat) != nil || stat.Mask&unix.STATX_BTIME == 0 {
		return info.ModTime()
	}
	return time.Unix(stat.Btime.Sec, int64(stat.Btime.Nsec))
}
