package database

import (
	"context"
	"errors"
	"time"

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

// index takes in the queued messages of one session, or of all for "".
func (db *DB) index(ctx context.Context, sessionID string) error {
	queue, err := all[messageKey](db.read,
		"SELECT session_id, number FROM search_queue CROSS JOIN messages USING (id) WHERE ? IN ('', session_id) ORDER BY search_queue.id", sessionID)
	if err != nil {
		return err
	}
	for len(queue) > 0 {
		if err := ctx.Err(); err != nil {
			return err
		}
		var texts []string
		for size := 0; size < indexBatchBytes && len(texts) < len(queue); {
			key := queue[len(texts)]
			record, err := db.readRecord(db.read, key.SessionID, key.Number, true)
			if err != nil && !errors.Is(err, ErrNotFound) {
				return err
			}
			words := fulltext.Words(fulltext.Searchable(record.GetMessage()))
			texts, size = append(texts, words), size+len(words)+100
		}
		if err := db.transact(func(tx *statements) error { return indexBatch(tx, queue[:len(texts)], texts) }); err != nil {
			return err
		}
		queue = queue[len(texts):]
	}
	return nil
}

func indexBatch(tx *statements, keys []messageKey, texts []string) error {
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
		if err := tx.exec("INSERT INTO search (rowid, session_id, words) VALUES (?, ?, ?)", claim[0], keys[i].SessionID, texts[i]); err != nil {
			return err
		}
	}
	return nil
}
