// Package sqlite keeps sessions in SQLite. Several processes may open one database.
package sqlite

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/jmoiron/sqlx"

	"github.com/longhaul/longhaul/services/store/internal/database"
	"github.com/longhaul/longhaul/services/store/internal/lease"
)

// Engine is safe for concurrent use.
type Engine struct {
	Leases *lease.Folder
	path   string

	readers *sqlx.DB
	*statements

	// SQLite has one writer at a time. Waiting on a mutex is quicker and fairer than its polling.
	writing sync.Mutex
	writers *sqlx.DB
	writer  *sqlx.Conn
	write   *statements
	// damaged is the first damage that was met. From then on nothing is written.
	damaged atomic.Pointer[error]

	queued      chan struct{}
	stopIndexer context.CancelFunc
	indexer     sync.WaitGroup
}

// Close must follow every other call.
func (db *Engine) Close() error {
	db.stopIndexer()
	db.indexer.Wait()
	return db.closeConnections()
}

// closeConnections closes the writer last, because only it can fold the WAL into the database.
func (db *Engine) closeConnections() (err error) {
	if db.readers != nil {
		err = db.readers.Close()
	}
	if db.writer != nil {
		db.write.close()
		err = errors.Join(err, db.writer.Close())
	}
	if db.writers != nil {
		err = errors.Join(err, db.writers.Close())
	}
	return err
}

// Transact runs change as one transaction. It takes the write lock first, so what it reads stays true.
func (db *Engine) Transact(_ string, change func(tx database.Tx) error) error {
	db.writing.Lock()
	defer db.writing.Unlock()
	if damage := db.damaged.Load(); damage != nil {
		return *damage
	}
	if err := db.write.Exec("BEGIN IMMEDIATE"); err != nil {
		return err
	}
	err := change(transaction{db.write, db})
	if err == nil {
		err = db.write.Exec("COMMIT")
	}
	if err != nil {
		_ = db.write.Exec("ROLLBACK") // After some errors SQLite has already rolled back.
	}
	return err
}

type transaction struct {
	*statements
	db *Engine
}

// SetAwaitsTakeover keeps nothing, since Abandoned reads the turns themselves.
func (transaction) SetAwaitsTakeover(string, bool) error { return nil }

// Abandoned asks the lock file of each session that awaits a takeover.
func (db *Engine) Abandoned(limit int) ([]string, error) {
	ids, err := database.AwaitingTakeover(db)
	ids = slices.DeleteFunc(ids, db.Leases.Held)
	return ids[:min(len(ids), limit)], err
}

// IndexedBy makes a query fail if it can no longer use the index.
func (*Engine) IndexedBy(index string) string { return "INDEXED BY " + index }

// Shrink gives free pages back to the disk. If it cannot now, they are used again later.
func (db *Engine) Shrink() {
	_ = db.Transact("", func(tx database.Tx) error { return tx.Exec("PRAGMA incremental_vacuum") })
}

// statements prepares each query once, when it is first used: parsing costs more than running.
type statements struct {
	source interface {
		PreparexContext(ctx context.Context, query string) (*sqlx.Stmt, error)
	}
	mutex    sync.Mutex
	prepared map[string]*sqlx.Stmt
}

func (s *statements) prepare(query string) (*sqlx.Stmt, error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if statement, ok := s.prepared[query]; ok {
		return statement, nil
	}
	statement, err := s.source.PreparexContext(context.Background(), query)
	if err != nil {
		return nil, err
	}
	if s.prepared == nil {
		s.prepared = map[string]*sqlx.Stmt{}
	}
	s.prepared[query] = statement
	return statement, nil
}

// close frees the statements of a single connection. A pool frees its own.
func (s *statements) close() {
	for _, statement := range s.prepared {
		_ = statement.Close()
	}
}

func (s *statements) Exec(query string, args ...any) error {
	statement, err := s.prepare(query)
	if err == nil {
		_, err = statement.Exec(args...)
	}
	return err
}

func (s *statements) Query(query string, args ...any) (database.Rows, error) {
	statement, err := s.prepare(query)
	if err != nil {
		return nil, err
	}
	return statement.Query(args...)
}
