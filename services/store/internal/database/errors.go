package database

import (
	"database/sql"
	"errors"
	"fmt"
	"path/filepath"
	"syscall"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/longhaul/longhaul/internal/transcript"
)

// The kinds of failure. Each starts a message that is fit to show to a user.
var (
	ErrNotFound = errors.New("no such session")
	ErrInvalid  = errors.New("bad request")
	ErrPastEnd  = errors.New("no such record")
	ErrChild    = errors.New("the session is a sub-agent or a reviewer")
	ErrConflict = errors.New("another writer has been at this session")
	ErrBusy     = errors.New("another program keeps the database locked")
	ErrFull     = errors.New("the disk is full")
	ErrDamaged  = errors.New("the database is damaged")
)

// explain gives a failure of SQLite or the disk its kind and its mend.
func (db *DB) explain(err error) error {
	code := 0
	if failure, ok := errors.AsType[*sqlite.Error](err); ok {
		code = failure.Code()
	}
	switch primary := code & 0xff; {
	// SQLite has a code of its own for a WAL index that finds no room.
	case primary == sqlite3.SQLITE_FULL, code == sqlite3.SQLITE_IOERR_SHMSIZE, errors.Is(err, syscall.ENOSPC):
		return fmt.Errorf("%w; nothing stored is lost, so free some space for %s and try again", ErrFull, filepath.Dir(db.path))
	case primary == sqlite3.SQLITE_CORRUPT, primary == sqlite3.SQLITE_NOTADB:
		return db.damage(err.Error())
	case primary == sqlite3.SQLITE_BUSY:
		return fmt.Errorf("%w; close whatever has a transaction open on %s", ErrBusy, db.path)
	}
	return err
}

func (db *DB) damage(finding string) error {
	err := fmt.Errorf("%w (%s); move %s* away to start afresh, or put a backup in its place", ErrDamaged, transcript.Line(finding, 120), db.path)
	db.damaged.CompareAndSwap(nil, &err)
	return err
}

// orNotFound reads a missing row as a missing session.
func orNotFound(err error, id string) error {
	if errors.Is(err, sql.ErrNoRows) {
		return fmt.Errorf("%w: %q; OrchestratorService.ListSessions shows the ones there are", ErrNotFound, transcript.Head(id, 64))
	}
	return err
}
