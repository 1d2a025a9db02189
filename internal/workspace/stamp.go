package workspace

import (
	"io/fs"
	"time"
)

// stamp is what changes whenever a file does. It is zero where it is not known.
type stamp struct {
	Size, Modified, Changed int64
	Inode                   uint64
	Mode                    fs.FileMode
}

func (s stamp) known() bool { return s != stamp{} }

// setuid also reports the setgid bit, which means something else on a folder.
func (s stamp) setuid() bool {
	return s.Mode.IsRegular() && s.Mode&(fs.ModeSetuid|fs.ModeSetgid) != 0
}

func (s stamp) latest() time.Time { return time.Unix(0, max(s.Modified, s.Changed)) }

// settled reports whether a write after a moment would have changed the stamp. Within one tick of the file system's clock it might not.
func (s stamp) settled(moment time.Time) bool {
	tick := 50 * time.Millisecond
	if s.latest().UnixNano()%int64(10*time.Millisecond) == 0 {
		tick = 3 * time.Second
	}
	return s.latest().Before(moment.Add(-tick))
}
