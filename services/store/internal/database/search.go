package database

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/store/internal/fulltext"
)

const (
	maxQueryBytes        = 4 << 10
	defaultHits, maxHits = 10, 100
)

// proseWeight multiplies the score of what was said. It explains, where tool output only mentions.
const proseWeight = 2.0

// Search finds messages, best first.
func (db *DB) Search(ctx context.Context, request *storev1.SearchRequest) ([]*transcriptv1.SearchHit, error) {
	if size := len(request.GetQuery()); size > maxQueryBytes {
		return nil, fmt.Errorf("%w: the query has %d bytes; shorten it to %d", ErrInvalid, size, maxQueryBytes)
	}
	if limit := request.GetLimit(); limit < 0 || limit > maxHits {
		return nil, fmt.Errorf("%w: the limit is %d; give one from 1 to %d", ErrInvalid, limit, maxHits)
	}
	if before := request.GetBefore(); before < 0 || before > 0 && request.GetSessionId() == "" {
		return nil, fmt.Errorf("%w: before is %d; give a record's number and its session, or 0", ErrInvalid, before)
	}
	if request.GetSessionId() != "" {
		// This also makes the ID safe to put in a match expression.
		if _, err := db.Session(request.GetSessionId()); err != nil {
			return nil, err
		}
	}
	query := fulltext.Parse(request.GetQuery())
	matches, err := db.rank(ctx, request, query)
	if err != nil {
		return nil, db.explain(err)
	}
	var hits []*transcriptv1.SearchHit
	for _, match := range matches {
		record, err := db.readRecord(db.read, match.SessionID, match.Number, true)
		if errors.Is(err, ErrNotFound) {
			continue
		}
		if err != nil {
			return nil, db.explain(err)
		}
		hits = append(hits, match.hit(record.GetMessage(), query))
	}
	return hits, nil
}

// match is a message, and the number of its best passage.
type match struct {
	messageKey
	Passage int `db:"passage"`
}

func (m match) hit(message *transcriptv1.Message, query fulltext.Query) *transcriptv1.SearchHit {
	hit := &transcriptv1.SearchHit{SessionId: m.SessionID, Number: m.Number, Role: message.GetRole(), ToolName: message.GetToolName()}
	document := fulltext.NewDocument(message)
	for number, passage := range document.Passages() {
		if number == m.Passage {
			snippet, offset := document.Snippet(query, passage)
			hit.Snippet, hit.Offset = snippet, int32(offset)
			break
		}
	}
	return hit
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

func (db *DB) rank(ctx context.Context, request *storev1.SearchRequest, query fulltext.Query) ([]match, error) {
	sessionID, limit := request.GetSessionId(), int(cmp.Or(request.GetLimit(), defaultHits))
	if err := db.index(ctx, sessionID); err != nil {
		return nil, err
	}
	end, err := db.firstRowid(sessionID, request.GetBefore())
	if err != nil {
		return nil, err
	}
	var children []string
	if request.GetWithChildren() {
		if children, err = db.Children(sessionID); err != nil {
			return nil, err
		}
	}
	var matches []match
	for _, expression := range query.Expressions() {
		expression = "terms: (" + expression + ")"
		if sessionID != "" {
			expression += ` AND session_id: ("` + strings.Join(append(children, sessionID), `" OR "`) + `")`
		}
		var found []match
		if err := db.readers.SelectContext(ctx, &found, selectMatches, proseWeight, expression, end, limit); err != nil {
			return nil, err
		}
		for _, next := range found {
			if !slices.ContainsFunc(matches, func(m match) bool { return m.messageKey == next.messageKey }) {
				matches = append(matches, next)
			}
			if len(matches) == limit {
				return matches, nil
			}
		}
	}
	return matches, nil
}

// firstRowid is where a session's passages from a record on begin: its messages' IDs rise with
// their numbers. For record 0, and past the last message, it lies beyond every passage.
func (db *DB) firstRowid(sessionID string, record int32) (int64, error) {
	ids, err := all[int64](db.read, "SELECT id FROM messages WHERE session_id = ?1 AND number >= ?2 AND ?2 > 0 ORDER BY number LIMIT 1", sessionID, record)
	if len(ids) == 0 {
		return math.MaxInt64, err
	}
	return ids[0] << passageBits, nil
}
