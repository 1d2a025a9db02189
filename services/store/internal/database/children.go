package database

import (
	"fmt"

	"google.golang.org/protobuf/proto"

	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// findChild gives nil if the parent has no such child yet, or if there is no parent.
func findChild(tx Tx, parent *transcriptv1.Parent) (*transcriptv1.Session, error) {
	if parent == nil {
		return nil, nil
	}
	session, _, err := loadSession(tx, parent.GetSessionId())
	if err != nil {
		return nil, err
	}
	if err := RefuseChild(session, "have children"); err != nil {
		return nil, err
	}
	rows, err := All[sessionRow](tx, selectSessions+"WHERE parent_id = $1 AND parent_reply = $2 AND parent_call = $3",
		parent.GetSessionId(), parent.GetReply(), parent.GetToolCallId())
	if len(rows) == 0 {
		return nil, err
	}
	return rows[0].session(), nil
}

// setParent does nothing if there is no parent.
func setParent(tx Tx, child *transcriptv1.Session, parent *transcriptv1.Parent) error {
	if child.Parent = parent; parent == nil {
		return nil
	}
	return tx.Exec("UPDATE sessions SET parent_id = $1, parent_reply = $2, parent_call = $3, parent_turn = $4, child_kind = $5 WHERE id = $6",
		parent.GetSessionId(), parent.GetReply(), parent.GetToolCallId(), parent.GetTurn(), enumColumn(parent.GetKind()), child.GetId())
}

// RefuseChild is an error for a child, which cannot do what is asked of it.
func RefuseChild(session *transcriptv1.Session, what string) error {
	if session.GetParent() == nil {
		return nil
	}
	return fmt.Errorf("%w: %s cannot %s; name its parent, %s", ErrChild, session.GetId(), what, session.GetParent().GetSessionId())
}

// chargeParent puts a child's charges on its parent's bill in the same transaction, so that no kill can make the two differ.
func chargeParent(tx Tx, parent *transcriptv1.Parent, charges []*transcriptv1.Charge) error {
	if parent == nil || len(charges) == 0 {
		return nil
	}
	session, _, err := loadSession(tx, parent.GetSessionId())
	if err != nil {
		return err
	}
	for _, charge := range charges {
		charge = proto.CloneOf(charge)
		charge.Turn = parent.GetTurn()
		if err := insertCharge(tx, session, charge); err != nil {
			return err
		}
	}
	return saveSession(tx, session, &turnTracker{})
}

// Children lists the IDs of a session's children.
func (db *DB) Children(id string) ([]string, error) {
	ids, err := All[string](db.engine, "SELECT id FROM sessions WHERE parent_id = $1", id)
	return ids, db.engine.Explain(err)
}
