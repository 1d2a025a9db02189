package store_test

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/testing/protocmp"
	"google.golang.org/protobuf/types/known/timestamppb"

	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func same(t testing.TB, got, want any) {
	t.Helper()
	if diff := cmp.Diff(want, got, protocmp.Transform()); diff != "" {
		t.Fatalf("(-want +got)\n%s", diff)
	}
}

func sampleLog() []*transcriptv1.Record {
	return []*transcriptv1.Record{
		settings("small"), prompt("Fix the\nparser"), call("bash", `{"command":"make"}`), result("bash", "it broke"),
		compaction(&transcriptv1.Compaction{
			Trigger: transcriptv1.Trigger_TRIGGER_THRESHOLD, Strategy: transcriptv1.Strategy_STRATEGY_SUMMARY, Covered: []int32{2, 3}, SeenThrough: 4,
			Kept: []*transcriptv1.Kept{{Number: 4}}, Checkpoint: &transcriptv1.Checkpoint{Summary: "so far"},
		}),
		settings("large"), prompt("Go on"),
	}
}

func TestASessionDescribesItsLog(t *testing.T) {
	onBoth(t, func(t *testing.T, c *client) {
		created := must(c.tryCreate("/project", numbered(1, sampleLog()...)...))
		same(t, c.get(created.GetId()[:5]), created)
		same(t, created, &transcriptv1.Session{
			Id: created.GetId(), CreatedAt: created.GetCreatedAt(), UpdatedAt: created.GetUpdatedAt(), Totals: &transcriptv1.Totals{},
			Workspace: "/project", Title: "Fix the parser", Model: "large", LastRecord: 7, Messages: 4, Compactions: 1,
			LastTurn: &transcriptv1.Turn{Prompt: 7, Derived: true},
		})
		must(c.SetTitle(t.Context(), &storev1.SetTitleRequest{SessionId: created.GetId(), Title: "Parser'; --"}))
		check(must(c.lease(created.GetId())).append(prompt("More")))
		same(t, c.get(created.GetId()).GetTitle(), "Parser'; --")
	})
}

func TestTheTablesAnswerAUsersQueries(t *testing.T) {
	c := start(t, t.TempDir())
	c.create(sampleLog()...)
	for sql, want := range map[string][]string{
		"SELECT number || role || tokens || text FROM messages ORDER BY number": {"2user7Fix the\nparser", "3assistant0", "4tool0capped", "7user7Go on"},
		"SELECT name || (arguments ->> 'command') FROM tool_calls":              {"bashmake"},
		"SELECT triggered_by || strategy || summary FROM compactions":           {"thresholdsummaryso far"},
		"SELECT compaction || ':' || message FROM compacted_messages":           {"5:2", "5:3"},
		"SELECT model FROM settings ORDER BY number":                            {"small", "large"},
		"SELECT datetime(updated_at) > '2020' FROM sessions":                    {"1"},
		"PRAGMA journal_mode": {"wal"},
	} {
		same(t, query(c.dir, sql), want)
	}
}

func TestIDsMustNameOneSession(t *testing.T) {
	onBoth(t, func(t *testing.T, c *client) {
		seen, shared := map[string]bool{}, ""
		for shared == "" {
			initial := c.create()[:1]
			if seen[initial] {
				shared = initial
			}
			seen[initial] = true
		}
		for id, want := range map[string]codes.Code{shared: codes.InvalidArgument, "": codes.InvalidArgument, "%": codes.NotFound, "zz": codes.NotFound} {
			_, err := c.GetSession(t.Context(), &storev1.GetSessionRequest{SessionId: id})
			wantCode(t, err, want)
		}
		for _, id := range []string{shared, "../agent.db"} {
			_, err := c.lease(id)
			wantCode(t, err, codes.NotFound)
			wantCode(t, c.delete(id), codes.NotFound)
			_, err = c.read(&storev1.ReadLogRequest{SessionId: id})
			wantCode(t, err, codes.NotFound)
			_, err = c.SetTitle(t.Context(), &storev1.SetTitleRequest{SessionId: id})
			wantCode(t, err, codes.NotFound)
		}
	})
}

