package folders_test

import (
	"bytes"
	"context"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/workspace"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd/internal/spec"
)

var ctx = context.Background()

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func same[T any](t *testing.T, got, want T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Fatalf("(-want +got)\n%s", diff)
	}
}

func wantCode(t *testing.T, err error, want codes.Code) {
	t.Helper()
	if status.Code(err) != want {
		t.Fatalf("got %v, want %v", err, want)
	}
}

// session is a caller of two replicas in turn, whose one root is the folder that it starts with.
type session struct {
	sandboxv1.WorkspaceServiceClient
	clones                   sandboxv1.CloneServiceClient
	id, data, folder, upload string
}

func start(t *testing.T, script string) session {
	s := session{id: "one", data: t.TempDir(), folder: must(filepath.EvalSymlinks(t.TempDir()))}
	policy := spec.Policy{Uploads: filepath.Join(s.data, "uploads"), Roots: []string{s.folder}}
	conn := serveTwice(t, s.data, policy.Workspace)
	s.WorkspaceServiceClient, s.clones = sandboxv1.NewWorkspaceServiceClient(conn), sandboxv1.NewCloneServiceClient(conn)
	s.sh(script)
	return s
}

func (s session) sh(script string) string {
	command := exec.Command("sh", "-ec", script)
	command.Dir = s.folder
	return strings.Join(strings.Fields(string(must(command.Output()))), " ")
}

func (s session) snapshot(turn int32) ([]string, error) {
	response, err := s.Checkpoint(ctx, &sandboxv1.CheckpointRequest{SessionId: s.id, Workspace: s.folder, Upload: s.upload, Turn: turn})
	return response.GetNotices(), err
}

func (s session) turn(number int32, script string) {
	must(s.snapshot(number))
	s.sh(script)
	must(s.EndTurn(ctx, &sandboxv1.EndTurnRequest{SessionId: s.id, Turn: number}))
}

const undo, redo = false, true

func (s session) restore(direction bool) (*sandboxv1.Restored, error) {
	response, err := s.Restore(ctx, &sandboxv1.RestoreRequest{SessionId: s.id, Redo: direction})
	return response.GetRestored(), err
}

// move restores, and checks the turn that is named and the files that are left.
func (s session) move(t *testing.T, direction bool, turn int32, files string) {
	t.Helper()
	same(t, must(s.restore(direction)).GetTurn(), turn)
	same(t, s.sh("ls"), files)
}

func (s session) diff(lastTurn bool) (diff string, err error) {
	for response, err := range rpc.Each(must(s.Diff(ctx, &sandboxv1.DiffRequest{SessionId: s.id, LastTurn: lastTurn}))) {
		if err != nil {
			return "", err
		}
		diff += string(response.GetDiff()) + strings.Join(response.GetNotices(), "")
	}
	return diff, nil
}

func (s session) fork(id string, through int32) session {
	must(s.Fork(ctx, &sandboxv1.ForkRequest{SessionId: s.id, NewSessionId: id, Through: through}))
	s.id = id
	return s
}

func (s session) forget() {
	must(s.Forget(ctx, &sandboxv1.ForgetRequest{SessionId: s.id}))
}

// kept lists what takes up room in the data folder.
func (s session) kept() string {
	s.folder = s.data
	return s.sh("find . -mindepth 2")
}

func (s session) send(archive []byte) (session, error) {
	stream := must(s.Upload(ctx))
	out := workspace.ChunkWriter(func(chunk []byte) error { return stream.Send(&sandboxv1.UploadRequest{Chunk: chunk}) })
	_, _ = out.Write(archive)
	_ = out.Flush()
	response, err := stream.CloseAndRecv()
	s.upload, s.folder = response.GetUpload(), filepath.Join(s.data, "uploads", response.GetUpload())
	return s, err
}

func (s session) archive() []byte {
	return must(exec.Command("tar", "-C", s.folder, "-cf", "-", ".").Output())
}

