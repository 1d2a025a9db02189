package database

import (
	"database/sql"
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// ReadLog hands over a range of records. Records never change, so each is read alone,
// and a slow receiver holds no transaction open.
func (db *DB) ReadLog(request *storev1.ReadLogRequest, send func(*transcriptv1.Record) error) error {
	numbers, err := db.logNumbers(request)
	if err != nil {
		return db.engine.Explain(err)
	}
	for _, number := range numbers {
		record, err := ReadRecord(db.engine, request.GetSessionId(), number, request.GetWithFullText())
		if err != nil {
			return db.engine.Explain(err)
		}
		if request.GetDialogueOnly() {
			record.GetMessage().Images = nil
		}
		if err := send(record); err != nil {
			return err
		}
	}
	return nil
}

// selectDialogue takes the hints that name its two indexes, with which it skips the rest of the log.
const selectDialogue = `WITH said AS (
		SELECT number FROM messages %s
		WHERE session_id = $1 AND number BETWEEN $2 AND $3 AND (role = 'user' AND origin != 'notice' OR tool_name = 'ask_user')
	), replies AS (
		SELECT (SELECT max(number) FROM messages %s
			WHERE session_id = $1 AND number < said.number AND role = 'assistant') AS number FROM said
	)
	SELECT number FROM said UNION SELECT number FROM replies WHERE number >= $2 ORDER BY number`

func (db *DB) logNumbers(request *storev1.ReadLogRequest) (numbers []int32, err error) {
	first, last := request.GetFirst(), request.GetLast()
	if first < 0 || last < 0 {
		return nil, fmt.Errorf("%w: records are numbered from 1", ErrInvalid)
	}
	session, _, err := loadSession(db.engine, request.GetSessionId())
	if err != nil {
		return nil, err
	}
	if last == 0 || last > session.GetLastRecord() {
		last = session.GetLastRecord()
	}
	if request.GetDialogueOnly() {
		query := fmt.Sprintf(selectDialogue, db.engine.IndexedBy("messages_from_user"), db.engine.IndexedBy("messages_from_model"))
		return All[int32](db.engine, query, session.GetId(), first, last)
	}
	for number := max(first, 1); number <= last; number++ {
		numbers = append(numbers, number)
	}
	return numbers, nil
}

// LoadContext hands over, in order, the records that a session's context is made of.
func (db *DB) LoadContext(id string, send func(*transcriptv1.Record) error) error {
	numbers, err := db.contextNumbers(id)
	if err != nil {
		return db.engine.Explain(err)
	}
	for _, number := range numbers {
		record, err := ReadRecord(db.engine, id, number, false)
		if err != nil {
			return db.engine.Explain(err)
		}
		if err := send(record); err != nil {
			return err
		}
	}
	return nil
}

func (db *DB) contextNumbers(id string) ([]int32, error) {
	type latestRow struct{ Record, Settings, Compaction int32 }
	latest, err := one[latestRow](db.engine, `SELECT last_record AS record,
		coalesce((SELECT max(number) FROM settings WHERE session_id = $1), 0) AS settings,
		coalesce((SELECT max(number) FROM compactions WHERE session_id = $1), 0) AS compaction
		FROM sessions WHERE id = $1`, id)
	if err != nil {
		return nil, orNotFound(err, id)
	}
	var compaction *transcriptv1.Record
	if latest.Compaction > 0 {
		if compaction, err = ReadRecord(db.engine, id, latest.Compaction, false); err != nil {
			return nil, err
		}
	}
	numbers, err := All[int32](db.engine, "SELECT number FROM messages WHERE session_id = $1 AND number > $2 AND number <= $3",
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

// ReadRecord reads a record that the session is known to have had.
func ReadRecord(s Querier, id string, number int32, withFullText bool) (*transcriptv1.Record, error) {
	type recordRow struct {
		Body       []byte
		Text, Full string
	}
	row, err := one[recordRow](s, `SELECT body, coalesce(text, '') AS text, coalesce(CASE WHEN $1 THEN full_text END, '') AS "full"
		FROM records LEFT JOIN messages USING (session_id, number) WHERE session_id = $2 AND number = $3`, withFullText, id, number)
	if errors.Is(err, sql.ErrNoRows) {
		return nil, missing(s, id, number)
	}
	if err != nil {
		return nil, err
	}
	record := &transcriptv1.Record{}
	if err := proto.Unmarshal(row.Body, record); err != nil {
		return nil, Damage(fmt.Sprintf("record %d of session %s cannot be decoded", number, id))
	}
	message := record.GetMessage()
	if message == nil {
		return record, nil
	}
	message.Text, message.FullText = row.Text, row.Full
	if len(message.GetToolCalls()) == 0 {
		return record, nil
	}
	arguments, err := All[string](s, "SELECT arguments FROM tool_calls WHERE session_id = $1 AND message = $2 ORDER BY position", id, number)
	if err != nil {
		return nil, err
	}
	if len(arguments) != len(message.GetToolCalls()) {
		return nil, missing(s, id, number)
	}
	for i, call := range message.GetToolCalls() {
		call.Arguments = arguments[i]
	}
	return record, nil
}

// missing tells a session that was deleted while it was read from one with a hole in it.
func missing(s Querier, id string, number int32) error {
	if _, _, err := loadSession(s, id); err != nil {
		return err
	}
	return Damage(fmt.Sprintf("record %d of session %s is missing or incomplete", number, id))
}
