package pgtest_test

import (
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/longhaul/longhaul/internal/pgtest"
)

func TestAServerKeepsItsDataAcrossAStopAndAKill(t *testing.T) {
	server := pgtest.Start(t, "fsync=off")
	server.Query(t, server.URL, "CREATE TABLE kept AS SELECT 7")
	for crashes, end := range []func(){server.Stop, server.Kill} {
		end()
		if conn, err := net.Dial("tcp", server.Address); err == nil {
			conn.Close()
			t.Fatal("the server still listens")
		}
		server.Restart(t)
		if got := server.Query(t, server.URL, "TABLE kept"); !slices.Equal(got, []string{"7"}) {
			t.Fatalf("the table holds %q", got)
		}
		if got := strings.Count(server.Log(), "automatic recovery"); got != crashes {
			t.Fatalf("it recovered from %d crashes, want %d", got, crashes)
		}
	}
}
