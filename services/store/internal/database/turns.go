package database

import (
	"database/sql"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// turnTracker keeps a session's rows in the table of turns current, within one transaction.
// Appends, imports, forks and upgrades all go through it.
type turnTracker struct {
	tx        *statements
	sessionID string
	state     transcript.TurnState
	// changedAt and fence are as in the table.
	changedAt int32
	fence     int64
	unsaved   bool
}

// loadTurn starts from the session's latest turn.
func (db *DB) loadTurn(s *statements, sessionID string) (*turnTracker, error) {
	type turnRow struct {
		Body              []byte
		Answer, Tentative string
		CutOff            string `db:"cut_off"`
		ChangedAt         int32  `db:"changed_at"`
		Fence             int64
	}
	tracker := &turnTracker{tx: s, sessionID: sessionID}
	row, err := one[turnRow](s, "SELECT body, answer, tentative, cut_off, changed_at, fence FROM turns WHERE session_id = ? ORDER BY prompt DESC LIMIT 1", sessionID)
	if errors.Is(err, sql.ErrNoRows) {
		return tracker, nil
	}
	if err != nil {
		return nil, err
	}
	turn, err := db.decodeTurn(sessionID, row.Body)
	if err != nil {
		return nil, err
	}
	turn.Answer = row.Answer
	tracker.state = transcript.TurnState{Turn: turn, CutOff: row.CutOff, Tentative: row.Tentative}
	tracker.changedAt, tracker.fence = row.ChangedAt, row.Fence
	return tracker, nil
}

// decodeTurn gives nil for the NULL of a turn that is not there.
func (db *DB) decodeTurn(sessionID string, body []byte) (*transcriptv1.Turn, error) {
	if body == nil {
		return nil, nil
	}
	turn := &transcriptv1.Turn{}
	if err := proto.Unmarshal(body, turn); err != nil {
		return nil, db.damage(fmt.Sprintf("a turn of session %s cannot be decoded", sessionID))
	}
	return turn, nil
}

// apply takes the log's next record, written under the lease fence, or 0 if that is unknown.
// steers is what the caller knows of a prompt, as in TurnState.Apply.
func (t *turnTracker) apply(record *transcriptv1.Record, fence int64, steers bool) error {
	before := t.snapshot()
	if previous := t.state.Apply(record, steers); previous != nil {
		changedAt := t.changedAt
		if !proto.Equal(previous, before.Turn) {
			changedAt = record.GetNumber()
		}
		if err := t.write(transcript.TurnState{Turn: previous}, changedAt); err != nil {
			return err
		}
	}
	prompt := t.state.Turn.GetPrompt()
	if prompt < before.Turn.GetPrompt() {
		// A turn record says that what looked like later turns is part of this one.
		if err := t.tx.exec("DELETE FROM turns WHERE session_id = ? AND prompt > ?", t.sessionID, prompt); err != nil {
			return err
		}
	}
	if prompt != before.Turn.GetPrompt() || record.GetTurnStart() != nil {
		t.fence, t.unsaved = fence, true
	}
	t.noteChange(before, record.GetNumber())
	return nil
}

// setOutcome ends or reopens the turn, after the record lastRecord.
func (t *turnTracker) setOutcome(outcome transcriptv1.Outcome, reason string, fence int64, lastRecord int32) {
	before := t.snapshot()
	t.state.SetOutcome(outcome, reason)
	t.fence, t.unsaved = fence, true
	t.noteChange(before, lastRecord)
}

func (t *turnTracker) snapshot() transcript.TurnState {
	state := t.state
	state.Turn = proto.CloneOf(state.Turn)
	return state
}

func (t *turnTracker) noteChange(before transcript.TurnState, number int32) {
	if !proto.Equal(before.Turn, t.state.Turn) || before.CutOff != t.state.CutOff || before.Tentative != t.state.Tentative {
		t.changedAt, t.unsaved = number, true
	}
}

func (t *turnTracker) save() error {
	if !t.unsaved || t.state.Turn == nil {
		return nil
	}
	return t.write(t.state, t.changedAt)
}

func (t *turnTracker) write(state transcript.TurnState, changedAt int32) error {
	turn := proto.CloneOf(state.Turn)
	turn.Answer = ""
	// The buffer makes an empty turn an empty blob, and not NULL.
	body, err := proto.MarshalOptions{}.MarshalAppend([]byte{}, turn)
	if err != nil {
		return err
	}
	return t.tx.exec(`REPLACE INTO turns (session_id, prompt, changed_at, fence, outcome, steps, derived, body, answer, cut_off, tentative)
		VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`,
		t.sessionID, turn.GetPrompt(), changedAt, t.fence, enumColumn(turn.GetOutcome()), turn.GetSteps(), turn.GetDerived(),
		body, state.Turn.GetAnswer(), state.CutOff, state.Tentative)
}

// replayTurns applies a session's stored records from first on. steers tells whether the prompt of a number steered the turn.
func (db *DB) replayTurns(t *turnTracker, first int32, steers func(number int32) bool) error {
	numbers, err := all[int32](t.tx, `SELECT number FROM records LEFT JOIN messages USING (session_id, number)
		WHERE session_id = ? AND number >= ? AND kind NOT IN ('settings', 'compaction') AND role IS NOT 'tool' ORDER BY number`, t.sessionID, first)
	if err != nil {
		return err
	}
	for _, number := range numbers {
		record, err := db.readRecord(t.tx, t.sessionID, number, false)
		if err != nil {
			return err
		}
		if err := t.apply(record, 0, steers(number)); err != nil {
			return err
		}
	}
	return nil
}

// forkTurns gives a fork the turns of its source as they stood at the fork's last record.
func (db *DB) forkTurns(tx *statements, fork *transcriptv1.Session) (*turnTracker, error) {
	source, through := fork.GetForkedFrom(), fork.GetForkedAt()
	// Only the turn that the fork ends in can have changed later. That one is replayed.
	err := tx.exec(`INSERT INTO turns SELECT ?1, prompt, changed_at, 0, outcome, steps, derived, body, answer, cut_off, tentative
		FROM turns WHERE session_id = ?2 AND changed_at <= ?3`, fork.GetId(), source, through)
	if err != nil {
		return nil, err
	}
	open, err := all[int32](tx, "SELECT prompt FROM turns WHERE session_id = ?1 AND prompt <= ?2 AND changed_at > ?2", source, through)
	if err != nil {
		return nil, err
	}
	if len(open) == 0 {
		return db.loadTurn(tx, fork.GetId())
	}
	tracker := &turnTracker{tx: tx, sessionID: fork.GetId()}
	return tracker, db.replayTurns(tracker, open[0], func(int32) bool { return true })
}

// deriveTurns brings up to date the turns of a session that a store of format 1 has written to.
func (db *DB) deriveTurns(tx *statements, id string) error {
	session, _, err := loadSession(tx, id)
	if err != nil {
		return err
	}
	tracker, err := db.loadTurn(tx, id)
	if err != nil {
		return err
	}
	type billedRow struct{ Turn, Steps int32 }
	rows, err := all[billedRow](tx, "SELECT turn, sum(purpose = 'step') AS steps FROM charges WHERE session_id = ? GROUP BY turn", id)
	if err != nil {
		return err
	}
	billedSteps := map[int32]int32{}
	for _, row := range rows {
		billedSteps[row.Turn] = row.Steps
	}
	// Format 1 did not mark steering. A prompt steered if it has no bill of its own, and the
	// turn before it was billed for more steps than it had taken by then.
	err = db.replayTurns(tracker, tracker.changedAt+1, func(number int32) bool {
		_, billed := billedSteps[number]
		return !billed && billedSteps[tracker.state.Turn.GetPrompt()] > tracker.state.Turn.GetSteps()
	})
	if err != nil {
		return err
	}
	tracker.setOutcome(session.GetOutcome(), session.GetOutcomeReason(), 0, session.GetLastRecord())
	if err := tracker.save(); err != nil {
		return err
	}
	return tx.exec("UPDATE sessions SET turns_updated_at = updated_at WHERE id = ?", id)
}

// deriveAllTurns takes one transaction for each session, so an upgrade that is stopped goes on where it was.
func (db *DB) deriveAllTurns() error {
	ids, err := all[string](db.read, "SELECT id FROM sessions WHERE turns_updated_at != updated_at")
	if err != nil {
		return err
	}
	for _, id := range ids {
		err := db.transact(func(tx *statements) error { return db.deriveTurns(tx, id) })
		if err != nil && !errors.Is(err, ErrNotFound) {
			return err
		}
	}
	return nil
}

// fillLastTurn sets Session.last_turn.
func (db *DB) fillLastTurn(s *statements, session *transcriptv1.Session) error {
	tracker, err := db.loadTurn(s, session.GetId())
	if err == nil {
		session.LastTurn = tracker.state.Turn
	}
	return err
}

// AwaitingTakeover lists the sessions whose last turn is to be taken over if no writer holds them, the least recently updated first.
// A turn without a fence is a copy in a fork or an import, which nobody has asked to run.
func (db *DB) AwaitingTakeover() (ids []string, err error) {
	type openRow struct {
		ID   string
		Body []byte
	}
	rows, err := all[openRow](db.read, `SELECT id, body FROM turns CROSS JOIN sessions ON id = session_id
		WHERE turns.outcome = '' AND turns.fence > 0 AND parent_id IS NULL AND prompt = (SELECT max(prompt) FROM turns WHERE session_id = id)
		ORDER BY updated_at`)
	if err != nil {
		return nil, db.explain(err)
	}
	for _, row := range rows {
		turn, err := db.decodeTurn(row.ID, row.Body)
		if err != nil {
			return nil, err
		}
		if turn.GetTakeover() != nil {
			ids = append(ids, row.ID)
		}
	}
	return ids, nil
}
