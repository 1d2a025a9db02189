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
	sessionID string
	state     transcript.TurnState
	// changedAt and fence are as in the table.
	changedAt int32
	fence     int64
	unsaved   bool
}

// loadTurn starts from the session's latest turn.
func loadTurn(s Querier, sessionID string) (*turnTracker, error) {
	type turnRow struct {
		Body              []byte
		Answer, Tentative string
		CutOff            string `db:"cut_off"`
		ChangedAt         int32  `db:"changed_at"`
		Fence             int64
	}
	tracker := &turnTracker{sessionID: sessionID}
	row, err := one[turnRow](s, "SELECT body, answer, tentative, cut_off, changed_at, fence FROM turns WHERE session_id = $1 ORDER BY prompt DESC LIMIT 1", sessionID)
	if errors.Is(err, sql.ErrNoRows) {
		return tracker, nil
	}
	if err != nil {
		return nil, err
	}
	turn, err := decodeTurn(sessionID, row.Body)
	if err != nil {
		return nil, err
	}
	turn.Answer = row.Answer
	tracker.state = transcript.TurnState{Turn: turn, CutOff: row.CutOff, Tentative: row.Tentative}
	tracker.changedAt, tracker.fence = row.ChangedAt, row.Fence
	return tracker, nil
}

// decodeTurn gives nil for the NULL of a turn that is not there.
func decodeTurn(sessionID string, body []byte) (*transcriptv1.Turn, error) {
	if body == nil {
		return nil, nil
	}
	turn := &transcriptv1.Turn{}
	if err := proto.Unmarshal(body, turn); err != nil {
		return nil, Damage(fmt.Sprintf("a turn of session %s cannot be decoded", sessionID))
	}
	return turn, nil
}

