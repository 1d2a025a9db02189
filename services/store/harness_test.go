package store_test

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jmoiron/sqlx"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/pgtest"
	"github.com/longhaul/longhaul/internal/rpc"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/store"
	"github.com/longhaul/longhaul/services/store/internal/postgres"
	"github.com/longhaul/longhaul/services/store/internal/server"
)

// must unwraps a result that the test cannot go on without.
func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func wantCode(t testing.TB, err error, want codes.Code) {
	t.Helper()
	if status.Code(err) != want {
		t.Fatalf("got %v, want %v", err, want)
	}
}

// client is a store, served in this process over real gRPC.
type client struct {
	storev1.StoreServiceClient
	// Either the folder of an SQLite database, or the URL of one on PostgreSQL.
	dir, url string
	stop     func()
}

func launch(serve func(context.Context, net.Listener) error) (conn *grpc.ClientConn, stop func()) {
	listener, conn, err := rpc.InMemory()
	check(err)
	ctx, cancel := context.WithCancel(context.Background())
	var served sync.WaitGroup
	served.Go(func() { check(serve(ctx, listener)) })
	return conn, func() {
		cancel()
		served.Wait()
		_ = conn.Close()
	}
}

func serve(dir string) *client {
	conn, stop := launch(func(ctx context.Context, listener net.Listener) error {
		return store.Serve(ctx, listener, store.Config{DataDir: dir})
	})
	return &client{StoreServiceClient: storev1.NewStoreServiceClient(conn), dir: dir, stop: stop}
}

func start(t testing.TB, dir string) *client {
	c := serve(dir)
	t.Cleanup(c.stop)
	return c
}

// sharedServer is closed by TestMain.
var sharedServer *pgtest.Server

func postgresServer(t testing.TB) *pgtest.Server {
	pgtest.Require(t)
	if sharedServer == nil {
		sharedServer = must(pgtest.Launch("fsync=off"))
	}
	return sharedServer
}

// roundRobin sends each call to the next replica, as an orchestrator does.
type roundRobin struct {
	conns []*grpc.ClientConn
	calls atomic.Int64
}

func (r *roundRobin) next() *grpc.ClientConn {
	return r.conns[int(r.calls.Add(1))%len(r.conns)]
}

func (r *roundRobin) Invoke(ctx context.Context, method string, request, reply any, options ...grpc.CallOption) error {
	return r.next().Invoke(ctx, method, request, reply, options...)
}

func (r *roundRobin) NewStream(ctx context.Context, desc *grpc.StreamDesc, method string, options ...grpc.CallOption) (grpc.ClientStream, error) {
	return r.next().NewStream(ctx, desc, method, options...)
}

// startReplicas starts them all at once.
func startReplicas(t testing.TB, url string, count int) *client {
	replicas, stops := &roundRobin{conns: make([]*grpc.ClientConn, count)}, make([]func(), count)
	var starting sync.WaitGroup
	for i := range count {
		starting.Go(func() {
			engine := must(postgres.Open(t.Context(), url))
			replicas.conns[i], stops[i] = launch(func(ctx context.Context, listener net.Listener) error {
				return server.Serve(ctx, listener, engine, engine)
			})
		})
	}
	starting.Wait()
	c := &client{StoreServiceClient: storev1.NewStoreServiceClient(replicas), url: url, stop: func() {
		for _, stop := range stops {
			stop()
		}
	}}
	t.Cleanup(c.stop)
	return c
}

// onBoth runs a test of the contract on SQLite, and on two replicas that share a PostgreSQL database.
func onBoth(t *testing.T, test func(*testing.T, *client)) {
	t.Run("sqlite", func(t *testing.T) { test(t, start(t, t.TempDir())) })
	t.Run("postgres", func(t *testing.T) { test(t, startReplicas(t, postgresServer(t).NewDatabase(t), 2)) })
}

// another starts another store on the same database.
func (c *client) another(t testing.TB) *client {
	if c.url != "" {
		return startReplicas(t, c.url, 2)
	}
	return start(t, c.dir)
}

// query asks either database itself for one column.
func (c *client) query(t testing.TB, sql string) []string {
	if c.url != "" {
		return append([]string(nil), sharedServer.Query(t, c.url, sql)...)
	}
	return query(c.dir, sql)
}

// wantEmpty checks that nothing is left of any session.
func (c *client) wantEmpty(t testing.TB) {
	tables := "sessions records settings messages tool_calls compactions compacted_messages charges turns "
	if c.url != "" {
		tables += "passages"
		eventually(t, "no lease is left", func() bool { return len(c.query(t, "SELECT session_id FROM leases")) == 0 })
	} else {
		tables += "search search_queue"
		same(t, len(must(os.ReadDir(filepath.Join(c.dir, "leases")))), 0)
	}
	for _, table := range strings.Fields(tables) {
		same(t, c.query(t, "SELECT '"+table+"' || count(*) FROM "+table), []string{table + "0"})
	}
}

