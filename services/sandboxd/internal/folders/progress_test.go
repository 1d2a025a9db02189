package folders

import (
	"testing"
	"time"

	"github.com/longhaul/longhaul/internal/workspace"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

func TestAnotherReplicaSeesASnapshotAdvance(t *testing.T) {
	data, progress := t.TempDir(), &workspace.Progress{}
	read := func() *sandboxv1.Progress {
		response, _ := New(data, nil).GetSnapshotProgress(t.Context(), &sandboxv1.GetSnapshotProgressRequest{SessionId: "one"})
		return response.GetProgress()
	}
	stop := New(data, nil).publishProgress(t.Context(), "one", progress)
	progress.Total.Store(7)
	progress.Done.Store(3)
	for deadline := time.Now().Add(30 * time.Second); read().GetDoneBytes() != 3 || read().GetTotalBytes() != 7; time.Sleep(progressEvery) {
		if time.Now().After(deadline) {
			t.Fatalf("got %v, want 3 of 7", read())
		}
	}
	if stop(); read() != nil {
		t.Fatalf("got %v after the snapshot", read())
	}
}
