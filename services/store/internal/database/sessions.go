package database

import (
	"cmp"
	"crypto/rand"
	"database/sql"
	"encoding/hex"
	"fmt"
	"math"
	"strings"
	"time"

	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const selectSessions = `SELECT id, workspace, title, created_at, updated_at, forked_from, forked_at, fence,
	outcome, outcome_reason, model, last_record, messages, compactions, requests, unpriced_requests,
	input_tokens, cached_tokens, cache_write_tokens, output_tokens, cost_usd, estimated_requests,
	coalesce(parent_id, '') AS parent_id, parent_reply, parent_call, parent_turn, child_kind FROM sessions `

type sessionRow struct {
	ID            string `db:"id"`
	Workspace     string `db:"workspace"`
	Title         string `db:"title"`
	CreatedAt     string `db:"created_at"`
	UpdatedAt     string `db:"updated_at"`
	ForkedFrom    string `db:"forked_from"`
	ForkedAt      int32  `db:"forked_at"`
	Fence         int64  `db:"fence"`
	Outcome       string `db:"outcome"`
	OutcomeReason string `db:"outcome_reason"`
	Model         string `db:"model"`
	LastRecord    int32  `db:"last_record"`
	Messages      int32  `db:"messages"`
	Compactions   int32  `db:"compactions"`
	ParentID      string `db:"parent_id"`
	ParentReply   int32  `db:"parent_reply"`
	ParentCall    string `db:"parent_call"`
	ParentTurn    int32  `db:"parent_turn"`
	ChildKind     string `db:"child_kind"`
	totalsRow
}

func (row sessionRow) session() *transcriptv1.Session {
	session := &transcriptv1.Session{
		Id: row.ID, Workspace: row.Workspace, Title: row.Title, Model: row.Model,
		CreatedAt: timeField(row.CreatedAt), UpdatedAt: timeField(row.UpdatedAt),
		ForkedFrom: row.ForkedFrom, ForkedAt: row.ForkedAt,
		Outcome:       transcriptv1.Outcome(transcriptv1.Outcome_value["OUTCOME_"+strings.ToUpper(row.Outcome)]),
		OutcomeReason: row.OutcomeReason,
		LastRecord:    row.LastRecord, Messages: row.Messages, Compactions: row.Compactions,
		Totals: row.totals(),
	}
	if row.ParentID != "" {
		session.Parent = &transcriptv1.Parent{
			SessionId: row.ParentID, Reply: row.ParentReply, ToolCallId: row.ParentCall, Turn: row.ParentTurn,
			Kind: transcriptv1.ChildKind(transcriptv1.ChildKind_value["CHILD_KIND_"+strings.ToUpper(row.ChildKind)]),
		}
	}
	return session
}

func loadSession(s Querier, id string) (session *transcriptv1.Session, fence int64, err error) {
	row, err := one[sessionRow](s, selectSessions+"WHERE id = $1", id)
	if err != nil {
		return nil, 0, orNotFound(err, id)
	}
	return row.session(), row.Fence, nil
}

func insertSession(tx Tx, workspace, forkedFrom string, forkedAt int32) (*transcriptv1.Session, error) {
	var random [6]byte
	_, _ = rand.Read(random[:]) // It never fails.
	id, now := hex.EncodeToString(random[:]), timeColumn(time.Now())
	err := tx.Exec("INSERT INTO sessions (id, workspace, created_at, updated_at, forked_from, forked_at) VALUES ($1, $2, $3, $4, $5, $6)",
		id, workspace, now, now, forkedFrom, forkedAt)
	if err != nil {
		return nil, err
	}
	session, _, err := loadSession(tx, id)
	return session, err
}

// saveSession stores what appending changes, and marks the session as updated.
func saveSession(tx Tx, session *transcriptv1.Session, turns *turnTracker) error {
	if err := turns.save(tx); err != nil {
		return err
	}
	session.LastTurn = turns.state.Turn
	now, totals := timeColumn(time.Now()), session.GetTotals()
	session.UpdatedAt = timeField(now)
	return tx.Exec(`UPDATE sessions SET workspace = $1, title = $2, updated_at = $3, turns_updated_at = $4, outcome = $5, outcome_reason = $6, model = $7,
		last_record = $8, messages = $9, compactions = $10, requests = $11, unpriced_requests = $12,
		input_tokens = $13, cached_tokens = $14, cache_write_tokens = $15, output_tokens = $16, cost_usd = $17, estimated_requests = $18 WHERE id = $19`,
		session.GetWorkspace(), session.GetTitle(), now, now, enumColumn(session.GetOutcome()), session.GetOutcomeReason(), session.GetModel(),
		session.GetLastRecord(), session.GetMessages(), session.GetCompactions(), totals.GetRequests(), totals.GetUnpricedRequests(),
		totals.GetInputTokens(), totals.GetCachedTokens(), totals.GetCacheWriteTokens(), totals.GetOutputTokens(), totals.GetCostUsd(),
		totals.GetEstimatedRequests(), session.GetId())
}

// Create makes a session whose log starts with records. With a parent it is a child, which is made only once.
func (db *DB) Create(workspace string, parent *transcriptv1.Parent, records []*transcriptv1.Record) (session *transcriptv1.Session, err error) {
	err = db.transact(parent.GetSessionId(), func(tx Tx) error {
		if session, err = findChild(tx, parent); session != nil || err != nil {
			return err
		}
		if session, err = insertSession(tx, workspace, "", 0); err != nil {
			return err
		}
		if err := setParent(tx, session, parent); err != nil {
			return err
		}
		turns := &turnTracker{sessionID: session.GetId()}
		for _, record := range records {
			if err := insertRecord(tx, session, record); err != nil {
				return err
			}
			if err := turns.apply(tx, record, 0, false); err != nil {
				return err
			}
		}
		return saveSession(tx, session, turns)
	})
	return session, err
}

// Fork copies a log up to a record, or all of it for 0, into a new session.
func (db *DB) Fork(id string, through int32) (fork *transcriptv1.Session, err error) {
	err = db.transact(id, func(tx Tx) error {
		source, _, err := loadSession(tx, id)
		if err != nil {
			return err
		}
		if err := RefuseChild(source, "be forked"); err != nil {
			return err
		}
		if through < 0 || through > source.GetLastRecord() {
			return fmt.Errorf("%w: %d; the last one of session %s is %d", ErrPastEnd, through, id, source.GetLastRecord())
		}
		through = cmp.Or(through, source.GetLastRecord())
		if fork, err = insertSession(tx, source.GetWorkspace(), id, through); err != nil {
			return err
		}
		fork.Title = source.GetTitle()
		for number := range through {
			record, err := ReadRecord(tx, id, number+1, true)
			if err != nil {
				return err
			}
			if err := insertRecord(tx, fork, record); err != nil {
				return err
			}
		}
		if through == source.GetLastRecord() {
			fork.Outcome, fork.OutcomeReason = source.GetOutcome(), source.GetOutcomeReason()
		}
		turns, err := forkTurns(tx, fork)
		if err != nil {
			return err
		}
		return saveSession(tx, fork, turns)
	})
	return fork, err
}

// Session gives the session with exactly this ID, without its last turn.
func (db *DB) Session(id string) (*transcriptv1.Session, error) {
	session, _, err := loadSession(db.engine, id)
	return session, db.engine.Explain(err)
}

// Find gives the one session whose ID starts with prefix.
func (db *DB) Find(prefix string) (*transcriptv1.Session, error) {
	if prefix == "" {
		return nil, fmt.Errorf("%w: give a session's ID, or the start of one", ErrInvalid)
	}
	// Every character of an ID sorts before "~".
	rows, err := All[sessionRow](db.engine, selectSessions+"WHERE id >= $1 AND id < $2 ORDER BY id LIMIT 2", prefix, prefix+"~")
	switch {
	case err != nil:
		return nil, db.engine.Explain(err)
	case len(rows) == 0:
		return nil, orNotFound(sql.ErrNoRows, prefix)
	case len(rows) > 1:
		return nil, fmt.Errorf("%w: several sessions start with %q, such as %s and %s; give more of the ID", ErrInvalid, prefix, rows[0].ID, rows[1].ID)
	}
	session := rows[0].session()
	return session, db.engine.Explain(fillLastTurn(db.engine, session))
}

// List gives the latest sessions.
func (db *DB) List(request *storev1.ListSessionsRequest) ([]*transcriptv1.Session, error) {
	limit := request.GetLimit()
	if limit < 0 {
		return nil, fmt.Errorf("%w: the limit is %d; give a number above 0, or 0 for all", ErrInvalid, limit)
	}
	family := "parent_id = $1"
	if request.GetParentId() == "" {
		family = "$1 = ''"
		if !request.GetWithChildren() {
			family += " AND parent_id IS NULL"
		}
	}
	rows, err := All[sessionRow](db.engine, selectSessions+"WHERE "+family+" AND $2 IN ('', workspace) ORDER BY updated_at DESC, created_at DESC, id LIMIT $3",
		request.GetParentId(), request.GetWorkspace(), cmp.Or(limit, math.MaxInt32))
	if err != nil {
		return nil, db.engine.Explain(err)
	}
	sessions := make([]*transcriptv1.Session, len(rows))
	for i, row := range rows {
		sessions[i] = row.session()
		if err := fillLastTurn(db.engine, sessions[i]); err != nil {
			return nil, db.engine.Explain(err)
		}
		if turn := sessions[i].GetLastTurn(); turn != nil {
			turn.Answer = ""
		}
		if check := sessions[i].GetLastTurn().GetCheck(); check != nil {
			check.Output = ""
		}
	}
	return sessions, nil
}

// SetTitle does not count as an update, so it leaves the order of the list alone.
func (db *DB) SetTitle(id, title string) error {
	return db.transact(id, func(tx Tx) error {
		_, err := one[string](tx, "UPDATE sessions SET title = $1 WHERE id = $2 RETURNING id", title, id)
		return orNotFound(err, id)
	})
}

// Fence shuts out a session's earlier writers, and gives the number that the new one must show.
// With a number to renew, it only checks that this is still the latest.
func (db *DB) Fence(id string, renew int64) (session *transcriptv1.Session, fence int64, err error) {
	err = db.transact(id, func(tx Tx) error {
		if session, fence, err = loadSession(tx, id); err != nil {
			return err
		}
		if err := fillLastTurn(tx, session); err != nil {
			return err
		}
		if renew != 0 {
			return checkFence(id, renew, fence)
		}
		fence++
		return tx.Exec("UPDATE sessions SET fence = $1 WHERE id = $2", fence, id)
	})
	return session, fence, err
}

func checkFence(id string, shown, latest int64) error {
	if shown != latest || latest == 0 {
		return fmt.Errorf("%w: lease %d is not the latest on %s; resume it to go on", ErrConflict, shown, id)
	}
	return nil
}

// UpdatedBefore lists the IDs of the sessions that have not changed since a time, oldest first. Children are left out.
func (db *DB) UpdatedBefore(t time.Time) ([]string, error) {
	ids, err := All[string](db.engine, "SELECT id FROM sessions WHERE updated_at < $1 AND parent_id IS NULL ORDER BY updated_at", timeColumn(t))
	return ids, db.engine.Explain(err)
}

// Delete removes a session with all that belongs to it.
func (db *DB) Delete(id string) error {
	err := db.transact(id, func(tx Tx) error {
		_, err := one[string](tx, "DELETE FROM sessions WHERE id = $1 RETURNING id", id)
		return orNotFound(err, id)
	})
	if err == nil {
		db.engine.Shrink()
	}
	return err
}