// apply takes the log's next record, written under the lease fence, or 0 if that is unknown.
// steers is what the caller knows of a prompt, as in TurnState.Apply.
func (t *turnTracker) apply(tx Tx, record *transcriptv1.Record, fence int64, steers bool) error {
	before := t.snapshot()
	if previous := t.state.Apply(record, steers); previous != nil {
		changedAt := t.changedAt
		if !proto.Equal(previous, before.Turn) {
			changedAt = record.GetNumber()
		}
		if err := t.write(tx, transcript.TurnState{Turn: previous}, changedAt); err != nil {
			return err
		}
	}
	prompt := t.state.Turn.GetPrompt()
	if prompt < before.Turn.GetPrompt() {
		// A turn record says that what looked like later turns is part of this one.
		if err := tx.Exec("DELETE FROM turns WHERE session_id = $1 AND prompt > $2", t.sessionID, prompt); err != nil {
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

func (t *turnTracker) save(tx Tx) error {
	if !t.unsaved || t.state.Turn == nil {
		return nil
	}
	if err := tx.SetAwaitsTakeover(t.sessionID, awaitsTakeover(t.state.Turn, t.fence)); err != nil {
		return err
	}
	return t.write(tx, t.state, t.changedAt)
}

// awaitsTakeover tells whether a session's last turn is to be taken over when no writer holds it.
// A turn without a fence is a copy in a fork or an import, which nobody has asked to run.
func awaitsTakeover(turn *transcriptv1.Turn, fence int64) bool {
	return turn.GetTakeover() != nil && turn.GetOutcome() == transcriptv1.Outcome_OUTCOME_UNSPECIFIED && fence > 0
}

func (t *turnTracker) write(tx Tx, state transcript.TurnState, changedAt int32) error {
	turn := proto.CloneOf(state.Turn)
	turn.Answer = ""
	// The buffer makes an empty turn an empty blob, and not NULL.
	body, err := proto.MarshalOptions{}.MarshalAppend([]byte{}, turn)
	if err != nil {
		return err
	}
	return tx.Exec(`INSERT INTO turns (session_id, prompt, changed_at, fence, outcome, steps, derived, body, answer, cut_off, tentative)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)
		ON CONFLICT (session_id, prompt) DO UPDATE SET (changed_at, fence, outcome, steps, derived, body, answer, cut_off, tentative)
		= ($3, $4, $5, $6, $7, $8, $9, $10, $11)`,
		t.sessionID, turn.GetPrompt(), changedAt, t.fence, enumColumn(turn.GetOutcome()), turn.GetSteps(), boolColumn(turn.GetDerived()),
		body, state.Turn.GetAnswer(), state.CutOff, state.Tentative)
}

// replayTurns applies a session's stored records from first on. steers tells whether the prompt of a number steered the turn.
func replayTurns(tx Tx, t *turnTracker, first int32, steers func(number int32) bool) error {
	numbers, err := All[int32](tx, `SELECT number FROM records LEFT JOIN messages USING (session_id, number)
		WHERE session_id = $1 AND number >= $2 AND kind NOT IN ('settings', 'compaction') AND coalesce(role, '') != 'tool' ORDER BY number`, t.sessionID, first)
	if err != nil {
		return err
	}
	for _, number := range numbers {
		record, err := ReadRecord(tx, t.sessionID, number, false)
		if err != nil {
			return err
		}
		if err := t.apply(tx, record, 0, steers(number)); err != nil {
			return err
		}
	}
	return nil
}

// forkTurns gives a fork the turns of its source as they stood at the fork's last record.
func forkTurns(tx Tx, fork *transcriptv1.Session) (*turnTracker, error) {
	source, through := fork.GetForkedFrom(), fork.GetForkedAt()
	// Only the turn that the fork ends in can have changed later. That one is replayed.
	err := tx.Exec(`INSERT INTO turns SELECT $1, prompt, changed_at, 0, outcome, steps, derived, body, answer, cut_off, tentative
		FROM turns WHERE session_id = $2 AND changed_at <= $3`, fork.GetId(), source, through)
	if err != nil {
		return nil, err
	}
	open, err := All[int32](tx, "SELECT prompt FROM turns WHERE session_id = $1 AND prompt <= $2 AND changed_at > $2", source, through)
	if err != nil {
		return nil, err
	}
	if len(open) == 0 {
		return loadTurn(tx, fork.GetId())
	}
	tracker := &turnTracker{sessionID: fork.GetId()}
	return tracker, replayTurns(tx, tracker, open[0], func(int32) bool { return true })
}

// deriveTurns brings up to date the turns of a session that a store of format 1 has written to.
func deriveTurns(tx Tx, id string) error {
	session, _, err := loadSession(tx, id)
	if err != nil {
		return err
	}
	tracker, err := loadTurn(tx, id)
	if err != nil {
		return err
	}
	type billedRow struct{ Turn, Steps int32 }
	rows, err := All[billedRow](tx, "SELECT turn, count(*) FILTER (WHERE purpose = 'step') AS steps FROM charges WHERE session_id = $1 GROUP BY turn", id)
	if err != nil {
		return err
	}
	billedSteps := map[int32]int32{}
	for _, row := range rows {
		billedSteps[row.Turn] = row.Steps
	}
	// Format 1 did not mark steering. A prompt steered if it has no bill of its own, and the
	// turn before it was billed for more steps than it had taken by then.
	err = replayTurns(tx, tracker, tracker.changedAt+1, func(number int32) bool {
		_, billed := billedSteps[number]
		return !billed && billedSteps[tracker.state.Turn.GetPrompt()] > tracker.state.Turn.GetSteps()
	})
	if err != nil {
		return err
	}
	tracker.setOutcome(session.GetOutcome(), session.GetOutcomeReason(), 0, session.GetLastRecord())
	if err := tracker.save(tx); err != nil {
		return err
	}
	return tx.Exec("UPDATE sessions SET turns_updated_at = updated_at WHERE id = $1", id)
}

// DeriveAllTurns takes one transaction for each session, so an upgrade that is stopped goes on where it was.
func (db *DB) DeriveAllTurns() error {
	ids, err := All[string](db.engine, "SELECT id FROM sessions WHERE turns_updated_at != updated_at")
	if err != nil {
		return err
	}
	for _, id := range ids {
		err := db.transact(id, func(tx Tx) error { return deriveTurns(tx, id) })
		if err != nil && !errors.Is(err, ErrNotFound) {
			return err
		}
	}
	return nil
}

// fillLastTurn sets Session.last_turn.
func fillLastTurn(s Querier, session *transcriptv1.Session) error {
	tracker, err := loadTurn(s, session.GetId())
	if err == nil {
		session.LastTurn = tracker.state.Turn
	}
	return err
}

// AwaitingTakeover lists the sessions whose last turn awaits a takeover, held or not, the least recently updated first.
// It reads every session's row, but only the turns of those that have no outcome.
func AwaitingTakeover(s Querier) (ids []string, err error) {
	type openRow struct {
		ID    string
		Body  []byte
		Fence int64
	}
	rows, err := All[openRow](s, `SELECT id, body, turns.fence FROM sessions CROSS JOIN turns
		WHERE sessions.outcome = '' AND parent_id IS NULL AND session_id = id AND turns.outcome = '' AND prompt = (SELECT max(prompt) FROM turns WHERE session_id = id)
		ORDER BY updated_at`)
	if err != nil {
		return nil, err
	}
	for _, row := range rows {
		turn, err := decodeTurn(row.ID, row.Body)
		if err != nil {
			return nil, err
		}
		if awaitsTakeover(turn, row.Fence) {
			ids = append(ids, row.ID)
		}
	}
	return ids, nil
}
