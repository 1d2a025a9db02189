//go:build unix

package store_test

import (
	"bytes"
	"context"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/pgtest"
	"github.com/longhaul/longhaul/internal/rpc"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/store/internal/database"
	"github.com/longhaul/longhaul/services/store/internal/lease"
	"github.com/longhaul/longhaul/services/store/internal/postgres"
)

// startProcess starts a replica that can be killed or frozen.
func startProcess(t *testing.T, url string) (*client, *os.Process) {
	dir := must(os.MkdirTemp("", "store")) // A socket's path must be short.
	address := "unix:" + filepath.Join(dir, "s")
	command := exec.CommandContext(t.Context(), must(os.Executable()))
	command.Env = append(os.Environ(), replicaVariable+"="+address+" "+url)
	must(command.StdinPipe())
	check(command.Start())
	conn := must(rpc.Dial(address, grpc.WithDefaultCallOptions(grpc.WaitForReady(true))))
	t.Cleanup(func() {
		_, _, _ = conn.Close(), command.Wait(), os.RemoveAll(dir)
	})
	return &client{StoreServiceClient: storev1.NewStoreServiceClient(conn)}, command.Process
}

// hold takes a lease on a turn that awaits a takeover. end waits for the end of its stream.
func (c *client) hold(t *testing.T, id string) (w *writer, end func() error) {
	ctx, release := context.WithTimeout(t.Context(), 2*time.Minute)
	stream := must(c.Lease(ctx, &storev1.LeaseRequest{SessionId: id, Holder: "first"}))
	w = &writer{store: c, id: id, fence: must(stream.Recv()).GetFence(), release: release}
	check(w.append(detachedTurn()...))
	return w, func() error {
		_, err := stream.Recv()
		return err
	}
}

// network stands between a replica and PostgreSQL.
type network struct {
	url string
	// silent makes it pass nothing on, not even the end of a connection.
	silent atomic.Bool
	// losesCommit makes it break the next connection on which a commit is acknowledged.
	losesCommit atomic.Bool
}

func newNetwork(t *testing.T, server *pgtest.Server, url string) *network {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	t.Cleanup(func() { listener.Close() })
	n := &network{url: strings.Replace(url, server.Address, listener.Addr().String(), 1)}
	pass := func(from, to net.Conn) {
		defer to.Close()
		for buffer := make([]byte, 64<<10); ; {
			size, err := from.Read(buffer)
			for n.silent.Load() && t.Context().Err() == nil {
				time.Sleep(10 * time.Millisecond)
			}
			if err != nil || bytes.Contains(buffer[:size], []byte("C\x00\x00\x00\x0bCOMMIT")) && n.losesCommit.Swap(false) {
				return
			}
			_, _ = to.Write(buffer[:size])
		}
	}
	go func() {
		for near, err := listener.Accept(); err == nil; near, err = listener.Accept() {
			far := must(net.Dial("tcp", server.Address))
			go pass(near, far)
			go pass(far, near)
		}
	}()
	return n
}

func TestAKilledReplicasLeasesAreFree(t *testing.T) {
	c := startReplicas(t, postgresServer(t).NewDatabase(t), 1)
	doomed, process := startProcess(t, c.url)
	w, _ := doomed.hold(t, c.create())
	same(t, c.describe(w.id).GetHolder(), "first")
	same(t, len(c.abandoned()), 0)
	check(process.Kill())
	// A lease waits for a second, which is far less than the server's patience with a silent replica.
	next := must(c.lease(w.id))
	same(t, next.fence, w.fence+1)
}

func TestAReplicaThatIsFrozenOrCutOffLosesItsLeasesAndLocks(t *testing.T) {
	server := postgresServer(t)
	c := startReplicas(t, server.NewDatabase(t), 1)
	frozen, process := startProcess(t, c.url)
	network := newNetwork(t, server, c.url)
	cutOff := startReplicas(t, network.url, 1)
	first, firstEnd := frozen.hold(t, c.create())
	second, secondEnd := cutOff.hold(t, c.create())
	renewed, _ := frozen.hold(t, c.create())

	// This one stops in the middle of a transaction.
	locked, stalled := must(c.lease(c.create())), must(postgres.Open(t.Context(), c.url))
	defer stalled.Close()
	err := stalled.Transact(locked.id, func(tx database.Tx) error {
		must(database.All[int](tx, "SELECT 1"))
		check(process.Signal(syscall.SIGSTOP))
		network.silent.Store(true)
		silentSince := time.Now()

		_, err := c.lease(renewed.id)
		wantCode(t, err, codes.FailedPrecondition)
		check(must(c.renew(renewed.id, renewed.fence)).append(prompt("at once")))
		same(t, c.get(first.id).GetInUse(), true)

		wantCode(t, second.append(prompt("into the void")), codes.Unavailable)
		wantCode(t, secondEnd(), codes.Unavailable)
		check(locked.append(prompt("after the lock")))
		eventually(t, "both are abandoned", func() bool { return slices.Equal(c.abandoned(), []string{first.id, second.id}) })
		if time.Since(silentSince) < rpc.MaxSilence*3/4 {
			t.Error("the leases lapsed before their writers could have found their replicas gone")
		}
		return nil
	})
	if err == nil {
		t.Fatal("the stalled transaction was committed")
	}

	check(process.Signal(syscall.SIGCONT))
	network.silent.Store(false)
	wantCode(t, firstEnd(), codes.Unavailable)
	for _, w := range []*writer{first, second} {
		untilAvailable(t, func() error {
			_, err := w.store.renew(w.id, w.fence)
			return err
		})
	}
	same(t, len(c.abandoned()), 0)
	same(t, c.get(renewed.id).GetInUse(), true)
}

