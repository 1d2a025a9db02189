package store_test

import (
	"bytes"
	"context"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/test/bufconn"

	"github.com/longhaul/longhaul/internal/rpc"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	"github.com/longhaul/longhaul/services/store"
)

func TestEverythingIsForItsOwnerOnly(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows has no modes")
	}
	dir := filepath.Join(t.TempDir(), "odd ?#%41 name")
	check(os.Mkdir(dir, 0o755))
	c := start(t, dir)
	check(must(c.lease(c.create())).append(prompt("secret")))
	must(os.Stat(filepath.Join(dir, "agent.db-wal")))
	check(filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has the mode %v", path, info.Mode())
		}
		return err
	}))
}

func edit(path string, change func([]byte) []byte) {
	check(os.WriteFile(path, change(must(os.ReadFile(path))), 0o600))
}

func TestAnUnusableDatabaseIsRefusedAndLeftAlone(t *testing.T) {
	for name, test := range map[string]struct {
		sql   string
		spoil func([]byte) []byte
		want  string
	}{
		"newer":       {sql: "INSERT INTO goose_db_version (version_id, is_applied) VALUES (99, 1)", want: "newer Longhaul"},
		"foreign":     {sql: "PRAGMA application_id = 0", want: "not a Longhaul database"},
		"garbage":     {spoil: func([]byte) []byte { return bytes.Repeat([]byte("text"), 500) }, want: "damaged"},
		"truncated":   {spoil: func(file []byte) []byte { return file[:len(file)/2] }, want: "damaged"},
		"overwritten": {spoil: func(file []byte) []byte { clear(file[40960:45056]); return file }, want: "damaged"},
	} {
		t.Run(name, func(t *testing.T) {
			c := start(t, t.TempDir())
			c.create(sampleLog()...)
			c.stop()
			path := filepath.Join(c.dir, "agent.db")
			if test.spoil != nil {
				edit(path, test.spoil)
			} else {
				query(c.dir, test.sql)
			}
			before := must(os.ReadFile(path))
			listener := bufconn.Listen(1024)
			defer listener.Close()
			err := store.Serve(t.Context(), listener, store.Config{DataDir: c.dir})
			if err == nil || !strings.Contains(err.Error(), test.want) || !strings.Contains(err.Error(), path) {
				t.Errorf("got %v, want %q", err, test.want)
			}
			if !bytes.Equal(must(os.ReadFile(path)), before) {
				t.Error("the file was changed")
			}
			go func() { _, _ = listener.Accept() }()
			check(must(listener.Dial()).Close())
		})
	}
}

func TestDamageThatIsMetLaterStopsAllWrites(t *testing.T) {
	c := start(t, t.TempDir())
	id := c.create(sampleLog()...)
	query(c.dir, "UPDATE records SET body = x'ff' WHERE number = 1")
	_, err := c.read(&storev1.ReadLogRequest{SessionId: id})
	wantCode(t, err, codes.DataLoss)
	_, err = c.tryCreate("/project")
	wantCode(t, err, codes.DataLoss)
}

func TestABackupOfABusyStoreIsWhole(t *testing.T) {
	c := start(t, t.TempDir())
	w := must(c.lease(c.create(result("bash", strings.Repeat("needle ", 50_000)))))
	var writing sync.WaitGroup
	writing.Go(func() {
		for range 100 {
			check(w.append(call("bash", "{}"), result("bash", "out")))
		}
	})
	var copied []byte
	for response, err := range rpc.Each(must(c.Backup(t.Context(), &storev1.BackupRequest{}))) {
		check(err)
		copied = append(copied, response.GetChunk()...)
	}
	writing.Wait()
	dir := t.TempDir()
	check(os.WriteFile(filepath.Join(dir, "agent.db"), copied, 0o644))
	restored := start(t, dir)
	log := restored.log(w.id)
	same(t, len(log)%2, 1)
	same(t, log, c.log(w.id)[:len(log)])
	same(t, len(restored.search(w.id, "needle")), 1)
	check(must(restored.lease(w.id)).append(prompt("on")))
	same(t, query(dir, "PRAGMA integrity_check"), []string{"ok"})
	same(t, query(dir, "PRAGMA journal_mode"), []string{"wal"})
}

// Start-up checks every page only of a small file.
func TestALargeDatabaseThatWasCutShortIsRefusedToo(t *testing.T) {
	c := start(t, t.TempDir())
	c.create(result("bash", strings.Repeat("x", 4<<20)))
	c.stop()
	edit(filepath.Join(c.dir, "agent.db"), func(file []byte) []byte { return file[:len(file)-8192] })
	listener := bufconn.Listen(1024)
	defer listener.Close()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := store.Serve(ctx, listener, store.Config{DataDir: c.dir}); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Errorf("got %v", err)
	}
}
