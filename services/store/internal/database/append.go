package database

import (
	"cmp"
	"database/sql"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/transcript"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// Append adds to a log and its bill, all or nothing. What is there already is not added again.
func (db *DB) Append(entry *storev1.AppendRequest) error {
	return db.transact(entry.GetSessionId(), func(tx Tx) error {
		session, fence, err := loadSession(tx, entry.GetSessionId())
		if err != nil {
			return err
		}
		if err := checkFence(session.GetId(), entry.GetFence(), fence); err != nil {
			return err
		}
		turns, err := loadTurn(tx, session.GetId())
		if err != nil {
			return err
		}
		for _, record := range entry.GetRecords() {
			if record.GetNumber() != session.GetLastRecord()+1 {
				err = checkRepeated(tx, session, record)
			} else if err = insertRecord(tx, session, record); err == nil {
				// A writer ends its turn before it begins another, so a prompt from the writer at work steers.
				err = turns.apply(tx, record, fence, turns.fence == fence)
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
func checkRepeated(tx Tx, session *transcriptv1.Session, record *transcriptv1.Record) error {
	number, last := record.GetNumber(), session.GetLastRecord()
	if number >= 1 && number <= last {
		stored, err := ReadRecord(tx, session.GetId(), number, true)
		if err != nil || proto.Equal(stored, record) {
			return err
		}
	}
	return fmt.Errorf("%w: record %d does not follow %d, the last of %s; resume it to go on", ErrConflict, number, last, session.GetId())
}

// insertRecord adds the next record of a log, and brings session up to date for the caller to save.
func insertRecord(tx Tx, session *transcriptv1.Session, record *transcriptv1.Record) error {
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
	err = tx.Exec("INSERT INTO records (session_id, number, kind, time, body) VALUES ($1, $2, $3, $4, $5)",
		session.GetId(), number, string(kind.Name()), at, body)
	if err != nil {
		return err
	}
	session.LastRecord = number
	switch kind := record.GetKind().(type) {
	case *transcriptv1.Record_Message:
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
// field, so that a new one needs no change here. ReadRecord is its inverse.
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

func insertMessage(tx Tx, session *transcriptv1.Session, message *transcriptv1.Message) error {
	session.Messages++
	if session.GetTitle() == "" && transcript.IsPrompt(message) {
		session.Title = transcript.Title(message.GetText())
	}
	if message.GetOrigin() != transcriptv1.Origin_ORIGIN_PIN {
		session.Outcome, session.OutcomeReason = transcriptv1.Outcome_OUTCOME_UNSPECIFIED, ""
	}
	err := tx.Exec(`INSERT INTO messages (session_id, number, role, origin, tokens, model, tool_call_id, tool_name, tool_status, text, full_text)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)`,
		session.GetId(), session.GetLastRecord(), enumColumn(message.GetRole()), enumColumn(message.GetOrigin()), message.GetTokens(),
		message.GetModel(), message.GetToolCallId(), message.GetToolName(), enumColumn(message.GetToolStatus()), message.GetText(), message.GetFullText())
	if err != nil {
		return err
	}
	if err := tx.Index(MessageKey{session.GetId(), session.GetLastRecord()}, message); err != nil {
		return err
	}
	for position, call := range message.GetToolCalls() {
		err := tx.Exec("INSERT INTO tool_calls (session_id, message, position, id, name, arguments) VALUES ($1, $2, $3, $4, $5, $6)",
			session.GetId(), session.GetLastRecord(), position, call.GetId(), call.GetName(), call.GetArguments())
		if err != nil {
			return err
		}
	}
	return nil
}

func insertSettings(tx Tx, session *transcriptv1.Session, settings *transcriptv1.Settings) error {
	model := settings.GetModel()
	session.Model = model.GetName()
	session.Workspace = cmp.Or(settings.GetSandbox().GetWorkspace(), session.GetWorkspace())
	return tx.Exec("INSERT INTO settings (session_id, number, model, api, context_window, prefix_tokens, system_prompt) VALUES ($1, $2, $3, $4, $5, $6, $7)",
		session.GetId(), session.GetLastRecord(), model.GetName(), enumColumn(model.GetApi()), model.GetContextWindow(),
		settings.GetPrefixTokens(), settings.GetSystemPrompt())
}

func insertCompaction(tx Tx, session *transcriptv1.Session, compaction *transcriptv1.Compaction) error {
	session.Compactions++
	cost := sql.NullFloat64{Float64: compaction.GetTotals().GetCostUsd(), Valid: compaction.GetTotals().GetUnpricedRequests() == 0}
	err := tx.Exec(`INSERT INTO compactions (session_id, number, triggered_by, strategy, follows, seen_through, tokens_before, tokens_after, cost_usd, summary)
		VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)`,
		session.GetId(), session.GetLastRecord(), enumColumn(compaction.GetTrigger()), enumColumn(compaction.GetStrategy()), compaction.GetFollows(),
		compaction.GetSeenThrough(), compaction.GetTokensBefore(), compaction.GetTokensAfter(), cost, compaction.GetCheckpoint().GetSummary())
	covered := slices.Compact(slices.Sorted(slices.Values(compaction.GetCovered())))
	if err != nil || len(covered) == 0 {
		return err
	}
	messages, err := All[int32](tx, "SELECT number FROM messages WHERE session_id = $1 AND number BETWEEN $2 AND $3 ORDER BY number",
		session.GetId(), covered[0], covered[len(covered)-1])
	if err != nil {
		return err
	}
	for _, number := range covered {
		if _, found := slices.BinarySearch(messages, number); !found {
			return fmt.Errorf("%w: compaction %d covers %d, which is no earlier message", ErrInvalid, session.GetLastRecord(), number)
		}
		err := tx.Exec("INSERT INTO compacted_messages (session_id, compaction, message) VALUES ($1, $2, $3)", session.GetId(), session.GetLastRecord(), number)
		if err != nil {
			return err
		}
	}
	return nil
}
