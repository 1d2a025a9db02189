package database

import (
	"cmp"
	"database/sql"
	"errors"
	"fmt"

	"google.golang.org/protobuf/proto"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/longhaul/longhaul/internal/transcript"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// Append adds to a log and its bill, all or nothing. What is there already is not added again.
func (db *DB) Append(entry *storev1.AppendRequest) error {
	return db.transact(func(tx *statements) error {
		session, fence, err := loadSession(tx, entry.GetSessionId())
		if err != nil {
			return err
		}
		if err := checkFence(session.GetId(), entry.GetFence(), fence); err != nil {
			return err
		}
		turns, err := db.loadTurn(tx, session.GetId())
		if err != nil {
			return err
		}
		for _, record := range entry.GetRecords() {
			if record.GetNumber() != session.GetLastRecord()+1 {
				err = db.checkRepeated(tx, session, record)
			} else if err = db.insertRecord(tx, session, record); err == nil {
				// A writer ends its turn before it begins another, so a prompt from the writer at work steers.
				err = turns.apply(record, fence, turns.fence == fence)
			}
			if err != nil {
				return err
			}
		}
		for _, charge := range entry.GetCharges() {
			if err := insertCharge(tx, session, charge); err != nil {
				return err
			}
		}
		if err := chargeParent(tx, session.GetParent(), entry.GetCharges()); err != nil {
			return err
		}
		if entry.GetOutcome() != transcriptv1.Outcome_OUTCOME_UNSPECIFIED || entry.GetReopen() {
			session.Outcome, session.OutcomeReason = entry.GetOutcome(), entry.GetOutcomeReason()
			turns.setOutcome(entry.GetOutcome(), entry.GetOutcomeReason(), fence, session.GetLastRecord())
		}
		return saveSession(tx, session, turns)
	})
}

// checkRepeated accepts a record that is not the next one only if the log has it already.
func (db *DB) checkRepeated(tx *statements, session *transcriptv1.Session, record *transcriptv1.Record) error {
	number, last := record.GetNumber(), session.GetLastRecord()
	if number >= 1 && number <= last {
		stored, err := db.readRecord(tx, session.GetId(), number, true)
		if err != nil || proto.Equal(stored, record) {
			return err
		}
	}
	return fmt.Errorf("%w: record %d does not follow %d, the last of %s; resume it to go on", ErrConflict, number, last, session.GetId())
}

// insertRecord adds the next record of a log, and brings session up to date for the caller to save.
func (db *DB) insertRecord(tx *statements, session *transcriptv1.Session, record *transcriptv1.Record) error {
	number := record.GetNumber()
	if number != session.GetLastRecord()+1 {
		return fmt.Errorf("%w: record %d is numbered %d; number records from 1, without gaps", ErrInvalid, session.GetLastRecord()+1, number)
	}
	reflected := record.ProtoReflect()
	kind := reflected.WhichOneof(reflected.Descriptor().Oneofs().ByName("kind"))
	if kind == nil {
		return fmt.Errorf("%w: record %d is of no kind that this store knows", ErrInvalid, number)
	}
	if prompt := transcript.RecordedTurn(record).GetPrompt(); prompt < 0 || prompt >= number {
		return fmt.Errorf("%w: record %d names %d as its turn's prompt, which is no earlier record", ErrInvalid, number, prompt)
	}
	body, err := encodeBody(record)
	if err != nil {
		return err
	}
	at := sql.NullString{String: timeColumn(record.GetTime().AsTime()), Valid: record.GetTime().IsValid()}
	err = tx.exec("INSERT INTO records (session_id, number, kind, time, body) VALUES (?, ?, ?, ?, ?)",
		session.GetId(), number, string(kind.Name()), at, body)
	if err != nil {
		return err
	}
	session.LastRecord = number
	switch kind := record.GetKind().(type) {
	case *transcriptv1.Record_Message:
		db.wakeIndexer()
		return insertMessage(tx, session, kind.Message)
	case *transcriptv1.Record_Settings:
		return insertSettings(tx, session, kind.Settings)
	case *transcriptv1.Record_Compaction:
		return insertCompaction(tx, session, kind.Compaction)
	case *transcriptv1.Record_TurnStart, *transcriptv1.Record_TurnEnd:
		session.Outcome, session.OutcomeReason = record.GetTurnEnd().GetOutcome(), record.GetTurnEnd().GetReason()
	}
	return nil
}

// encodeBody leaves out the long texts, which have columns, and keeps every other
// field, so that a new one needs no change here. readRecord is its inverse.
func encodeBody(record *transcriptv1.Record) ([]byte, error) {
	if record.GetMessage() != nil {
		record = proto.CloneOf(record)
		message := record.GetMessage()
		message.Text, message.FullText = "", ""
		for _, call := range message.GetToolCalls() {
			call.Arguments = ""
		}
	}
	return proto.Marshal(record)
}

func insertMessage(tx *statements, session *transcriptv1.Session, message *transcriptv1.Message) error {
	session.Messages++
	if session.GetTitle() == "" && transcript.IsPrompt(message) {
		session.Title = transcript.Title(message.GetText())
	}
	if message.GetOrigin() != transcriptv1.Origin_ORIGIN_PIN {
		session.Outcome, session.OutcomeReason = transcriptv1.Outcome_OUTCOME_UNSPECIFIED, ""
	}
	err := tx.exec(`INSERT INTO messages (session_id, number, role, origin, tokens, model, tool_call_id, tool_name, tool_status, text, full_text)
		VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`,
		session.GetId(), session.GetLastRecord(), enumColumn(message.GetRole()), enumColumn(message.GetOrigin()), message.GetTokens(),
		message.GetModel(), message.GetToolCallId(), message.GetToolName(), enumColumn(message.GetToolStatus()), message.GetText(), message.GetFullText())
	if err != nil {
		return err
	}
	if err := tx.exec("INSERT INTO search_queue (id) VALUES (last_insert_rowid())"); err != nil {
		return err
	}
	for position, call := range message.GetToolCalls() {
		err := tx.exec("INSERT INTO tool_calls (session_id, message, position, id, name, arguments) VALUES (?, ?, ?, ?, ?, ?)",
			session.GetId(), session.GetLastRecord(), position, call.GetId(), call.GetName(), call.GetArguments())
		if err != nil {
			return err
		}
	}
	return nil
}

func insertSettings(tx *statements, session *transcriptv1.Session, settings *transcriptv1.Settings) error {
	model := settings.GetModel()
	session.Model = model.GetName()
	session.Workspace = cmp.Or(settings.GetSandbox().GetWorkspace(), session.GetWorkspace())
	return tx.exec("INSERT INTO settings (session_id, number, model, api, context_window, prefix_tokens, system_prompt) VALUES (?, ?, ?, ?, ?, ?, ?)",
		session.GetId(), session.GetLastRecord(), model.GetName(), enumColumn(model.GetApi()), model.GetContextWindow(),
		settings.GetPrefixTokens(), settings.GetSystemPrompt())
}

func insertCompaction(tx *statements, session *transcriptv1.Session, compaction *transcriptv1.Compaction) error {
	session.Compactions++
	cost := sql.NullFloat64{Float64: compaction.GetTotals().GetCostUsd(), Valid: compaction.GetTotals().GetUnpricedRequests() == 0}
	err := tx.exec(`INSERT INTO compactions (session_id, number, triggered_by, strategy, follows, seen_through, tokens_before, tokens_after, cost_usd, summary)
		VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)`,
		session.GetId(), session.GetLastRecord(), enumColumn(compaction.GetTrigger()), enumColumn(compaction.GetStrategy()), compaction.GetFollows(),
		compaction.GetSeenThrough(), compaction.GetTokensBefore(), compaction.GetTokensAfter(), cost, compaction.GetCheckpoint().GetSummary())
	if err != nil {
		return err
	}
	for _, number := range compaction.GetCovered() {
		err := tx.exec("INSERT OR IGNORE INTO compacted_messages (session_id, compaction, message) VALUES (?, ?, ?)",
			session.GetId(), session.GetLastRecord(), number)
		if failure, ok := errors.AsType[*sqlite.Error](err); ok && failure.Code() == sqlite3.SQLITE_CONSTRAINT_FOREIGNKEY {
			return fmt.Errorf("%w: compaction %d covers %d, which is no earlier message", ErrInvalid, session.GetLastRecord(), number)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
