//go:build !unix

package pods

import "io/fs"

func statOf(info fs.FileInfo) fileStat { return fileStat{bytes: info.Size()} }
