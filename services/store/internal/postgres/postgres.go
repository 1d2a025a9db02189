// Package postgres keeps sessions in PostgreSQL, for any number of replicas of the store.
package postgres

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/singleflight"

	"github.com/longhaul/longhaul/services/store/internal/database"
)

// A transaction sends what it has put off once that is so much.
const (
	maxBatchStatements = 256
	maxBatchBytes      = 1 << 20
)

// Engine is a database.Engine and a lease.Table. It is safe for concurrent use.
type Engine struct {
	pool    *pgxpool.Pool
	replica atomic.Pointer[replica]
	joining singleflight.Group
}

// Close must follow every other call.
func (e *Engine) Close() error {
	if r := e.replica.Load(); r != nil {
		r.close()
	}
	e.pool.Close()
	return nil
}

// Query ends when the replica loses touch with the server, so it cannot hang on a network that has gone silent.
func (e *Engine) Query(query string, args ...any) (database.Rows, error) {
	r, err := e.join()
	if err != nil {
		return nil, err
	}
	return e.query(r.ctx, query, args...)
}

func (e *Engine) query(ctx context.Context, query string, args ...any) (database.Rows, error) {
	found, err := e.pool.Query(ctx, query, escapeAll(args)...)
	if err != nil {
		return nil, classify(err)
	}
	return rows{Rows: found}, nil
}

// Transact locks a family by its parent's row. One lock for each transaction leaves no room for a deadlock.
func (e *Engine) Transact(sessionID string, change func(database.Tx) error) error {
	r, err := e.join()
	if err != nil {
		return err
	}
	conn, err := e.pool.Acquire(r.ctx)
	if err != nil {
		return classify(err)
	}
	defer conn.Release()
	tx := &transaction{ctx: r.ctx, conn: conn}
	tx.queue("BEGIN ISOLATION LEVEL READ COMMITTED")
	tx.queue("SELECT FROM sessions WHERE id = (SELECT coalesce(parent_id, id) FROM sessions WHERE id = $1) FOR NO KEY UPDATE", sessionID)
	if err = change(tx); err == nil {
		tx.queue("COMMIT")
		err = classify(tx.send().Close())
	}
	if conn.Conn().PgConn().TxStatus() != 'I' {
		_, _ = conn.Exec(r.ctx, "ROLLBACK") // If this fails, the pool closes the connection.
	}
	return err
}

// IndexedBy is empty: PostgreSQL takes no hints.
func (*Engine) IndexedBy(string) string { return "" }

// Shrink is left to autovacuum.
func (*Engine) Shrink() {}

// Backup is left to PostgreSQL's own tools.
func (*Engine) Backup(context.Context, io.Writer) error {
	return fmt.Errorf("%w, which is on PostgreSQL; use pg_dump --format=custom --file=FILE URL", database.ErrNoBackup)
}

// Explain has little to do, since the driver's errors are classified where they arise.
func (*Engine) Explain(err error) error {
	if finding, ok := errors.AsType[database.Damage](err); ok {
		return damage(string(finding))
	}
	return err
}

// transaction sends statements together with the next one whose answer is needed, which saves most round trips.
type transaction struct {
	ctx   context.Context
	conn  *pgxpool.Conn
	batch pgx.Batch
	bytes int
}

func (tx *transaction) queue(query string, args ...any) {
	for _, arg := range args {
		switch arg := arg.(type) {
		case string:
			tx.bytes += len(arg)
		case []byte:
			tx.bytes += len(arg)
		}
	}
	tx.batch.Queue(query, escapeAll(args)...)
}

func (tx *transaction) send() pgx.BatchResults {
	batch := tx.batch
	tx.batch, tx.bytes = pgx.Batch{}, 0
	return tx.conn.SendBatch(tx.ctx, &batch)
}

func (tx *transaction) Exec(query string, args ...any) error {
	tx.queue(query, args...)
	if tx.batch.Len() < maxBatchStatements && tx.bytes < maxBatchBytes {
		return nil
	}
	return classify(tx.send().Close())
}

func (tx *transaction) Query(query string, args ...any) (database.Rows, error) {
	earlier := tx.batch.Len()
	tx.queue(query, args...)
	results := tx.send()
	for range earlier {
		_, _ = results.Exec() // Every later result repeats a failure.
	}
	found, err := results.Query()
	if err != nil {
		_ = results.Close()
		return nil, classify(err)
	}
	return rows{Rows: found, batch: results}, nil
}

func (tx *transaction) SetAwaitsTakeover(sessionID string, awaits bool) error {
	return tx.Exec("UPDATE sessions SET awaits_takeover = $2 WHERE id = $1 AND awaits_takeover != $2", sessionID, awaits)
}

// rows adapts pgx's. In a transaction they are the last result of a batch.
type rows struct {
	pgx.Rows
	batch pgx.BatchResults
}

func (r rows) Columns() (names []string, err error) {
	for _, field := range r.FieldDescriptions() {
		names = append(names, field.Name)
	}
	return names, nil
}

func (r rows) Scan(into ...any) error {
	if err := r.Rows.Scan(into...); err != nil {
		return classify(err)
	}
	for _, target := range into {
		if text, ok := target.(*string); ok {
			*text = unescape(*text)
		}
	}
	return nil
}

func (r rows) Err() error { return classify(r.Rows.Err()) }

func (r rows) Close() error {
	r.Rows.Close()
	if r.batch == nil {
		return nil
	}
	return classify(r.batch.Close())
}
