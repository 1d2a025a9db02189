package sqlite

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"strings"
	"time"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/store/internal/database"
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
// The trigger search_delete and selectMatches take it apart.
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

// Index queues the message that was inserted last.
func (tx transaction) Index(database.MessageKey, *transcriptv1.Message) error {
	tx.db.wakeIndexer()
	return tx.Exec("INSERT INTO search_queue (id) VALUES (last_insert_rowid())")
}

func (db *Engine) wakeIndexer() {
	select {
	case db.queued <- struct{}{}:
	default:
	}
}

func (db *Engine) indexInBackground(ctx context.Context) {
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
		_ = db.Explain(db.index(ctx, nil)) // What fails stays queued, and the next search reports why.
	}
}

// index indexes the queued messages of some sessions, or of all for none.
func (db *Engine) index(ctx context.Context, sessionIDs []string) error {
	list, _ := json.Marshal(sessionIDs) // Strings always encode.
	queue, err := database.All[database.MessageKey](db, `SELECT session_id, number FROM search_queue CROSS JOIN messages USING (id)
		WHERE ? OR session_id IN (SELECT value FROM json_each(?)) ORDER BY search_queue.id`, len(sessionIDs) == 0, string(list))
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
			record, err := database.ReadRecord(db, key.SessionID, key.Number, true)
			if err != nil && !errors.Is(err, database.ErrNotFound) {
				return err
			}
			rows, bytes := indexRows(record.GetMessage())
			batch, size = append(batch, rows), size+bytes+100
		}
		if err := db.Transact("", func(tx database.Tx) error { return indexBatch(tx, queue[:len(batch)], batch) }); err != nil {
			return err
		}
		queue = queue[len(batch):]
	}
	return nil
}

func indexBatch(tx database.Tx, keys []database.MessageKey, batch [][]indexRow) error {
	// Claims come first, because FTS5 writes out a segment whenever another statement comes between inserts.
	claims := make([][]int64, len(keys))
	for i, key := range keys {
		var err error
		claims[i], err = database.All[int64](tx, "DELETE FROM search_queue WHERE id = (SELECT id FROM messages WHERE session_id = ? AND number = ?) RETURNING id", key.SessionID, key.Number)
		if err != nil {
			return err
		}
	}
	for i, claim := range claims {
		if len(claim) == 0 {
			continue // Another indexer was first, or the session is gone.
		}
		for _, row := range batch[i] {
			err := tx.Exec("INSERT INTO search (rowid, session_id, terms) VALUES (?, ?, ?)", claim[0]<<passageBits|row.rowid, keys[i].SessionID, row.terms)
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// selectMatches ranks messages by their best passage. BM25 scores are negative, and beside
// min, SQLite takes a bare column from the row that has the minimum.
const selectMatches = `WITH scored AS MATERIALIZED (
		SELECT rowid >> 20 AS id, (rowid & 0xfffff) >> 1 AS passage, bm25(search, 0, 1) * iif(rowid & 1, ?1, 1) AS score
		FROM search WHERE search MATCH ?2 AND rowid < ?3
	), best AS (
		SELECT id, passage, min(score) AS score FROM scored GROUP BY id ORDER BY score, id DESC LIMIT ?4
	)
	SELECT session_id, number, passage FROM best CROSS JOIN messages USING (id) ORDER BY score, id DESC`

// Rank asks FTS5, once the scope's queued messages are in the index.
func (db *Engine) Rank(ctx context.Context, scope database.Scope, pattern fulltext.Pattern, limit int) (found []database.Match, err error) {
	if err := db.index(ctx, scope.SessionIDs); err != nil {
		return nil, err
	}
	closing := `"`
	if pattern.Prefix {
		closing = `"*`
	}
	expression := `terms: ("` + strings.Join(pattern.Phrases, closing+` OR "`) + closing + ")"
	if len(scope.SessionIDs) > 0 {
		expression += ` AND session_id: ("` + strings.Join(scope.SessionIDs, `" OR "`) + `")`
	}
	end := int64(math.MaxInt64)
	if scope.BeforeID > 0 {
		end = scope.BeforeID << passageBits
	}
	err = db.readers.SelectContext(ctx, &found, selectMatches, fulltext.ProseWeight, expression, end, limit)
	return found, err
}
