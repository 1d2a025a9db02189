package folders_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/workspace"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd/internal/clones"
	"github.com/longhaul/longhaul/services/sandboxd/internal/folders"
)

// replicas sends each call to the next of several servers, which share nothing but a data folder.
type replicas struct {
	conns []*grpc.ClientConn
	calls atomic.Int64
}

func (r *replicas) next() *grpc.ClientConn { return r.conns[int(r.calls.Add(1))%len(r.conns)] }

func (r *replicas) Invoke(ctx context.Context, method string, request, response any, options ...grpc.CallOption) error {
	return r.next().Invoke(ctx, method, request, response, options...)
}

func (r *replicas) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	return r.next().NewStream(ctx, desc, method, options...)
}

func serveTwice(t *testing.T, data string, locate folders.Locate) *replicas {
	r := &replicas{}
	for range 2 {
		listener, conn, err := rpc.InMemory()
		check(err)
		server := folders.New(data, locate)
		server.HasProcesses = func(context.Context, string) bool { return false }
		var served sync.WaitGroup
		served.Go(func() {
			check(rpc.Serve(t.Context(), listener, func(registrar grpc.ServiceRegistrar) {
				sandboxv1.RegisterWorkspaceServiceServer(registrar, server)
				sandboxv1.RegisterCloneServiceServer(registrar, clones.New(data))
			}))
		})
		t.Cleanup(func() {
			conn.Close()
			served.Wait()
		})
		r.conns = append(r.conns, conn)
	}
	return r
}

// together makes several calls at once, none of which may fail.
func together(t *testing.T, count int, call func(i int) error) {
	t.Helper()
	var calling sync.WaitGroup
	for i := range count {
		calling.Go(func() {
			if err := call(i); err != nil {
				t.Error(err)
			}
		})
	}
	if calling.Wait(); t.Failed() {
		t.FailNow()
	}
}

func failure[T any](_ T, err error) error { return err }

func TestRetriesThatOverlapOnTwoReplicasCountOnce(t *testing.T) {
	s := start(t, "touch $(seq 200)")
	for turn := range int32(5) {
		together(t, 4, func(int) error { return failure(s.snapshot(turn + 1)) })
		s.sh(fmt.Sprint("touch new", turn))
		together(t, 4, func(int) error {
			return failure(s.EndTurn(ctx, &sandboxv1.EndTurnRequest{SessionId: s.id, Turn: turn + 1}))
		})
	}
	var undone [6]atomic.Int32
	together(t, 5, func(int) error {
		restored, err := s.restore(undo)
		undone[restored.GetTurn()].Add(restored.GetTotal())
		return err
	})
	for turn := 1; turn <= 5; turn++ {
		same(t, undone[turn].Load(), 1)
	}
	same(t, s.sh("ls | wc -l"), "200")
	together(t, 4, func(int) error { return failure(s.Forget(ctx, &sandboxv1.ForgetRequest{SessionId: s.id})) })
	same(t, s.kept(), "")
}

func TestAForkThatRacesWithItsParentsRemovalHasAllOrNothing(t *testing.T) {
	local := start(t, "echo 1 > a")
	for range 20 {
		s := must(local.send(local.archive()))
		s.turn(1, "echo 2 > a")
		fork := s
		fork.id = "fork"
		together(t, 3, func(i int) error {
			switch i {
			case 0:
				return failure(s.Fork(ctx, &sandboxv1.ForkRequest{SessionId: s.id, NewSessionId: fork.id}))
			case 1:
				return failure(s.Forget(ctx, &sandboxv1.ForgetRequest{SessionId: s.id}))
			}
			return failure(s.CollectGarbage(ctx, &sandboxv1.CollectGarbageRequest{}))
		})
		if _, err := fork.restore(undo); err == nil {
			same(t, fork.sh("cat a"), "1")
		} else if !strings.Contains(err.Error(), "has no snapshot") {
			t.Fatal(err)
		}
		fork.forget()
		same(t, s.kept(), "")
	}
}

func TestAnUploadStaysWhileAnotherProcessClaimsIt(t *testing.T) {
	local := start(t, "touch a")
	s := must(local.send(local.archive()))
	s.turn(1, "")
	claims := filepath.Join(s.data, "claims", s.upload)
	claiming := must(workspace.LockPath(ctx, claims))
	soon, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
	defer cancel()
	wantCode(t, failure(s.Forget(soon, &sandboxv1.ForgetRequest{SessionId: s.id})), codes.DeadlineExceeded)
	check(os.WriteFile(filepath.Join(claims, "other"), nil, 0o600))
	claiming.Unlock()
	s.forget()
	same(t, s.sh("ls"), "a")
}

func TestProtectionHoldsAcrossReplicas(t *testing.T) {
	s := start(t, "mkdir tests; cd tests; touch $(seq 100)")
	spec := &sandboxv1.Spec{Workspace: s.folder}
	for range 3 {
		together(t, 4, func(int) error {
			return failure(s.Protect(ctx, &sandboxv1.ProtectRequest{SessionId: s.id, Spec: spec, Patterns: []string{"tests/"}}))
		})
		s.sh("echo passes >> tests/1")
		together(t, 4, func(int) error {
			ended, err := s.EndProtectedTurn(ctx, &sandboxv1.EndProtectedTurnRequest{SessionId: s.id, Spec: spec})
			if total := ended.GetChanges().GetTotal(); err == nil && total != 1 {
				return fmt.Errorf("%d protected files have changed, want 1", total)
			}
			return err
		})
	}
	together(t, 4, func(int) error {
		return failure(s.Fork(ctx, &sandboxv1.ForkRequest{SessionId: s.id, NewSessionId: "fork"}))
	})
	ended := must(s.EndProtectedTurn(ctx, &sandboxv1.EndProtectedTurnRequest{SessionId: "fork", Spec: spec}))
	same(t, ended.GetChanges().GetTotal(), 1)
}