func TestUndoGoesBackTurnByTurnAndRedoReturns(t *testing.T) {
	s := start(t, "touch a")
	s.turn(1, "touch b")
	s.turn(5, "")
	s.turn(7, "touch c")
	s.turn(9, "")
	_, err := s.restore(redo)
	wantCode(t, err, codes.FailedPrecondition)
	for range 2 {
		s.move(t, undo, 7, "a b")
		s.move(t, undo, 1, "a")
		_, err = s.restore(undo)
		wantCode(t, err, codes.FailedPrecondition)
		s.move(t, redo, 1, "a b")
		s.move(t, redo, 7, "a b c")
	}
	same(t, must(s.diff(true)), "")
}

func TestACallerThatNeverEndsItsTurnsCanUndoThem(t *testing.T) {
	s := start(t, "")
	for turn, script := range []string{"touch a", "touch b"} {
		must(s.snapshot(int32(turn + 1)))
		s.sh(script)
	}
	s.move(t, undo, 2, "a")
	s.move(t, undo, 1, "")
}

func TestForgottenSnapshotsMayWaitForOneCollection(t *testing.T) {
	s := start(t, "echo 1 > a")
	s.turn(1, "echo 2 > a")
	must(s.Forget(ctx, &sandboxv1.ForgetRequest{SessionId: s.id, DeferCollection: true}))
	same(t, strings.Contains(s.kept(), "objects/"), true)
	must(s.CollectGarbage(ctx, &sandboxv1.CollectGarbageRequest{}))
	same(t, s.kept(), "")
}

func TestEditsBetweenAnUndoAndARedoAreNotLost(t *testing.T) {
	s := start(t, "")
	s.turn(1, "touch a")
	s.move(t, undo, 1, "")
	s.sh("touch mine")
	s.move(t, redo, 1, "a mine")
	s.move(t, undo, 1, "mine")
}

func TestANewTurnEndsRedoAndARetryKeepsItsSnapshot(t *testing.T) {
	s := start(t, "")
	s.turn(1, "touch a")
	s.turn(1, "touch b")
	s.move(t, undo, 1, "")
	s.turn(4, "touch c")
	_, err := s.restore(redo)
	wantCode(t, err, codes.FailedPrecondition)
	s.move(t, undo, 4, "")
}

func TestDiffCoversTheSessionOrItsLastTurn(t *testing.T) {
	s := start(t, "")
	_, err := s.diff(false)
	wantCode(t, err, codes.FailedPrecondition)
	s.turn(1, "seq 100000 > long")
	s.turn(3, "echo x > b; mkfifo pipe")
	const last = "diff --git a/b b/b\nnew file mode 100644\n--- /dev/null\n+++ b/b\n@@ -0,0 +1 @@\n+x\n"
	s.sh("chmod 644 b")
	same(t, must(s.diff(true)), last+`changed, but not compared: "pipe" (not a file, link or folder)`)
	same(t, strings.Count(must(s.diff(false)), "\n+"), 100_000+3)
}

func TestWhatCannotBeSavedIsToldOnce(t *testing.T) {
	s := start(t, "truncate -s 33M big")
	same(t, must(s.snapshot(1)), []string{`undo will leave alone: "big" (larger than 32 MiB)`})
	same(t, must(s.snapshot(2)), nil)
}

func TestARestoreOfManyOddNamesCanBeTold(t *testing.T) {
	s := start(t, "")
	s.turn(1, `touch $(seq 250) "$(printf '0\351')"`)
	restored := must(s.restore(undo))
	same(t, []int{len(restored.GetPaths()), int(restored.GetTotal())}, []int{200, 251})
	same(t, restored.GetPaths()[0], "0\uFFFD")
}

func TestAForkOutlivesItsParentAndForgetFreesEverything(t *testing.T) {
	s := start(t, "")
	s.turn(1, "echo 1 > a")
	s.turn(5, "echo 2 > b")
	whole, early := s.fork("whole", 0), s.fork("early", 4)
	s.forget()
	s.forget()
	whole.move(t, undo, 5, "a")
	whole.move(t, redo, 5, "a b")
	early.move(t, undo, 1, "b")
	check(os.RemoveAll(s.folder))
	whole.forget()
	early.forget()
	s.fork("late", 0)
	same(t, s.kept(), "")
}

