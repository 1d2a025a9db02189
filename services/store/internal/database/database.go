// Package database keeps sessions in SQLite. Several processes may open one database.
package database

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/jmoiron/sqlx"
)

// DB is safe for concurrent use.
type DB struct {
	path string

	readers *sqlx.DB
	read    *statements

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
func (db *DB) Close() error {
	db.stopIndexer()
	db.indexer.Wait()
	return db.closeConnections()
}

// closeConnections closes the writer last, because only it can fold the WAL into the database.
func (db *DB) closeConnections() (err error) {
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

// transact runs change as one transaction. It takes the write lock first, so what it reads stays true.
func (db *DB) transact(change func(tx *statements) error) error {
	db.writing.Lock()
	defer db.writing.Unlock()
	if damage := db.damaged.Load(); damage != nil {
		return *damage
	}
	if err := db.write.exec("BEGIN IMMEDIATE"); err != nil {
		return db.explain(err)
	}
	err := change(db.write)
	if err == nil {
		err = db.write.exec("COMMIT")
	}
	if err != nil {
		_ = db.write.exec("ROLLBACK") // After some errors SQLite has already rolled back.
	}
	return db.explain(err)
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

func (s *statements) exec(query string, args ...any) error {
	statement, err := s.prepare(query)
	if err == nil {
		_, err = statement.Exec(args...)
	}
	return err
}

// one gives the first row of a query, or sql.ErrNoRows.
func one[Row any](s *statements, query string, args ...any) (row Row, err error) {
	statement, err := s.prepare(query)
	if err == nil {
		err = statement.Get(&row, args...)
	}
	return row, err
}

func all[Row any](s *statements, query string, args ...any) (rows []Row, err error) {
	statement, err := s.prepare(query)
	if err == nil {
		err = statement.Select(&rows, args...)
	}
	return rows, err
}
