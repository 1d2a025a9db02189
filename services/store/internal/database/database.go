// Package database keeps sessions in SQL that SQLite and PostgreSQL both understand. An Engine does what differs.
package database

import (
	"context"
	"database/sql"
	"embed"
	"io"
	"io/fs"
	"reflect"

	"github.com/jmoiron/sqlx"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/store/internal/fulltext"
)

//go:embed migrations/*.sql
var migrations embed.FS

// Migrations make the tables that both engines have. They are written for SQLite, and package postgres translates them.
func Migrations() fs.FS {
	files, _ := fs.Sub(migrations, "migrations") // It fails only for a malformed name.
	return files
}

// Engine is a database that several processes may use at once. Its queries see what is committed.
type Engine interface {
	Querier
	// Transact runs change as one transaction. Until it ends, no other can write to the session,
	// its parent or its children, so what it reads of them stays true. A new session has no ID yet.
	Transact(sessionID string, change func(Tx) error) error
	// Rank gives the messages that match, best first, by the BM25 score of their best passage.
	Rank(ctx context.Context, scope Scope, pattern fulltext.Pattern, limit int) ([]Match, error)
	// Abandoned lists the sessions that await a takeover and that no writer holds, the least recently updated first.
	Abandoned(limit int) ([]string, error)
	// IndexedBy is the hint, if any, that follows a table's name to make a query use an index.
	IndexedBy(index string) string
	// Shrink follows a deletion.
	Shrink()
	// Backup writes a consistent copy of the database, while writers go on.
	Backup(ctx context.Context, to io.Writer) error
	// Explain gives a failure its kind and its mend. It leaves alone what it does not know.
	Explain(error) error
	// Close must follow every other call.
	Close() error
}

// Querier takes SQL with the parameters $1, $2 and so on. Any string comes back exactly as it was stored.
type Querier interface {
	Query(query string, args ...any) (Rows, error)
}

// Rows is the part of sql.Rows that is used.
type Rows interface {
	Columns() ([]string, error)
	Next() bool
	Scan(into ...any) error
	Err() error
	Close() error
}

// Tx is an open transaction.
type Tx interface {
	Querier
	// Exec may put the statement off, so its failure may show only in a later call or at the commit.
	Exec(query string, args ...any) error
	// Index makes the message that was just inserted searchable.
	Index(MessageKey, *transcriptv1.Message) error
	// SetAwaitsTakeover follows each change of a session's last turn.
	SetAwaitsTakeover(sessionID string, awaits bool) error
}

// DB is safe for concurrent use.
type DB struct {
	engine Engine
}

// New leaves it to the caller to close the engine.
func New(engine Engine) *DB {
	return &DB{engine: engine}
}

// Backup is as in Engine.
func (db *DB) Backup(ctx context.Context, to io.Writer) error {
	return db.engine.Backup(ctx, to)
}

// Abandoned is as in Engine.
func (db *DB) Abandoned(limit int) ([]string, error) {
	ids, err := db.engine.Abandoned(limit)
	return ids, db.engine.Explain(err)
}

func (db *DB) transact(sessionID string, change func(Tx) error) error {
	return db.engine.Explain(db.engine.Transact(sessionID, change))
}

// one gives the first row of a query, or sql.ErrNoRows.
func one[Row any](s Querier, query string, args ...any) (row Row, err error) {
	rows, err := All[Row](s, query, args...)
	if err != nil {
		return row, err
	}
	if len(rows) == 0 {
		return row, sql.ErrNoRows
	}
	return rows[0], nil
}

// All gives a query's rows. A struct takes the columns by name, and any other type the only one.
func All[Row any](s Querier, query string, args ...any) (found []Row, err error) {
	rows, err := s.Query(query, args...)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	if reflect.TypeFor[Row]().Kind() == reflect.Struct {
		err = sqlx.StructScan(rows, &found)
		return found, err
	}
	for rows.Next() {
		var row Row
		if err := rows.Scan(&row); err != nil {
			return nil, err
		}
		found = append(found, row)
	}
	return found, rows.Err()
}