func TestARenewalReplacesOnlyItsOwnLease(t *testing.T) {
	c := startReplicas(t, postgresServer(t).NewDatabase(t), 2)
	engine := must(postgres.Open(t.Context(), c.url))
	defer engine.Close()
	w, _ := c.hold(t, c.create())
	old := must(engine.Try(lease.Claim{SessionID: w.id, Renew: w.fence}))
	renewed := must(c.renew(w.id, w.fence))
	old.Release()
	same(t, c.get(w.id).GetInUse(), true)

	// Another writer has the lease, and has yet to raise the fence.
	renewed.release()
	must(lease.Take(t.Context(), engine, lease.Claim{SessionID: w.id}, time.Now().Add(time.Minute)))
	for _, fence := range []int64{w.fence, w.fence + 1} {
		_, err := c.renew(w.id, fence)
		wantCode(t, err, codes.FailedPrecondition)
	}
}

func TestTenThousandLeasesTakeOneLockAndOneConnection(t *testing.T) {
	c := &client{url: postgresServer(t).NewDatabase(t)}
	engine := must(postgres.Open(t.Context(), c.url))
	defer engine.Close()
	var ids []string
	for i := range 10_000 {
		ids = append(ids, fmt.Sprint(i))
		must(engine.Try(lease.Claim{SessionID: ids[i]}))
	}
	same(t, c.query(t, "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'longhaul-store'"), []string{"1"})
	same(t, c.query(t, "SELECT count(*) FROM pg_locks JOIN pg_database d ON d.oid = database WHERE locktype = 'advisory' AND datname = current_database()"), []string{"1"})
	same(t, len(must(engine.Holders(ids))), len(ids))
}

// untilAvailable retries as an orchestrator does, and tells whether it had to.
func untilAvailable(t *testing.T, call func() error) (retried bool) {
	for deadline := time.Now().Add(2 * time.Minute); ; time.Sleep(20 * time.Millisecond) {
		err := call()
		if status.Code(err) != codes.Unavailable || time.Now().After(deadline) {
			if err != nil {
				t.Error(err)
			}
			return retried
		}
		retried = true
	}
}

func billedStep(number int32) *storev1.AppendRequest {
	return &storev1.AppendRequest{
		Records: numbered(number, reply(numberedText(number))),
		Charges: []*transcriptv1.Charge{{Id: fmt.Sprint(number), Usage: &transcriptv1.Usage{InputTokens: 10}}},
	}
}

func (c *client) wantBilledSteps(t *testing.T, id string, steps int32) {
	log := c.log(id)
	same(t, len(log), int(steps))
	for _, record := range log {
		same(t, record.GetMessage().GetText(), numberedText(record.GetNumber()))
	}
	totals := &transcriptv1.Totals{Requests: steps, UnpricedRequests: steps, InputTokens: 10 * int64(steps)}
	same(t, c.get(id).GetTotals(), totals)
	same(t, c.describe(id).GetTurns()[0].GetTotals(), totals)
	same(t, c.search(id, fmt.Sprint("word", steps))[0].GetNumber(), steps)
}

func TestAnAppendWhoseCommitWasNotAcknowledgedCountsOnce(t *testing.T) {
	server := postgresServer(t)
	network := newNetwork(t, server, server.NewDatabase(t))
	c := startReplicas(t, network.url, 1)
	w := must(c.lease(c.create()))
	network.losesCommit.Store(true)
	wantCode(t, w.send(billedStep(1)), codes.Unavailable)
	c.wantBilledSteps(t, w.id, 1)
	check(w.send(billedStep(1)))
	c.wantBilledSteps(t, w.id, 1)
}

func TestARestartOrAKillOfPostgreSQLUnderAppendsLosesNothing(t *testing.T) {
	// A server that is set to acknowledge too early is overruled.
	server := pgtest.Start(t, "fsync=off", "synchronous_commit=off", "wal_writer_delay=10s")
	c := startReplicas(t, server.URL, 2)
	idle, idleEnd := c.hold(t, c.create())
	writers := make([]*writer, 4)
	var appended, retried atomic.Int64
	var writing sync.WaitGroup
	ctx, stop := context.WithCancel(t.Context())
	defer writing.Wait()
	defer stop()
	for i := range writers {
		w := must(c.lease(c.create()))
		writers[i] = w
		writing.Go(func() {
			for ; ctx.Err() == nil && !t.Failed(); w.last++ {
				if untilAvailable(t, func() error { return w.send(billedStep(w.last + 1)) }) {
					retried.Add(1)
				}
				appended.Add(1)
			}
		})
	}
	goOn := func() {
		target := appended.Load() + 40
		eventually(t, "the writers go on", func() bool { return appended.Load() >= target || t.Failed() })
	}
	for i, end := range []func(){server.Stop, server.Kill, server.Kill} {
		goOn()
		end()
		_, err := c.GetSession(t.Context(), &storev1.GetSessionRequest{SessionId: idle.id})
		wantCode(t, err, codes.Unavailable)
		if i == 0 {
			wantCode(t, idleEnd(), codes.Unavailable)
		}
		server.Restart(t)
	}
	goOn()
	stop()
	writing.Wait()
	if retried.Load() == 0 {
		t.Fatal("no append met an outage")
	}
	c = startReplicas(t, server.URL, 1)
	for _, w := range writers {
		c.wantBilledSteps(t, w.id, w.last)
	}
	same(t, c.abandoned(), []string{idle.id})
	check(must(c.renew(idle.id, idle.fence)).append(prompt("on")))
}
