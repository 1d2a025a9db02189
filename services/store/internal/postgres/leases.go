package postgres

import (
	"math/rand/v2"

	"github.com/longhaul/longhaul/services/store/internal/database"
	"github.com/longhaul/longhaul/services/store/internal/lease"
)

// lapsed is true of a lease whose replica has ended. On a replica's own connection it is true of its own leases too.
const lapsed = "pg_try_advisory_xact_lock_shared(leases.replica)"

// takeLease notes the fence that the lease is about to get. A writer that renews that fence replaces
// its own lease, wherever that lingers, but never that of a writer who has come since.
const takeLease = `INSERT INTO leases (session_id, replica, token, holder, fence)
	VALUES ($1, $2, $3, $4, coalesce(nullif($5::bigint, 0), (SELECT fence + 1 FROM sessions WHERE id = $1), -1))
	ON CONFLICT (session_id) DO UPDATE SET (replica, token, holder, fence) = ($2, $3, $4, excluded.fence)
	WHERE leases.replica != $2 AND ` + lapsed + ` OR leases.fence = $5 AND leases.fence = (SELECT fence FROM sessions WHERE id = $1)`

// Try is as in lease.Table.
func (e *Engine) Try(claim lease.Claim) (lease.Lease, error) {
	r, err := e.join()
	if err != nil {
		return nil, err
	}
	held := rowLease{replica: r, sessionID: claim.SessionID, token: rand.Int64()}
	if taken, err := r.exec(takeLease, claim.SessionID, r.id, held.token, claim.Holder, claim.Renew); taken == 0 || err != nil {
		return nil, err
	}
	return held, nil
}

// Holders is as in lease.Table.
func (e *Engine) Holders(ids []string) (map[string]string, error) {
	type holderRow struct{ ID, Holder string }
	found, err := database.All[holderRow](e, "SELECT session_id AS id, holder FROM leases WHERE session_id = ANY ($1) AND NOT "+lapsed, ids)
	holders := make(map[string]string, len(found))
	for _, row := range found {
		holders[row.ID] = row.Holder
	}
	return holders, err
}

// Abandoned reads only the sessions that await a takeover.
func (e *Engine) Abandoned(limit int) ([]string, error) {
	return database.All[string](e, `SELECT id FROM sessions WHERE awaits_takeover AND parent_id IS NULL
		AND NOT EXISTS (SELECT FROM leases WHERE session_id = sessions.id AND NOT `+lapsed+`) ORDER BY updated_at LIMIT $1`, limit)
}

type rowLease struct {
	replica   *replica
	sessionID string
	token     int64
}

func (l rowLease) Lost() <-chan struct{} { return l.replica.ctx.Done() }

func (l rowLease) Release() {
	// A failure ends the replica, which frees the lease as well.
	_, _ = l.replica.exec("DELETE FROM leases WHERE session_id = $1 AND token = $2", l.sessionID, l.token)
}

func (l rowLease) Discard() { l.Release() }
