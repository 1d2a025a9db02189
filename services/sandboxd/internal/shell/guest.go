package shell

import (
	"context"
	"fmt"
	"io"
)

// OpenGuest is Open for the main shell in a container that will outlive it. Whenever
// its input closes, it kills what it has been told to watch, if that is still running.
func OpenGuest(ctx context.Context, conn io.ReadWriteCloser) (*Shell, error) {
	s, err := Open(ctx, conn)
	if err == nil {
		s.guest = true
		s.send("trap '' PIPE; trap lh_leave EXIT")
	}
	return s, err
}

// Watch has a guest Kill the leader when it leaves, unless the process has ended by then.
// It reports false if the shell is gone. Like Kill, it may be called at any time.
func (s *Shell) Watch(process, leader int) bool {
	if s.guest && leader > 1 {
		s.send(fmt.Sprint("lh_watch ", process, leader))
	}
	return !s.Closed()
}
