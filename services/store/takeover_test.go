package store_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (c *client) abandoned() []string {
	return must(c.ListAbandonedSessions(context.Background(), &storev1.ListAbandonedSessionsRequest{})).GetSessionIds()
}

// leave appends records under a lease, and returns when the session is free again.
func (c *client) leave(t testing.TB, id string, records ...*transcriptv1.Record) string {
	w := must(c.lease(id))
	check(w.append(records...))
	w.release()
	eventually(t, "the session is free", func() bool { return !c.get(id).GetInUse() })
	return id
}

func detachedTurn() []*transcriptv1.Record {
	return []*transcriptv1.Record{prompt("go"), turnStart(&turn{Prompt: 1, Takeover: &transcriptv1.Takeover{}}), call("bash", "{}")}
}

func TestOnlyAnOpenTurnThatAsksForItIsAbandoned(t *testing.T) {
	onBoth(t, func(t *testing.T, c *client) {
		second, first := c.create(), c.leave(t, c.create(), detachedTurn()...)
		c.leave(t, second, detachedTurn()...)

		check(must(c.lease(c.create())).append(detachedTurn()...))
		c.leave(t, c.create(), prompt("go"), turnStart(&turn{Prompt: 1}))
		c.leave(t, c.create(), append(detachedTurn(), turnEnd(&turn{Prompt: 1, Outcome: done, Takeover: &transcriptv1.Takeover{}}))...)
		c.leave(t, c.create(), append(detachedTurn(), prompt("next"), turnStart(&turn{Prompt: 4}))...)
		c.leave(t, c.createChild(readerOf(first, "a")), detachedTurn()...)
		c.leave(t, c.fork(first, 0).GetId(), settings("m"))
		c.create(detachedTurn()...)
		same(t, c.abandoned(), []string{first, second})

		w := must(c.lease(first))
		same(t, c.abandoned(), []string{second})
		check(w.send(&storev1.AppendRequest{Outcome: interrupted}))
		w.release()
		c.leave(t, first)
		same(t, c.abandoned(), []string{second})
	})
}

func TestASessionNamesItsHolderWhileItIsHeld(t *testing.T) {
	onBoth(t, func(t *testing.T, c *client) {
		id := c.create()
		ctx, release := context.WithCancel(t.Context())
		must(must(c.Lease(ctx, &storev1.LeaseRequest{SessionId: id, Holder: "10.0.0.7:7401"})).Recv())
		same(t, c.describe(id).GetHolder(), "10.0.0.7:7401")
		release()
		eventually(t, "the session is free", func() bool { return !c.get(id).GetInUse() })
		same(t, c.describe(id).GetHolder(), "")
		_, err := must(c.Lease(t.Context(), &storev1.LeaseRequest{SessionId: id, Holder: strings.Repeat("a", 301)})).Recv()
		wantCode(t, err, codes.InvalidArgument)
	})
}
