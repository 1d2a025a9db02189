// Package lease gives each session one writer across processes.
package lease

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Grace is how long to wait for a held lease: its release may still be on its way.
const Grace = time.Second

// ErrHeld means that another writer has the lease.
var ErrHeld = errors.New("in use by another run")

// Table knows who holds which session. A lease ends with the process that took it.
type Table interface {
	// Try gives nil if the session is held.
	Try(Claim) (Lease, error)
	// Holders has an entry, the Claim.Holder if it is known, for each of the sessions that is held.
	Holders(ids []string) (map[string]string, error)
}

// Claim asks for the lease of a real session. Its fields are as in LeaseRequest.
type Claim struct {
	SessionID, Holder string
	Renew             int64
}

// Lease is held until it is released or lost.
type Lease interface {
	// Lost is closed when others may take the session, though the lease was not released.
	Lost() <-chan struct{}
	Release()
	// Discard releases the lease of a session that no longer exists.
	Discard()
}

// Take gets a session's lease. It tries at least once, and gives up at the deadline.
func Take(ctx context.Context, table Table, claim Claim, deadline time.Time) (Lease, error) {
	for pause := time.Millisecond; ; pause = min(2*pause, 20*time.Millisecond) {
		late := time.Now().After(deadline)
		if held, err := table.Try(claim); held != nil || err != nil {
			return held, err
		}
		if late {
			return nil, fmt.Errorf("session %s is %w; wait for it to end, or stop it", claim.SessionID, ErrHeld)
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(pause):
		}
	}
}
