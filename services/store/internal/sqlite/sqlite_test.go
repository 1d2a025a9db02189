package sqlite

import (
	"errors"
	"strings"
	"testing"

	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/store/internal/database"
)

// A page limit makes SQLite fail as it does on a full disk.
func TestAFullDiskLosesNothingAndTheWriteCanBeRepeated(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	engine, err := Open(t.TempDir())
	check(err)
	defer engine.Close()
	db := database.New(engine)
	record := func(number int32, size int) *transcriptv1.Record {
		return &transcriptv1.Record{Number: number, Kind: &transcriptv1.Record_Message{Message: &transcriptv1.Message{Text: strings.Repeat("x", size)}}}
	}
	session, err := db.Create("/project", nil, []*transcriptv1.Record{record(1, 10)})
	check(err)
	_, fence, err := db.Fence(session.GetId(), 0)
	check(err)
	stored := func() (bytes int) {
		check(db.ReadLog(&storev1.ReadLogRequest{SessionId: session.GetId()}, func(record *transcriptv1.Record) error {
			bytes += len(record.GetMessage().GetText())
			return nil
		}))
		return bytes
	}
	entry := &storev1.AppendRequest{SessionId: session.GetId(), Fence: fence, Records: []*transcriptv1.Record{record(2, 10), record(3, 1e6)}}

	check(engine.Transact("", func(tx database.Tx) error { return tx.Exec("PRAGMA max_page_count = 100") }))
	if err := db.Append(entry); !errors.Is(err, database.ErrFull) || stored() != 10 {
		t.Fatalf("got %v, with %d bytes stored", err, stored())
	}
	check(engine.Transact("", func(tx database.Tx) error { return tx.Exec("PRAGMA max_page_count = 100000") }))
	if err := db.Append(entry); err != nil || stored() != 1e6+20 {
		t.Fatalf("got %v, with %d bytes stored", err, stored())
	}
}
