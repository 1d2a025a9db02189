package store_test

import (
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/store/internal/database"
	"github.com/longhaul/longhaul/services/store/internal/postgres"
	"github.com/longhaul/longhaul/services/store/internal/sqlite"
)

// populate stores some of everything, and gives the ID of a session with a child. No lease is left.
func (c *client) populate(t testing.TB) (id string) {
	id = c.create(append(sampleLog(), result("bash", oddText), call("bash", oddText), reply(oddText))...)
	must(c.SetTitle(context.Background(), &storev1.SetTitleRequest{SessionId: id, Title: oddText}))
	child := must(c.lease(c.createChild(readerOf(id, oddText), prompt("it broke"))))
	check(child.send(&storev1.AppendRequest{Charges: []*transcriptv1.Charge{{Id: oddText, Usage: &transcriptv1.Usage{InputTokens: 2e9, CostUsd: new(0.1)}}}}))
	child.release()
	c.leave(t, child.id)
	c.fork(c.leave(t, c.create(), detachedTurn()...), 0)
	c.create(prompt("a turn whose encoding is empty"), turnStart(&turn{}))
	c.create()
	return c.leave(t, id, turnEnd(&turn{Prompt: 7, Outcome: done, Answer: oddText}))
}

// everything is what the RPCs that read give. Hits are sorted, since the two databases weigh words apart.
func (c *client) everything() (answers []proto.Message) {
	answers = append(answers, &storev1.ListAbandonedSessionsResponse{SessionIds: c.abandoned()})
	for _, session := range c.listAll(&storev1.ListSessionsRequest{WithChildren: true}) {
		id := session.GetId()
		answers = append(answers, session, c.describe(id))
		for _, record := range slices.Concat(c.log(id), c.context(id), must(c.read(&storev1.ReadLogRequest{SessionId: id, DialogueOnly: true}))) {
			answers = append(answers, record)
		}
		for _, request := range []*storev1.SearchRequest{{SessionId: id}, {SessionId: id, WithChildren: true, Before: 7}, {}} {
			request.Query, request.Limit = "broke parser afterwards text", 100
			hits := must(c.Search(context.Background(), request)).GetHits()
			slices.SortFunc(hits, func(a, b *transcriptv1.SearchHit) int { return strings.Compare(a.String(), b.String()) })
			answers = append(answers, &storev1.SearchResponse{Hits: hits})
		}
	}
	return answers
}

// importInto calls meanwhile after the copy of the source has been made.
func importInto(url, path string, meanwhile func()) (postgres.Imported, error) {
	source, err := sqlite.OpenSnapshot(path)
	if err != nil {
		return postgres.Imported{}, err
	}
	defer source.Close()
	meanwhile()
	engine := must(postgres.Open(context.Background(), url))
	defer engine.Close()
	return engine.Import(context.Background(), source)
}

func files(dir string) map[string]string {
	found := map[string]string{}
	check(filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			found[path] = string(must(os.ReadFile(path)))
		}
		return err
	}))
	return found
}

func TestAnImportMovesEverything(t *testing.T) {
	server := postgresServer(t)
	sources := map[string]string{}
	for _, fixture := range must(filepath.Glob("testdata/*.sqlite")) {
		sources[filepath.Base(fixture)] = copyFixture(t, fixture)
	}
	// The writes of a store that was killed are in its WAL.
	live, killed := start(t, t.TempDir()), t.TempDir()
	live.search(live.populate(t), "broke")
	live.search("", "broke")
	check(os.CopyFS(killed, os.DirFS(live.dir)))
	sources["killed"] = killed

	for name, dir := range sources {
		t.Run(name, func(t *testing.T) {
			target, before, scratch := startReplicas(t, server.NewDatabase(t), 2), files(dir), t.TempDir()
			t.Setenv("TMPDIR", scratch)
			imported := must(importInto(target.url, filepath.Join(dir, "agent.db"), func() {}))
			same(t, files(dir), before)
			same(t, len(must(os.ReadDir(scratch))), 0)

			source := start(t, dir)
			same(t, target.everything(), source.everything())
			for _, table := range source.query(t, "SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT GLOB 'search*' AND name NOT GLOB 'sqlite_*' AND name != 'goose_db_version'") {
				count := "SELECT '" + table + "' || count(*) FROM " + table
				same(t, target.query(t, count), source.query(t, count))
			}
			const times = "SELECT time FROM charges ORDER BY time"
			same(t, target.query(t, times), source.query(t, times))
			var want postgres.Imported
			for _, session := range source.listAll(&storev1.ListSessionsRequest{WithChildren: true}) {
				want.Sessions, want.Records = want.Sessions+1, want.Records+int(session.GetLastRecord())
				w := must(target.lease(session.GetId()))
				same(t, w.fence, must(source.lease(w.id)).fence)
				check(w.append(prompt("resumed")))
				same(t, target.search(w.id, "resumed")[0].GetNumber(), w.last)
			}
			same(t, imported, want)
		})
	}
}

