package database

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/store/internal/fulltext"
)

const (
	maxQueryBytes        = 4 << 10
	defaultHits, maxHits = 10, 100
)

// Search finds messages of one session, or of all for "", best first.
func (db *DB) Search(ctx context.Context, sessionID, text string, limit int32) ([]*transcriptv1.SearchHit, error) {
	if len(text) > maxQueryBytes {
		return nil, fmt.Errorf("%w: the query has %d bytes; shorten it to %d", ErrInvalid, len(text), maxQueryBytes)
	}
	if limit < 0 || limit > maxHits {
		return nil, fmt.Errorf("%w: the limit is %d; give one from 1 to %d", ErrInvalid, limit, maxHits)
	}
	if sessionID != "" {
		// This also makes the ID safe to put in a match expression.
		if _, err := db.Session(sessionID); err != nil {
			return nil, err
		}
	}
	query := fulltext.Parse(text)
	keys, err := db.rank(ctx, sessionID, query, int(cmp.Or(limit, defaultHits)))
	if err != nil {
		return nil, db.explain(err)
	}
	var hits []*transcriptv1.SearchHit
	for _, key := range keys {
		record, err := db.readRecord(db.read, key.SessionID, key.Number, true)
		if errors.Is(err, ErrNotFound) {
			continue
		}
		if err != nil {
			return nil, db.explain(err)
		}
		message := record.GetMessage()
		snippet, offset := query.Snippet(fulltext.Searchable(message))
		hits = append(hits, &transcriptv1.SearchHit{
			SessionId: key.SessionID, Number: key.Number, Role: message.GetRole(), ToolName: message.GetToolName(),
			Snippet: snippet, Offset: int32(offset),
		})
	}
	return hits, nil
}

func (db *DB) rank(ctx context.Context, sessionID string, query fulltext.Query, limit int) ([]messageKey, error) {
	if err := db.index(ctx, sessionID); err != nil {
		return nil, err
	}
	var keys []messageKey
	for _, expression := range query.Expressions() {
		expression = "words: (" + expression + ")"
		if sessionID != "" {
			expression += ` AND session_id: "` + sessionID + `"`
		}
		var found []messageKey
		err := db.readers.SelectContext(ctx, &found, `SELECT session_id, number
			FROM (SELECT rowid AS id, bm25(search, 0, 1) AS score FROM search WHERE search MATCH ? ORDER BY score, id DESC LIMIT ?)
			CROSS JOIN messages USING (id) ORDER BY score, id DESC`, expression, limit)
		if err != nil {
			return nil, err
		}
		for _, key := range found {
			if !slices.Contains(keys, key) {
				keys = append(keys, key)
			}
			if len(keys) == limit {
				return keys, nil
			}
		}
	}
	return keys, nil
}