func TestTheListHasTheLatestFirst(t *testing.T) {
	onBoth(t, func(t *testing.T, c *client) {
		first, second, elsewhere := c.create(), c.create(), must(c.tryCreate("/other")).GetId()
		check(must(c.lease(first)).append(prompt("hello")))
		ids := func(request *storev1.ListSessionsRequest) (ids []string) {
			for _, session := range must(c.ListSessions(t.Context(), request)).GetSessions() {
				same(t, session.GetInUse(), session.GetId() == first)
				ids = append(ids, session.GetId())
			}
			return ids
		}
		same(t, ids(&storev1.ListSessionsRequest{}), []string{first, elsewhere, second})
		same(t, ids(&storev1.ListSessionsRequest{Workspace: "/project"}), []string{first, second})
		same(t, ids(&storev1.ListSessionsRequest{Limit: 1}), []string{first})
	})
}

func TestABrokenCreateStoresNothing(t *testing.T) {
	onBoth(t, func(t *testing.T, c *client) {
		for _, records := range [][]*transcriptv1.Record{
			append(numbered(1, prompt("a")), numbered(3, prompt("b"))...),
			numbered(1, prompt("a"), &transcriptv1.Record{}),
			numbered(1, settings("m"), compaction(&transcriptv1.Compaction{Covered: []int32{1}})),
		} {
			_, err := c.tryCreate("/project", records...)
			wantCode(t, err, codes.InvalidArgument)
		}
		ctx, cancel := context.WithCancel(t.Context())
		check(must(c.CreateSession(ctx)).Send(&storev1.CreateSessionRequest{Records: numbered(1, prompt("a"))}))
		// An open stream holds nobody up.
		kept := c.create()
		cancel()
		c.stop()
		same(t, c.query(t, "SELECT id FROM sessions"), []string{kept})
	})
}

func TestAForkStandsAlone(t *testing.T) {
	onBoth(t, func(t *testing.T, c *client) {
		source := c.create(sampleLog()...)
		w := must(c.lease(source))
		check(w.send(&storev1.AppendRequest{Charges: []*transcriptv1.Charge{{Id: "a"}}, Outcome: transcriptv1.Outcome_OUTCOME_DONE}))
		log := c.log(source)
		early := must(c.ForkSession(t.Context(), &storev1.ForkSessionRequest{SessionId: source, Through: 4})).GetSession()
		whole := must(c.ForkSession(t.Context(), &storev1.ForkSessionRequest{SessionId: source})).GetSession()
		_, err := c.ForkSession(t.Context(), &storev1.ForkSessionRequest{SessionId: source, Through: 8})
		wantCode(t, err, codes.OutOfRange)
		w.release()
		check(c.delete(source))

		same(t, c.log(early.GetId()), log[:4])
		same(t, c.log(whole.GetId()), log)
		same(t, whole.GetOutcome(), transcriptv1.Outcome_OUTCOME_DONE)
		same(t, c.get(early.GetId()), &transcriptv1.Session{
			Id: early.GetId(), CreatedAt: early.GetCreatedAt(), UpdatedAt: early.GetUpdatedAt(), Totals: &transcriptv1.Totals{},
			Workspace: "/project", Title: "Fix the parser", Model: "small", LastRecord: 4, Messages: 3, ForkedFrom: source, ForkedAt: 4,
			LastTurn: &transcriptv1.Turn{Prompt: 2, Steps: 1, Derived: true},
		})
		same(t, len(c.search(early.GetId(), "broke")), 1)
	})
}

func TestDeletingLeavesNothingAndGivesTheSpaceBack(t *testing.T) {
	onBoth(t, func(t *testing.T, c *client) {
		id := c.create(append(sampleLog(), result("bash", strings.Repeat("-", 2<<20)))...)
		w := must(c.lease(id))
		check(w.send(&storev1.AppendRequest{Charges: []*transcriptv1.Charge{{Id: "a"}}}))
		same(t, len(c.search("", "broke")), 1)
		check(w.append(prompt("still queued")))
		wantCode(t, c.delete(id), codes.FailedPrecondition)
		w.release()
		check(c.delete(id))
		c.wantEmpty(t)
		// The next messages get the row IDs of the deleted ones, and must not get their words.
		c.create(prompt("a"), prompt("b"), prompt("c"))
		same(t, len(c.search("", "broke")), 0)
		c.stop()
		if c.dir == "" {
			return // PostgreSQL frees the space when it vacuums.
		}
		if size := must(os.Stat(filepath.Join(c.dir, "agent.db"))).Size(); size > 1<<20 {
			t.Errorf("the file still has %d bytes", size)
		}
	})
}

