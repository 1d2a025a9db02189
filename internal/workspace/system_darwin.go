package workspace

import (
	"io/fs"
	"os"
	"syscall"
	"time"
)

func changeTime(stat *syscall.Stat_t) int64 { return stat.Ctimespec.Nano() }

// madeAt is when a file was made. A rename does not change it.
func madeAt(_ *os.Root, info fs.FileInfo) time.Time {
	return time.Unix(info.Sys().(*syscall.Stat_t).Birthtimespec.Unix())
}
