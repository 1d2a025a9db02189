package sqlite

import (
	"errors"
	"fmt"
	"path/filepath"
	"syscall"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/longhaul/longhaul/internal/transcript"
	"github.com/longhaul/longhaul/services/store/internal/database"
)

// Explain gives a failure of SQLite or the disk its kind and its mend.
func (db *Engine) Explain(err error) error {
	if finding, ok := errors.AsType[database.Damage](err); ok {
		return db.damage(string(finding))
	}
	code := 0
	if failure, ok := errors.AsType[*sqlite.Error](err); ok {
		code = failure.Code()
	}
	switch primary := code & 0xff; {
	// SQLite has a code of its own for a WAL index that finds no room.
	case primary == sqlite3.SQLITE_FULL, code == sqlite3.SQLITE_IOERR_SHMSIZE, errors.Is(err, syscall.ENOSPC):
		return fmt.Errorf("%w; nothing stored is lost, so free some space for %s and try again", database.ErrFull, filepath.Dir(db.path))
	case primary == sqlite3.SQLITE_CORRUPT, primary == sqlite3.SQLITE_NOTADB:
		return db.damage(err.Error())
	case primary == sqlite3.SQLITE_BUSY:
		return fmt.Errorf("%w; close whatever has a transaction open on %s", database.ErrBusy, db.path)
	}
	return err
}

func (db *Engine) damage(finding string) error {
	err := fmt.Errorf("%w (%s); move %s* away to start afresh, or put a backup in its place", database.ErrDamaged, transcript.Line(finding, 120), db.path)
	db.damaged.CompareAndSwap(nil, &err)
	return err
}
