package sessionclient

import (
	"cmp"
	"context"
	"iter"
	"slices"

	"github.com/longhaul/longhaul/internal/rpc"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// Diff joins the pieces of a diff, up to maxBytes of them. It also tells how many bytes it left out.
func (c Client) Diff(ctx context.Context, request *orchestratorv1.GetDiffRequest, maxBytes int) (_ *orchestratorv1.GetDiffResponse, omitted int, _ error) {
	pieces, err := c.GetDiff(ctx, request)
	if err != nil {
		return nil, 0, err
	}
	whole := &orchestratorv1.GetDiffResponse{}
	for next, err := range rpc.Each(pieces) {
		if err != nil {
			return nil, 0, err
		}
		kept := min(len(next.GetDiff()), maxBytes-len(whole.GetDiff()))
		whole.Diff, whole.Notices = append(whole.Diff, next.GetDiff()[:kept]...), append(whole.Notices, next.GetNotices()...)
		omitted += len(next.GetDiff()) - kept
	}
	return whole, omitted, nil
}

// Records ranges over a session's log. An error is its last element.
func (c Client) Records(ctx context.Context, request *orchestratorv1.ReadLogRequest) iter.Seq2[*transcriptv1.Record, error] {
	return func(yield func(*transcriptv1.Record, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		log, err := c.ReadLog(ctx, request)
		if err != nil {
			yield(nil, err)
			return
		}
		for next, err := range rpc.Each(log) {
			if !yield(next.GetRecord(), err) {
				return
			}
		}
	}
}

// Children lists the sub-agents and reviewers of the session with a whole ID, the oldest first.
func (c Client) Children(ctx context.Context, id string) ([]*transcriptv1.Session, error) {
	listed, err := c.ListSessions(ctx, &orchestratorv1.ListSessionsRequest{ParentId: id})
	// An older orchestrator lists every session.
	children := slices.DeleteFunc(listed.GetSessions(), func(child *transcriptv1.Session) bool { return child.GetParent() == nil })
	slices.SortFunc(children, func(a, b *transcriptv1.Session) int {
		return cmp.Or(cmp.Compare(a.GetParent().GetReply(), b.GetParent().GetReply()), a.GetCreatedAt().AsTime().Compare(b.GetCreatedAt().AsTime()))
	})
	return children, err
}
