package store_test

import (
	"context"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/longhaul/longhaul/internal/pgtest"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	"github.com/longhaul/longhaul/services/store/internal/postgres"
)

func wantError(t testing.TB, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
		t.Fatalf("got %v, want one line with %q", err, want)
	}
}

func TestEightReplicasStartAtOnceOnAnEmptyDatabase(t *testing.T) {
	c := startReplicas(t, postgresServer(t).NewDatabase(t), 8)
	id := c.create(sampleLog()...)
	for range 8 {
		same(t, c.log(id), numbered(1, sampleLog()...))
	}
}

func TestAnUnusablePostgreSQLDatabaseIsRefusedAtOnce(t *testing.T) {
	server := postgresServer(t)
	prepared := func(migrated bool, sql string) string {
		url := server.NewDatabase(t)
		if migrated {
			startReplicas(t, url, 1).stop()
		}
		server.Query(t, url, sql)
		return url
	}
	for _, test := range []struct{ url, want string }{
		{prepared(true, "INSERT INTO longhaul_version (version_id, is_applied) VALUES (99, true)"), "newer Longhaul"},
		{prepared(true, "INSERT INTO longhaul_postgres_version (version_id, is_applied) VALUES (99, true)"), "newer Longhaul"},
		{prepared(false, "CREATE TABLE sessions (cookie text)"), "another program"},
		{server.NewDatabase(t, "ENCODING LATIN1 TEMPLATE template0"), "LATIN1"},
		{strings.Replace(server.URL, server.Password, server.Password+"x", 1), "password authentication failed"},
		{strings.Replace(server.URL, "/test1", "/missing", 1), `"missing" does not exist`},
		{strings.Replace(server.URL, "/test1", "/postgres", 1), "owner"},
		{strings.Replace(server.URL, "disable", "require", 1), "TLS"},
		{strings.Replace(server.URL, "disable", "maybe", 1), "sslmode"},
		// Read wrongly, these two still name the test's server, with the password for a database.
		{"postgres://" + server.Address + "/" + server.Password + "@" + server.Address, "percent-encode"},
		{"postgres://longhaul:a@" + server.Address + "/" + server.Password + "@" + server.Address, "percent-encode"},
		{strings.Replace(server.URL, server.Password, "%zz"+server.Password, 1), "percent-encode"},
		{"host=" + strings.Replace(server.Address, ":", " port=", 1) + " password=" + server.Password, "postgres://"},
	} {
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		_, err := postgres.Open(ctx, test.url)
		cancel()
		wantError(t, err, test.want)
		if strings.Contains(err.Error(), server.Password) {
			t.Errorf("the password is in %q", err)
		}
	}
}

func TestAStoreWaitsForPostgreSQLToStart(t *testing.T) {
	server := pgtest.Start(t, "fsync=off")
	server.Stop()
	// This stands in for the server until the store has tried once.
	listener := must(net.Listen("tcp", server.Address))
	started := make(chan *client)
	go func() { started <- startReplicas(t, "\t"+server.URL+"\r\n", 1) }()
	check(must(listener.Accept()).Close())
	check(listener.Close())
	server.Restart(t)
	same(t, len((<-started).list()), 0)
}

func TestBackupNamesPgDumpWhoseCopyIsWhole(t *testing.T) {
	server := postgresServer(t)
	c := startReplicas(t, server.NewDatabase(t), 1)
	_, err := must(c.Backup(t.Context(), &storev1.BackupRequest{})).Recv()
	wantCode(t, err, codes.FailedPrecondition)
	wantError(t, err, "pg_dump")

	id := c.populate(t)
	want := c.everything()
	held := must(c.lease(id))
	dump, url := filepath.Join(t.TempDir(), "longhaul.dump"), server.NewDatabase(t)
	must(server.Command("pg_dump", "--format=custom", "--file="+dump, c.url).Output())
	must(server.Command("pg_restore", "--no-owner", "--single-transaction", "--dbname="+url, dump).Output())
	restored := startReplicas(t, url, 1)
	same(t, restored.everything(), want)
	w := must(restored.lease(id))
	same(t, w.fence, held.fence+1)
	check(w.append(prompt("restored")))
	same(t, restored.search(id, "restored")[0].GetNumber(), w.last)
}
