package store_test

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/types/known/timestamppb"

	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func (c *client) tryCreateChild(parent *transcriptv1.Parent, records ...*transcriptv1.Record) (string, error) {
	stream := must(c.CreateSession(context.Background()))
	check(stream.Send(&storev1.CreateSessionRequest{Workspace: "/project", Parent: parent, Records: numbered(1, records...)}))
	response, err := stream.CloseAndRecv()
	return response.GetSession().GetId(), err
}

func (c *client) createChild(parent *transcriptv1.Parent, records ...*transcriptv1.Record) string {
	return must(c.tryCreateChild(parent, records...))
}

func (c *client) listAll(request *storev1.ListSessionsRequest) []*transcriptv1.Session {
	return must(c.ListSessions(context.Background(), request)).GetSessions()
}

func readerOf(id, call string) *transcriptv1.Parent {
	return &transcriptv1.Parent{SessionId: id, Reply: 2, ToolCallId: call, Kind: transcriptv1.ChildKind_CHILD_KIND_READER, Turn: 1}
}

func TestAChildIsMadeOnceAndListedOnlyWhenAskedFor(t *testing.T) {
	onBoth(t, func(t *testing.T, c *client) {
		parent, other := c.create(prompt("work")), c.create(prompt("other work"))
		child := c.createChild(readerOf(parent, "a"), prompt("first"))
		same(t, c.createChild(readerOf(parent, "a"), prompt("again")), child)
		c.createChild(readerOf(parent, "b"))
		c.createChild(readerOf(other, "a"))

		same(t, c.get(child).GetParent(), readerOf(parent, "a"))
		same(t, len(c.log(child)), 1)
		same(t, len(c.list()), 2)
		same(t, len(c.listAll(&storev1.ListSessionsRequest{WithChildren: true})), 5)
		same(t, len(c.listAll(&storev1.ListSessionsRequest{ParentId: parent})), 2)

		_, err := c.tryCreateChild(readerOf(child, "a"))
		wantCode(t, err, codes.FailedPrecondition)
		_, err = c.tryCreateChild(readerOf("missing", "a"))
		wantCode(t, err, codes.NotFound)
		_, err = c.ForkSession(t.Context(), &storev1.ForkSessionRequest{SessionId: child})
		wantCode(t, err, codes.FailedPrecondition)
	})
}

func TestAChildsChargeIsOnItsParentsBillOnce(t *testing.T) {
	onBoth(t, func(t *testing.T, c *client) {
		parent := must(c.lease(c.create(prompt("work"))))
		child := must(c.lease(c.createChild(readerOf(parent.id, "a"))))
		charge := &transcriptv1.Charge{Id: "one", Turn: 7, Usage: &transcriptv1.Usage{InputTokens: 10, CostUsd: new(0.5)}}
		check(child.send(&storev1.AppendRequest{Charges: []*transcriptv1.Charge{charge}}))
		want := &transcriptv1.Totals{Requests: 1, InputTokens: 10, CostUsd: 0.5}
		same(t, c.get(parent.id).GetTotals(), want)
		same(t, c.describe(parent.id).GetTurns()[0].GetTurn(), int32(1))

		check(parent.send(&storev1.AppendRequest{Charges: []*transcriptv1.Charge{charge}}))
		same(t, c.get(parent.id).GetTotals(), want)
		same(t, c.get(child.id).GetTotals(), want)
	})
}

func TestChildrenGoWithTheirParentAndNoSooner(t *testing.T) {
	onBoth(t, func(t *testing.T, c *client) {
		parent := must(c.lease(c.create(prompt("work"))))
		child := c.createChild(readerOf(parent.id, "a"), prompt("needle"))
		same(t, len(c.search(child, "needle")), 1)
		wantCode(t, c.delete(child), codes.FailedPrecondition)
		must(c.PruneSessions(t.Context(), &storev1.PruneSessionsRequest{Before: timestamppb.New(time.Now().Add(time.Hour))}))
		same(t, len(c.log(child)), 1)

		parent.release()
		check(c.delete(parent.id))
		c.wantEmpty(t)
	})
}

func TestASearchCanTakeInChildren(t *testing.T) {
	onBoth(t, func(t *testing.T, c *client) {
		parent, other := c.create(prompt("work")), c.create(prompt("other work"))
		var last string
		// More than FTS5 would take as a nested expression.
		for i := range 300 {
			last = c.createChild(readerOf(parent, string(rune('a'+i))))
		}
		check(must(c.lease(last)).append(prompt("the needle")))
		c.createChild(readerOf(other, "a"), prompt("another needle"))

		hits := must(c.Search(t.Context(), &storev1.SearchRequest{SessionId: parent, Query: "needle", WithChildren: true})).GetHits()
		same(t, len(hits), 1)
		same(t, hits[0].GetSessionId(), last)
		same(t, len(c.search(parent, "needle")), 0)
	})
}

func TestAFamilyThatWritesAtOnceLosesNothing(t *testing.T) {
	onBoth(t, func(t *testing.T, c *client) {
		const children, steps = 4, 15
		parent := must(c.lease(c.create()))
		var writing sync.WaitGroup
		write := func(w *writer) {
			for range steps {
				check(w.append(reply("on")))
				check(w.send(&storev1.AppendRequest{Charges: []*transcriptv1.Charge{{Id: fmt.Sprint(w.id, w.last)}}}))
			}
		}
		writing.Go(func() { write(parent) })
		for i := range children {
			writing.Go(func() { c.createChild(readerOf(parent.id, fmt.Sprint(i))) })
			writing.Go(func() { write(must(c.lease(c.createChild(readerOf(parent.id, fmt.Sprint(i)))))) })
		}
		writing.Wait()
		same(t, len(c.listAll(&storev1.ListSessionsRequest{ParentId: parent.id})), children)
		same(t, c.get(parent.id).GetTotals().GetRequests(), int32((children+1)*steps))
		same(t, len(c.log(parent.id)), steps)
	})
}
