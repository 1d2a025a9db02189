package database

import (
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// ReadLog hands over the records from first to last; 0 leaves an end open. Records
// never change, so each is read alone, and a slow receiver holds no transaction open.
func (db *DB) ReadLog(id string, first, last int32, withFullText bool, send func(*transcriptv1.Record) error) error {
	if first < 0 || last < 0 {
		return fmt.Errorf("%w: records are numbered from 1", ErrInvalid)
	}
	session, err := db.Session(id)
	if err != nil {
		return err
	}
	if last == 0 || last > session.GetLastRecord() {
		last = session.GetLastRecord()
	}
	for number := max(first, 1); number <= last; number++ {
		record, err := db.readRecord(db.read, id, number, withFullText)
		if err != nil {
			return db.explain(err)
		}
		if err := send(record); err != nil {
			return err
		}
	}
	return nil
}

// LoadContext hands over, in order, the records that a session's context is made of.
func (db *DB) LoadContext(id string, send func(*transcriptv1.Record) error) error {
	numbers, err := db.contextNumbers(id)
	if err != nil {
		return db.explain(err)
	}
	for _, number := range numbers {
		record, err := db.readRecord(db.read, id, number, false)
		if err != nil {
			return db.explain(err)
		}
		if err := send(record); err != nil {
			return err
		}
	}
	return nil
}

func (db *DB) contextNumbers(id string) ([]int32, error) {
	type latestRow struct{ Record, Settings, Compaction int32 }
	latest, err := one[latestRow](db.read, `SELECT last_record AS record,
		coalesce((SELECT max(number) FROM settings WHERE session_id = ?1), 0) AS settings,
		coalesce((SELECT max(number) FROM compactions WHERE session_id = ?1), 0) AS compaction
		FROM sessions WHERE id = ?1`, id)
	if err != nil {
		return nil, orNotFound(err, id)
	}
	var compaction *transcriptv1.Record
	if latest.Compaction > 0 {
		if compaction, err = db.readRecord(db.read, id, latest.Compaction, false); err != nil {
			return nil, err
		}
	}
	numbers, err := all[int32](db.read, "SELECT number FROM messages WHERE session_id = ? AND number > ? AND number <= ?",
		id, min(compaction.GetCompaction().GetSeenThrough(), latest.Record), latest.Record)
	if err != nil {
		return nil, err
	}
	numbers = append(numbers, latest.Settings, latest.Compaction)
	for _, kept := range compaction.GetCompaction().GetKept() {
		numbers = append(numbers, kept.GetNumber())
	}
	numbers = slices.DeleteFunc(numbers, func(number int32) bool { return number < 1 || number > latest.Record })
	slices.Sort(numbers)
	return slices.Compact(numbers), nil
}

// readRecord reads a record that the session is known to have had.
func (db *DB) readRecord(s *statements, id string, number int32, withFullText bool) (*transcriptv1.Record, error) {
	type recordRow struct {
		Body       []byte
		Text, Full string
	}
	row, err := one[recordRow](s, `SELECT body, coalesce(text, '') AS text, coalesce(CASE WHEN ? THEN full_text END, '') AS "full"
		FROM records LEFT JOIN messages USING (session_id, number) WHERE session_id = ? AND number = ?`, withFullText, id, number)
	if errors.Is(err, sql.ErrNoRows) {
		return nil, db.missing(s, id, number)
	}
	if err != nil {
		return nil, err
	}
	record := &transcriptv1.Record{}
	if err := proto.Unmarshal(row.Body, record); err != nil {
		return nil, db.damage(fmt.Sprintf("record %d of session %s cannot be decoded", number, id))
	}
	message := record.GetMessage()
	if message == nil {
		return record, nil
	}
	message.Text, message.FullText = row.Text, row.Full
	if len(message.GetToolCalls()) == 0 {
		return record, nil
	}
	arguments, err := all[string](s, "SELECT arguments FROM tool_calls WHERE session_id = ? AND message = ? ORDER BY position", id, number)
	if err != nil {
		return nil, err
	}
	if len(arguments) != len(message.GetToolCalls()) {
		return nil, db.missing(s, id, number)
	}
	for i, call := range message.GetToolCalls() {
		call.Arguments = arguments[i]
	}
	return record, nil
}

// missing tells a session that was deleted while it was read from one with a hole in it.
func (db *DB) missing(s *statements, id string, number int32) error {
	if _, _, err := loadSession(s, id); err != nil {
		return err
	}
	return db.damage(fmt.Sprintf("record %d of session %s is missing or incomplete", number, id))
}
