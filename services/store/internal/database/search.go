package database

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/store/internal/fulltext"
)

const (
	maxQueryBytes        = 4 << 10
	defaultHits, maxHits = 10, 100
)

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
		if _, err := db.Session(request.GetSessionId()); err != nil {
			return nil, err
		}
	}
	query := fulltext.Parse(request.GetQuery())
	matches, err := db.rank(ctx, request, query)
	if err != nil {
		return nil, db.engine.Explain(err)
	}
	var hits []*transcriptv1.SearchHit
	for _, match := range matches {
		record, err := ReadRecord(db.engine, match.SessionID, match.Number, true)
		if errors.Is(err, ErrNotFound) {
			continue
		}
		if err != nil {
			return nil, db.engine.Explain(err)
		}
		hits = append(hits, match.hit(record.GetMessage(), query))
	}
	return hits, nil
}

// MessageKey names a message.
type MessageKey struct {
	SessionID string `db:"session_id"`
	Number    int32  `db:"number"`
}

// Scope is what a search covers.
type Scope struct {
	// SessionIDs are those of real sessions. None means all.
	SessionIDs []string
	// BeforeID is the lowest messages.id that is left out; 0 for none.
	BeforeID int64
}

// Match is a message, and the number of its best passage.
type Match struct {
	MessageKey
	Passage int `db:"passage"`
}

func (m Match) hit(message *transcriptv1.Message, query fulltext.Query) *transcriptv1.SearchHit {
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

func (db *DB) rank(ctx context.Context, request *storev1.SearchRequest, query fulltext.Query) ([]Match, error) {
	scope, err := db.scope(request)
	if err != nil {
		return nil, err
	}
	limit := int(cmp.Or(request.GetLimit(), defaultHits))
	var matches []Match
	for _, pattern := range query.Patterns() {
		found, err := db.engine.Rank(ctx, scope, pattern, limit)
		if err != nil {
			return nil, err
		}
		for _, next := range found {
			if !slices.ContainsFunc(matches, func(m Match) bool { return m.MessageKey == next.MessageKey }) {
				matches = append(matches, next)
			}
			if len(matches) == limit {
				return matches, nil
			}
		}
	}
	return matches, nil
}

func (db *DB) scope(request *storev1.SearchRequest) (scope Scope, err error) {
	id := request.GetSessionId()
	if id == "" {
		return scope, nil
	}
	if request.GetWithChildren() {
		if scope.SessionIDs, err = db.Children(id); err != nil {
			return scope, err
		}
	}
	scope.SessionIDs = append(scope.SessionIDs, id)
	if request.GetBefore() > 0 {
		// Messages' IDs rise with time, so this bounds the children's too.
		scope.BeforeID, err = one[int64](db.engine,
			"SELECT coalesce((SELECT id FROM messages WHERE session_id = $1 AND number >= $2 ORDER BY number LIMIT 1), 0)", id, request.GetBefore())
	}
	return scope, err
}