func TestAnImportAddsToOtherSessionsButNeverToItsOwn(t *testing.T) {
	target := startReplicas(t, postgresServer(t).NewDatabase(t), 1)
	own, source := target.create(sampleLog()...), start(t, t.TempDir())
	id := source.create(prompt("moved"))
	source.stop()
	must(importInto(target.url, source.dir, func() {}))
	same(t, target.log(own), numbered(1, sampleLog()...))
	same(t, target.search("", "moved")[0].GetSessionId(), id)

	source = source.another(t)
	source.create(prompt("later"))
	source.stop()
	before := target.everything()
	_, err := importInto(target.url, source.dir, func() {})
	wantError(t, err, "already has session "+id)
	same(t, target.everything(), before)
}

// interrupting is a source that calls interrupt once, after a number of queries.
type interrupting struct {
	postgres.Source
	queries   int
	interrupt func()
}

func (s *interrupting) Query(query string, args ...any) (database.Rows, error) {
	if s.queries--; s.queries == -1 {
		s.interrupt()
	}
	return s.Source.Query(query, args...)
}

func TestAnInterruptedImportAddsNothingAndCanBeRunAgain(t *testing.T) {
	target, source := startReplicas(t, postgresServer(t).NewDatabase(t), 1), start(t, t.TempDir())
	source.populate(t)
	// This is more than a transaction puts off, so some rows have reached the server.
	source.create(outputs(300)...)
	want := source.everything()
	source.stop()
	snapshot, engine := must(sqlite.OpenSnapshot(source.dir)), must(postgres.Open(t.Context(), target.url))
	defer snapshot.Close()
	defer engine.Close()
	for _, queries := range []int{0, 8, 100} {
		ctx, cancel := context.WithCancel(t.Context())
		_, err := engine.Import(ctx, &interrupting{snapshot, queries, cancel})
		wantError(t, err, "canceled")
		target.wantEmpty(t)
	}
	// This time another import overtakes it.
	_, err := engine.Import(t.Context(), &interrupting{snapshot, 1, func() { must(engine.Import(t.Context(), snapshot)) }})
	wantError(t, err, "another import")
	same(t, target.everything(), want)
}

func TestAnImportOfABusyOrDamagedSourceAddsNothing(t *testing.T) {
	target, source := startReplicas(t, postgresServer(t).NewDatabase(t), 1), start(t, t.TempDir())
	w := must(source.lease(source.create(outputs(300)...)))
	source.search("", "ok")
	_, err := importInto(target.url, source.dir, func() {})
	wantError(t, err, "is in use")
	w.release()
	source.leave(t, w.id)
	_, err = importInto(target.url, source.dir, func() { source.create() })
	wantError(t, err, "being written to")

	source.stop()
	query(source.dir, "UPDATE records SET body = x'ff' WHERE number = 299")
	_, err = importInto(target.url, source.dir, func() {})
	wantError(t, err, "record 299")
	query(source.dir, "INSERT INTO goose_db_version (version_id, is_applied) VALUES (99, 1)")
	_, err = importInto(target.url, source.dir, func() {})
	wantError(t, err, "newer Longhaul")
	target.wantEmpty(t)
}