func TestPruningSparesTheRecentAndTheBusy(t *testing.T) {
	onBoth(t, func(t *testing.T, c *client) {
		old, busy := c.create(), c.create()
		must(c.lease(busy))
		before := timestamppb.Now()
		c.create()
		same(t, must(c.PruneSessions(t.Context(), &storev1.PruneSessionsRequest{Before: before})).GetDeletedIds(), []string{old})
		same(t, len(c.list()), 2)
		_, err := c.PruneSessions(t.Context(), &storev1.PruneSessionsRequest{})
		wantCode(t, err, codes.InvalidArgument)
	})
}

func TestTheBillCountsEachChargeOnce(t *testing.T) {
	onBoth(t, func(t *testing.T, c *client) {
		w := must(c.lease(c.create()))
		usage := &transcriptv1.Usage{InputTokens: 2e9, CachedTokens: 3, CacheWriteTokens: 2, OutputTokens: 1, CostUsd: proto.Float64(0.25)}
		charges := []*transcriptv1.Charge{{Id: "a", Turn: 9, Usage: usage}, {Id: "b", Turn: 9, Usage: usage}, {Id: "c", Turn: 2, Usage: &transcriptv1.Usage{Estimated: true}}}
		for range 2 {
			check(w.send(&storev1.AppendRequest{Charges: charges}))
		}
		wantCode(t, w.send(&storev1.AppendRequest{Charges: []*transcriptv1.Charge{{}}}), codes.InvalidArgument)
		got := must(c.GetSession(t.Context(), &storev1.GetSessionRequest{SessionId: w.id}))
		want := &transcriptv1.Totals{Requests: 2, InputTokens: 4e9, CachedTokens: 6, CacheWriteTokens: 4, OutputTokens: 2, CostUsd: 0.5}
		same(t, got.GetTurns(), []*transcriptv1.TurnTotals{{Turn: 2, Totals: &transcriptv1.Totals{Requests: 1, UnpricedRequests: 1, EstimatedRequests: 1}}, {Turn: 9, Totals: want}})
		want.Requests, want.UnpricedRequests, want.EstimatedRequests = 3, 1, 1
		same(t, got.GetSession().GetTotals(), want)
	})
}

// Charges and sessions have no encoded body, so a new field of theirs needs a column.
func TestEveryFieldOfABillOrSessionHasAColumn(t *testing.T) {
	c := start(t, t.TempDir())
	c.list()
	for table, messages := range map[string][]proto.Message{
		"charges":  {&transcriptv1.Charge{}, &transcriptv1.Usage{}},
		"sessions": {&transcriptv1.Session{}, &transcriptv1.Totals{}},
	} {
		columns := append(query(c.dir, "SELECT name FROM pragma_table_info('"+table+"')"), "usage", "totals", "in_use", "last_turn", "parent")
		for _, m := range messages {
			fields := m.ProtoReflect().Descriptor().Fields()
			for i := range fields.Len() {
				if !slices.Contains(columns, string(fields.Get(i).Name())) {
					t.Errorf("%s has no column in %s", fields.Get(i).FullName(), table)
				}
			}
		}
	}
}

func TestASessionMovesWithItsSettings(t *testing.T) {
	onBoth(t, func(t *testing.T, c *client) {
		w := must(c.lease(c.create(settings("m"))))
		same(t, c.get(w.id).GetWorkspace(), "/project")
		moved := settings("m")
		moved.GetSettings().Sandbox = &sandboxv1.Spec{Workspace: "/moved"}
		check(w.append(moved, settings("other")))
		same(t, must(c.ListSessions(t.Context(), &storev1.ListSessionsRequest{Workspace: "/moved"})).GetSessions()[0].GetId(), w.id)
	})
}
