package store_test

import (
	"context"
	"path/filepath"
	"sync"
	"testing"

	"github.com/jmoiron/sqlx"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/rpc"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/store"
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
	dir  string
	stop func()
}

func serve(dir string) *client {
	listener, conn, err := rpc.InMemory()
	check(err)
	ctx, cancel := context.WithCancel(context.Background())
	var served sync.WaitGroup
	served.Go(func() { check(store.Serve(ctx, listener, store.Config{DataDir: dir})) })
	return &client{StoreServiceClient: storev1.NewStoreServiceClient(conn), dir: dir, stop: func() {
		cancel()
		served.Wait()
		_ = conn.Close()
	}}
}

func start(t testing.TB, dir string) *client {
	c := serve(dir)
	t.Cleanup(c.stop)
	return c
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
