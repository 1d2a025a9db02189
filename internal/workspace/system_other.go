//go:build !linux && !darwin

package workspace

import (
	"io/fs"
	"os"
	"time"
)

func stampOf(info fs.FileInfo) stamp {
	return stamp{Size: info.Size(), Modified: info.ModTime().UnixNano(), Mode: info.Mode()}
}

func madeAt(_ *os.Root, info fs.FileInfo) time.Time { return info.ModTime() }

func hasOtherNames(fs.FileInfo) bool { return false }

func giveOwner(*os.Root, string, fs.FileInfo) error { return nil }

func diskSpace(string) (free, total int64) { return 0, 0 }
