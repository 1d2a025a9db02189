package postgres

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/longhaul/longhaul/internal/rpc"
)

// A replica gives up on a silent server a little before the server gives up on it.
const (
	heartbeat  = 250 * time.Millisecond
	maxWait    = 8 * time.Second
	maxSilence = 9 * time.Second
)

// leaseSilence gives writers the time to find that their replica is gone, and to renew through another.
// Else their turns would be taken over.
const leaseSilence = rpc.MaxSilence

// replica is one connection, on which the store holds an advisory lock to show that it lives. The server frees
// the lock when the connection closes or falls silent, and that ends all of the replica's leases at once.
// The leases are written on the same connection, so a write whose fate is unknown ends them too.
type replica struct {
	// id is the lock's key. It is never used again.
	id int64
	// ctx ends with the replica.
	ctx context.Context
	end context.CancelFunc

	mutex   sync.Mutex
	conn    *pgx.Conn
	beating sync.WaitGroup
}

// join gives the current replica, and makes a new one if that has ended.
func (e *Engine) join() (*replica, error) {
	if r := e.replica.Load(); r.lives() {
		return r, nil
	}
	_, err, _ := e.joining.Do("", func() (any, error) {
		old := e.replica.Load()
		if old.lives() {
			return nil, nil
		}
		r, err := newReplica(e.pool.Config().ConnConfig)
		if err != nil {
			return nil, err
		}
		if old != nil {
			slog.Info("connected to PostgreSQL again")
			e.pool.Reset() // Its connections are as dead as the old replica's.
		}
		e.replica.Store(r)
		return nil, nil
	})
	return e.replica.Load(), classify(err)
}

func newReplica(config *pgx.ConnConfig) (*replica, error) {
	ctx, cancel := context.WithTimeout(context.Background(), maxWait)
	defer cancel()
	conn, err := pgx.ConnectConfig(ctx, config)
	if err != nil {
		return nil, err
	}
	r := &replica{id: rand.Int64(), conn: conn}
	_, err = conn.Exec(ctx, fmt.Sprintf("%s; SET idle_session_timeout = %d; SET tcp_user_timeout = %[2]d; DELETE FROM leases WHERE %s; SELECT pg_advisory_lock(%d)",
		sessionSettings, leaseSilence.Milliseconds(), lapsed, r.id))
	if err != nil {
		_ = conn.Close(ctx)
		return nil, err
	}
	r.ctx, r.end = context.WithCancel(context.Background())
	r.beating.Go(r.beat)
	return r, nil
}

func (r *replica) lives() bool {
	return r != nil && r.ctx.Err() == nil
}

func (r *replica) beat() {
	for ticks := time.Tick(heartbeat); r.lives(); {
		select {
		case <-ticks:
			_, _ = r.exec("SELECT")
		case <-r.ctx.Done():
		}
	}
	r.mutex.Lock()
	defer r.mutex.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = r.conn.Close(ctx)
}

// exec gives the number of rows that a statement changed. Any failure ends the replica.
func (r *replica) exec(query string, args ...any) (int64, error) {
	r.mutex.Lock()
	defer r.mutex.Unlock()
	ctx, cancel := context.WithTimeout(r.ctx, maxWait)
	defer cancel()
	tag, err := r.conn.Exec(ctx, query, escapeAll(args)...)
	if err != nil && r.lives() {
		slog.Warn("lost PostgreSQL, and with it this replica's leases", "error", oneLine(err))
		r.end()
	}
	return tag.RowsAffected(), classify(err)
}

func (r *replica) close() {
	r.end()
	r.beating.Wait()
}
