package folders

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"time"

	"github.com/longhaul/longhaul/internal/workspace"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

const progressEvery = 100 * time.Millisecond

// progressPath names a file with the bytes done and the total. It counts only while it is locked, since a kill leaves it behind.
func (s *Server) progressPath(session string) string {
	return filepath.Join(s.dataDir, "progress", session)
}

// publishProgress lets every process on the data folder read a snapshot's progress, until stop. A snapshot does not fail for want of that.
func (s *Server) publishProgress(ctx context.Context, session string, progress *workspace.Progress) (stop func()) {
	path := s.progressPath(session)
	lock, err := workspace.LockPath(ctx, path)
	if err != nil {
		return func() {}
	}
	write := func() { _ = workspace.ReplaceFile(path, fmt.Append(nil, progress.Done.Load(), progress.Total.Load())) }
	write()
	stopped := make(chan struct{})
	var writing sync.WaitGroup
	writing.Go(func() {
		for {
			select {
			case <-stopped:
				return
			case <-time.After(progressEvery):
				write()
			}
		}
	})
	return func() {
		close(stopped)
		writing.Wait()
		_ = os.Remove(path)
		lock.Unlock()
	}
}

// dropStaleProgress removes what a killed Checkpoint has left.
func (s *Server) dropStaleProgress(session string) {
	if lock := workspace.TryLockPath(s.progressPath(session)); lock != nil {
		_ = os.Remove(s.progressPath(session))
		lock.Unlock()
	}
}

// GetSnapshotProgress implements WorkspaceService.
func (s *Server) GetSnapshotProgress(_ context.Context, request *sandboxv1.GetSnapshotProgressRequest) (*sandboxv1.GetSnapshotProgressResponse, error) {
	session, response := request.GetSessionId(), &sandboxv1.GetSnapshotProgressResponse{}
	if s.check(session) == nil {
		s.dropStaleProgress(session)
		written, _ := os.ReadFile(s.progressPath(session))
		progress := &sandboxv1.Progress{Activity: "saving a snapshot of the workspace"}
		if _, err := fmt.Sscan(string(written), &progress.DoneBytes, &progress.TotalBytes); err == nil {
			response.Progress = progress
		}
	}
	return response, nil
}