func TestASessionThatMovesStartsAfresh(t *testing.T) {
	s := start(t, "mkdir old new; touch new/a")
	old, moved := s, s
	old.folder, moved.folder = s.folder+"/old", s.folder+"/new"
	old.turn(1, "touch b")
	moved.turn(3, "")
	_, err := moved.restore(undo)
	wantCode(t, err, codes.FailedPrecondition)
	same(t, s.sh("ls old new"), "new: a old: b")
}

func TestOnlyFoldersUnderARootAndRealIDsAreTaken(t *testing.T) {
	s, outside := start(t, "mkdir sub"), t.TempDir()
	for _, id := range []string{"", "../x", "a.b", strings.Repeat("x", 65)} {
		_, err := s.Forget(ctx, &sandboxv1.ForgetRequest{SessionId: id})
		wantCode(t, err, codes.InvalidArgument)
	}
	_, err := s.Checkpoint(ctx, &sandboxv1.CheckpointRequest{SessionId: s.id, Workspace: outside})
	wantCode(t, err, codes.PermissionDenied)
	_, err = s.Checkpoint(ctx, &sandboxv1.CheckpointRequest{SessionId: s.id, Upload: ".."})
	wantCode(t, err, codes.InvalidArgument)

	must(s.Checkpoint(ctx, &sandboxv1.CheckpointRequest{SessionId: s.id, Workspace: s.folder + "/sub"}))
	s.sh("rmdir sub; ln -s '" + outside + "' sub; touch sub/mine")
	_, err = s.restore(undo)
	wantCode(t, err, codes.PermissionDenied)
	same(t, s.sh("ls sub/"), "mine")
}

func TestAnUploadHasSnapshotsAndLastsAsLongAsItsSessions(t *testing.T) {
	local := start(t, "seq 100000 > a")
	s := must(local.send(local.archive()))
	s.turn(1, "mkdir cache; touch cache/x; chmod 555 cache")
	fork := s.fork("fork", 0)
	s.forget()
	same(t, strings.Contains(must(fork.diff(false)), "cache/x"), true)

	archive := must(io.ReadAll(workspace.ChunkReader(must(s.Download(ctx, &sandboxv1.DownloadRequest{Upload: s.upload})).Recv)))
	back := local
	back.folder = t.TempDir()
	check(workspace.Unpack(ctx, bytes.NewReader(archive), back.folder))
	same(t, back.sh("ls cache; cksum a"), "x "+local.sh("cksum a"))

	fork.forget()
	same(t, s.kept(), "")
	_, err := must(s.Download(ctx, &sandboxv1.DownloadRequest{Upload: s.upload})).Recv()
	wantCode(t, err, codes.FailedPrecondition)
}

func TestABadUploadLeavesNothing(t *testing.T) {
	s := start(t, "seq 10000 > a")
	_, err := s.send(s.archive()[:20_000])
	wantCode(t, err, codes.InvalidArgument)
	s.sh("ln -s .. up")
	_, err = s.send(s.archive())
	wantCode(t, err, codes.InvalidArgument)
	same(t, s.kept(), "")
}

func TestAnUploadThatNoSessionClaimsGoesAfterADay(t *testing.T) {
	s := start(t, "touch a")
	claimed, stale, recent := must(s.send(s.archive())), must(s.send(s.archive())), must(s.send(s.archive()))
	claimed.turn(1, "")
	for _, upload := range []string{claimed.upload, stale.upload} {
		check(os.Chtimes(filepath.Join(s.data, "claims", upload), time.Time{}, time.Now().Add(-25*time.Hour)))
	}
	must(s.send(s.archive()))
	same(t, claimed.sh("ls")+recent.sh("ls"), "aa")
	same(t, strings.Contains(s.kept(), stale.upload), false)
}
