package database

import (
	"context"
	"errors"
	"time"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/store/internal/fulltext"
)

// Indexing a message costs several times as much as storing it, so an append only
// queues it. The queue is emptied in the background, and before every search.
const (
	// indexDelay gathers messages into fewer, cheaper transactions.
	indexDelay = 500 * time.Millisecond
	// indexBatchBytes bounds how long one of them keeps appends waiting.
	indexBatchBytes = 64 << 10
)

// A passage's rowid is its message's ID, then its own number, then a bit that marks prose.
// The trigger search_delete and the query in rank take it apart.
const (
	passageBits = 20
	maxPassages = 1 << (passageBits - 1)
)

// indexRow is a passage as it enters the index. Its rowid lacks the message's ID.
type indexRow struct {
	rowid int64
	terms string
}

func indexRows(message *transcriptv1.Message) (rows []indexRow, size int) {
	document := fulltext.NewDocument(message)
	for number, passage := range document.Passages() {
		if number == maxPassages {
			break
		}
		row := indexRow{rowid: int64(number) << 1, terms: document.Terms(passage)}
		if passage.Prose {
			row.rowid |= 1
		}
		rows, size = append(rows, row), size+len(row.terms)
	}
	return rows, size
}

type messageKey struct {
	SessionID string `db:"session_id"`
	Number    int32  `db:"number"`
}

func (db *DB) wakeIndexer() {
	select {
	case db.queued <- struct{}{}:
	default:
	}
}

func (db *DB) indexInBackground(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-db.queued:
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(indexDelay):
		}
		_ = db.index(ctx, "") // What fails stays queued, and the next search reports why.
	}
}

// index indexes the queued messages of one session and its children, or of all for "".
func (db *DB) index(ctx context.Context, sessionID string) error {
	queue, err := all[messageKey](db.read,
		`SELECT session_id, number FROM search_queue CROSS JOIN messages USING (id)
		WHERE ?1 IN ('', session_id) OR session_id IN (SELECT id FROM sessions WHERE parent_id = ?1) ORDER BY search_queue.id`, sessionID)
	if err != nil {
		return err
	}
	for len(queue) > 0 {
		if err := ctx.Err(); err != nil {
			return err
		}
		var batch [][]indexRow
		for size := 0; size < indexBatchBytes && len(batch) < len(queue); {
			key := queue[len(batch)]
			record, err := db.readRecord(db.read, key.SessionID, key.Number, true)
			if err != nil && !errors.Is(err, ErrNotFound) {
				return err
			}
			rows, bytes := indexRows(record.GetMessage())
			batch, size = append(batch, rows), size+bytes+100
		}
		if err := db.transact(func(tx *statements) error { return indexBatch(tx, queue[:len(batch)], batch) }); err != nil {
			return err
		}
		queue = queue[len(batch):]
	}
	return nil
}

func indexBatch(tx *statements, keys []messageKey, batch [][]indexRow) error {
	// Claims come first, because FTS5 writes out a segment whenever another statement comes between inserts.
	claims := make([][]int64, len(keys))
	for i, key := range keys {
		var err error
		claims[i], err = all[int64](tx, "DELETE FROM search_queue WHERE id = (SELECT id FROM messages WHERE session_id = ? AND number = ?) RETURNING id", key.SessionID, key.Number)
		if err != nil {
			return err
		}
	}
	for i, claim := range claims {
		if len(claim) == 0 {
			continue // Another indexer was first, or the session is gone.
		}
		for _, row := range batch[i] {
			err := tx.exec("INSERT INTO search (rowid, session_id, terms) VALUES (?, ?, ?)", claim[0]<<passageBits|row.rowid, keys[i].SessionID, row.terms)
			if err != nil {
				return err
			}
		}
	}
	return nil
}
