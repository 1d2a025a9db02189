package history

import (
	"context"
	"fmt"
	"iter"
	"sort"

	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
)

// Load builds a session's context from its log. It ignores a stored compaction that
// the session cannot go on from, and gives a line for the user about each of those.
func Load(ctx context.Context, store storev1.StoreServiceClient, id string) (*transcriptv1.Context, []string, error) {
	stream, err := store.LoadContext(ctx, &storev1.LoadContextRequest{SessionId: id})
	if err != nil {
		return nil, nil, err
	}
	loaded := &transcriptv1.Context{}
	for response, err := range rpc.Each(stream) {
		if err != nil {
			return nil, nil, err
		}
		transcript.Apply(loaded, response.GetRecord())
	}
	if latest := loaded.GetCompaction(); latest == nil || latest.GetChecked() {
		return loaded, nil, nil
	}
	return replay(Read(ctx, store, &storev1.ReadLogRequest{SessionId: id}))
}

// replay gives the context of the latest compaction that passes the check.
func replay(log iter.Seq2[*transcriptv1.Record, error]) (*transcriptv1.Context, []string, error) {
	// Each compaction is judged by the context that it was made from, even if a bad one made that.
	asStored, sound := &transcriptv1.Context{}, &transcriptv1.Context{}
	var repairs []string
	for record, err := range log {
		if err != nil {
			return nil, nil, err
		}
		compaction := record.GetCompaction()
		if compaction == nil {
			transcript.Apply(asStored, record)
			transcript.Apply(sound, record)
			continue
		}
		if compaction.GetChecked() {
			// It was made from the context that this function gave.
			asStored = snapshot(sound)
		} else {
			shown := sort.Search(len(asStored.GetMessages()), func(i int) bool { return asStored.GetMessages()[i].GetNumber() > compaction.GetSeenThrough() })
			err = transcript.CheckCompaction(transcript.Through(asStored, shown), compaction, asStored.GetSettings().GetModel().GetContextWindow())
		}
		if transcript.Apply(asStored, record); err == nil {
			sound, repairs = snapshot(asStored), nil
		} else {
			repairs = append(repairs, fmt.Sprintf("the compaction in record %d is unsound, and is ignored: %v", record.GetNumber(), err))
		}
	}
	return sound, repairs, nil
}

// snapshot is a context as it is now, whatever is appended later.
func snapshot(context *transcriptv1.Context) *transcriptv1.Context {
	return transcript.Through(context, len(context.GetMessages()))
}

// StoredEnd tells how a session's last turn ended, by its log.
func StoredEnd(ctx context.Context, store storev1.StoreServiceClient, id string) (*orchestratorv1.TurnEnd, error) {
	found, err := store.GetSession(ctx, &storev1.GetSessionRequest{SessionId: id})
	if err != nil {
		return nil, err
	}
	loaded, _, err := Load(ctx, store, id)
	if err != nil {
		return nil, err
	}
	turn := LastTurn(found.GetSession(), loaded)
	end := &orchestratorv1.TurnEnd{Outcome: turn.GetOutcome(), Reason: turn.GetReason(), Steps: turn.GetSteps(), Totals: LastTotals(found)}
	events.AddResults(end, turn)
	return end, nil
}

// Read ranges over part of a log. An error is its last element.
func Read(ctx context.Context, store storev1.StoreServiceClient, request *storev1.ReadLogRequest) iter.Seq2[*transcriptv1.Record, error] {
	return func(yield func(*transcriptv1.Record, error) bool) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		stream, err := store.ReadLog(ctx, request)
		if err != nil {
			yield(nil, err)
			return
		}
		for response, err := range rpc.Each(stream) {
			if !yield(response.GetRecord(), err) {
				return
			}
		}
	}
}