const stuckDataVariable = "LONGHAUL_TEST_STUCK_DATA"

func TestAKilledReplicaHoldsNothing(t *testing.T) {
	if data := os.Getenv(stuckDataVariable); data != "" {
		// This is the replica. It stays in its call until it is killed, or the test has gone.
		stuck := folders.New(data, func(string, string) (string, error) {
			fmt.Println("in the call")
			_, _ = io.Copy(io.Discard, os.Stdin)
			return "", io.EOF
		})
		_, _ = stuck.Checkpoint(ctx, &sandboxv1.CheckpointRequest{SessionId: "one", Turn: 2})
		return
	}
	s := start(t, "")
	s.turn(1, "touch a")
	replica := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$")
	replica.Env = append(os.Environ(), stuckDataVariable+"="+s.data)
	defer must(replica.StdinPipe()).Close()
	output := bufio.NewReader(must(replica.StdoutPipe()))
	check(replica.Start())
	same(t, must(output.ReadString('\n')), "in the call\n")

	saving := func() bool {
		return must(s.GetSnapshotProgress(ctx, &sandboxv1.GetSnapshotProgressRequest{SessionId: s.id})).GetProgress() != nil
	}
	same(t, saving(), true)
	soon, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
	defer cancel()
	wantCode(t, failure(s.Restore(soon, &sandboxv1.RestoreRequest{SessionId: s.id})), codes.DeadlineExceeded)
	other := s
	other.id = "other"
	other.turn(1, "")
	other.forget()

	check(replica.Process.Kill())
	_ = replica.Wait()
	same(t, saving(), false)
	s.turn(2, "touch b")
	s.move(t, undo, 2, "a")
	s.move(t, undo, 1, "")
}

func TestAClonesCallsMayOverlapOnTwoReplicas(t *testing.T) {
	s := start(t, "")
	must(s.clones.CreateClone(ctx, &sandboxv1.CreateCloneRequest{Id: "parent"}))
	s.folder = must(clones.Files(s.data, "parent"))
	s.sh("mkdir .git; cd .git; touch $(seq 300)")
	create := &sandboxv1.CreateCloneRequest{Id: "fork", From: "parent", Clone: &sandboxv1.Clone{Agreed: new("first")}}
	for range 3 {
		together(t, 4, func(int) error { return failure(s.clones.CreateClone(ctx, create)) })
		same(t, len(must(os.ReadDir(filepath.Join(must(clones.Files(s.data, "fork")), ".git")))), 300)
		together(t, 4, func(i int) error {
			commit := fmt.Sprint(i)
			record := &sandboxv1.Clone{Work: &sandboxv1.CloneWork{Tip: commit}, Agreed: &commit, Delivered: &commit}
			return failure(s.clones.UpdateClone(ctx, &sandboxv1.UpdateCloneRequest{Id: "fork", Clone: record}))
		})
		record := must(s.clones.GetClone(ctx, &sandboxv1.GetCloneRequest{Id: "fork"})).GetClone()
		same(t, []string{record.GetAgreed(), record.GetDelivered()}, []string{record.GetWork().GetTip(), record.GetWork().GetTip()})
		together(t, 4, func(int) error { return failure(s.clones.DeleteClone(ctx, &sandboxv1.DeleteCloneRequest{Id: "fork"})) })
		same(t, len(must(os.ReadDir(filepath.Join(s.data, "clones")))), 1)
	}
}

func TestACloneIsNotMadeFromHalfOfOneThatIsDeleted(t *testing.T) {
	s := start(t, "")
	must(s.clones.CreateClone(ctx, &sandboxv1.CreateCloneRequest{Id: "parent"}))
	s.folder = must(clones.Files(s.data, "parent"))
	s.sh("mkdir .git; cd .git; touch $(seq 2000)")
	var created atomic.Bool
	together(t, 2, func(i int) error {
		if i == 0 {
			defer created.Store(true)
			if _, err := s.clones.CreateClone(ctx, &sandboxv1.CreateCloneRequest{Id: "fork", From: "parent"}); status.Code(err) != codes.NotFound {
				return err
			}
			return nil
		}
		for !created.Load() && failure(os.Stat(filepath.Join(s.data, "clones/fork.draft/files/.git/1"))) != nil {
			time.Sleep(time.Millisecond)
		}
		return failure(s.clones.DeleteClone(ctx, &sandboxv1.DeleteCloneRequest{Id: "parent"}))
	})
	if files, err := clones.Files(s.data, "fork"); err == nil {
		same(t, len(must(os.ReadDir(filepath.Join(files, ".git")))), 2000)
	}
}

func TestAPackIsTakenFromAnotherReplicaThanStoredIt(t *testing.T) {
	s := start(t, "")
	stream := must(s.clones.StorePack(ctx))
	check(stream.Send(&sandboxv1.StorePackRequest{Chunk: []byte("objects")}))
	pack := must(s.clones.TakePack(ctx, &sandboxv1.TakePackRequest{Pack: must(stream.CloseAndRecv()).GetPack()}))
	same(t, string(must(io.ReadAll(workspace.ChunkReader(pack.Recv)))), "objects")
	same(t, s.kept(), "")
}
