package database

import (
	"database/sql"
	"errors"
	"fmt"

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
	ErrDown     = errors.New("the database is unavailable")
	ErrNoBackup = errors.New("the store cannot back up this database")
	ErrFull     = errors.New("the disk is full")
	ErrDamaged  = errors.New("the database is damaged")
)

// Damage says what was found wrong with the stored data. Engine.Explain makes it an ErrDamaged.
type Damage string

func (d Damage) Error() string { return string(d) }

// orNotFound reads a missing row as a missing session.
func orNotFound(err error, id string) error {
	if errors.Is(err, sql.ErrNoRows) {
		return fmt.Errorf("%w: %q; OrchestratorService.ListSessions shows the ones there are", ErrNotFound, transcript.Head(id, 64))
	}
	return err
}
