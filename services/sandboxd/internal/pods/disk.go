package pods

import (
	"context"
	"fmt"
	"io/fs"
	"math"
	"path/filepath"
	"time"

	"github.com/docker/go-units"

	"github.com/longhaul/longhaul/services/sandboxd/internal/box"
)

// restFactor is how many times as long as a measure took the next one waits.
const restFactor = 20

// limitDisk ends a box whose folders grow past the limit, since a cluster has no quota for a part of a volume.
// One that begins past the limit may stay, so that its commands can delete files, as long as they add next to none.
func (p *pod) limitDisk(b *box.Box, folders []string) {
	c, least := p.cluster, int64(math.MaxInt64)
	for {
		began := time.Now()
		used := diskUsed(b.Life, folders)
		if b.Life.Err() != nil {
			return
		}
		if least = min(least, used); used > max(c.DiskBytes, least+c.DiskBytes/100) {
			why := fmt.Sprintf("the workspace and HOME grew to %s, past their limit of %s; delete files there before anything else",
				units.BytesSize(float64(used)), units.BytesSize(float64(c.DiskBytes)))
			p.noteCause(lost(why))
			ctx, cancel := context.WithTimeout(context.Background(), answerWithin)
			// For the calls that other replicas serve.
			_ = c.annotate(ctx, p.name, endedAnnotation, why)
			cancel()
			b.End()
			return
		}
		select {
		case <-b.Gone():
			return
		case <-time.After(max(c.Beat, restFactor*time.Since(began))):
		}
	}
}

// diskUsed counts as du does. It passes over what it cannot read, and what is deleted meanwhile.
func diskUsed(ctx context.Context, folders []string) (bytes int64) {
	linked := map[uint64]bool{}
	for _, folder := range folders {
		_ = filepath.WalkDir(folder, func(_ string, entry fs.DirEntry, unreadable error) error {
			if unreadable != nil {
				return ctx.Err()
			}
			if info, err := entry.Info(); err == nil {
				stat := statOf(info)
				if !linked[stat.inode] {
					bytes += stat.bytes
				}
				if stat.hardLinked {
					linked[stat.inode] = true
				}
			}
			return ctx.Err()
		})
	}
	return bytes
}

// fileStat is what fs.FileInfo does not tell on every system.
type fileStat struct {
	inode uint64
	// bytes are those on the disk, which are fewer for a file with holes.
	bytes      int64
	hardLinked bool
}
