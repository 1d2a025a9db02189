package sqlite

import (
	"context"
	"io"
	"os"
	"time"

	"github.com/gofrs/flock"
)

// Backup writes a consistent copy of the database, while writers go on.
func (db *Engine) Backup(ctx context.Context, to io.Writer) error {
	// Backups take turns at one scratch file, so that killed ones do not pile up.
	turn := flock.New(db.path + ".backup.lock")
	if _, err := turn.TryLockContext(ctx, 50*time.Millisecond); err != nil {
		return db.Explain(err)
	}
	defer turn.Close()
	scratch, err := os.OpenFile(db.path+".backup.tmp", os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return db.Explain(err)
	}
	defer os.Remove(scratch.Name())
	defer scratch.Close()
	if _, err := db.readers.ExecContext(ctx, "VACUUM INTO ?", scratch.Name()); err != nil {
		return db.Explain(err)
	}
	_, err = io.Copy(to, scratch)
	return err
}