func (c *client) tryCreate(workspace string, records ...*transcriptv1.Record) (*transcriptv1.Session, error) {
	stream := must(c.CreateSession(context.Background()))
	check(stream.Send(&storev1.CreateSessionRequest{Workspace: workspace, Records: records}))
	response, err := stream.CloseAndRecv()
	return response.GetSession(), err
}

func (c *client) create(records ...*transcriptv1.Record) string {
	return must(c.tryCreate("/project", numbered(1, records...)...)).GetId()
}

func (c *client) get(id string) *transcriptv1.Session {
	return must(c.GetSession(context.Background(), &storev1.GetSessionRequest{SessionId: id})).GetSession()
}

func (c *client) list() []*transcriptv1.Session {
	return must(c.ListSessions(context.Background(), &storev1.ListSessionsRequest{})).GetSessions()
}

func (c *client) delete(id string) error {
	_, err := c.DeleteSession(context.Background(), &storev1.DeleteSessionRequest{SessionId: id})
	return err
}

func collect[T any, P interface {
	*T
	GetRecord() *transcriptv1.Record
}](stream rpc.Receiver[T]) (records []*transcriptv1.Record, err error) {
	for response, err := range rpc.Each(stream) {
		if err != nil {
			return nil, err
		}
		records = append(records, P(response).GetRecord())
	}
	return records, nil
}

func (c *client) read(request *storev1.ReadLogRequest) ([]*transcriptv1.Record, error) {
	return collect[storev1.ReadLogResponse](must(c.ReadLog(context.Background(), request)))
}

func (c *client) log(id string) []*transcriptv1.Record {
	return must(c.read(&storev1.ReadLogRequest{SessionId: id, WithFullText: true}))
}

func (c *client) context(id string) []*transcriptv1.Record {
	return must(collect[storev1.LoadContextResponse](must(c.LoadContext(context.Background(), &storev1.LoadContextRequest{SessionId: id}))))
}

func (c *client) search(id, query string) []*transcriptv1.SearchHit {
	return must(c.Search(context.Background(), &storev1.SearchRequest{SessionId: id, Query: query})).GetHits()
}

// writer holds a lease.
type writer struct {
	store   *client
	id      string
	fence   int64
	last    int32
	release func()
}

func (c *client) lease(id string) (*writer, error) {
	return c.renew(id, 0)
}

func (c *client) renew(id string, fence int64) (*writer, error) {
	ctx, release := context.WithCancel(context.Background())
	granted, err := must(c.Lease(ctx, &storev1.LeaseRequest{SessionId: id, Renew: fence})).Recv()
	if err != nil {
		release()
	}
	return &writer{store: c, id: id, fence: granted.GetFence(), last: granted.GetSession().GetLastRecord(), release: release}, err
}

func (w *writer) send(entry *storev1.AppendRequest) error {
	entry.SessionId, entry.Fence = w.id, w.fence
	_, err := w.store.Append(context.Background(), entry)
	return err
}

func (w *writer) append(records ...*transcriptv1.Record) error {
	err := w.send(&storev1.AppendRequest{Records: numbered(w.last+1, records...)})
	if err == nil {
		w.last += int32(len(records))
	}
	return err
}

func numbered(first int32, records ...*transcriptv1.Record) []*transcriptv1.Record {
	for i, record := range records {
		record.Number = first + int32(i)
		if message := record.GetMessage(); message != nil {
			message.Number = record.GetNumber()
		}
	}
	return records
}

func message(m *transcriptv1.Message) *transcriptv1.Record {
	return &transcriptv1.Record{Kind: &transcriptv1.Record_Message{Message: m}}
}

func prompt(text string) *transcriptv1.Record {
	return message(&transcriptv1.Message{Role: transcriptv1.Role_ROLE_USER, Text: text, Tokens: 7})
}

func call(name, arguments string) *transcriptv1.Record {
	return message(&transcriptv1.Message{Role: transcriptv1.Role_ROLE_ASSISTANT, ToolCalls: []*transcriptv1.ToolCall{{Id: "c", Name: name, Arguments: arguments}}})
}

func result(tool, fullText string) *transcriptv1.Record {
	return message(&transcriptv1.Message{Role: transcriptv1.Role_ROLE_TOOL, ToolCallId: "c", ToolName: tool, Text: "capped", FullText: fullText})
}

func settings(model string) *transcriptv1.Record {
	return &transcriptv1.Record{Kind: &transcriptv1.Record_Settings{Settings: &transcriptv1.Settings{Model: &transcriptv1.Model{Name: model}}}}
}

func compaction(c *transcriptv1.Compaction) *transcriptv1.Record {
	return &transcriptv1.Record{Kind: &transcriptv1.Record_Compaction{Compaction: c}}
}

// query asks the database itself, as a user would.
func query(dir, sql string) (rows []string) {
	db := must(sqlx.Open("sqlite", filepath.Join(dir, "agent.db")+"?_pragma=busy_timeout(60000)"))
	defer db.Close()
	check(db.Select(&rows, sql))
	return rows
}
