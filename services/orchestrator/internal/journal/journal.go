// Package journal is the one writer of a session's log, and holds the context that the log gives.
package journal

import (
	"context"
	"errors"
	"io"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/transcript"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	// How long a write waits for a store that is down, and how long once its work is cancelled.
	patience, lastPatience = 10 * time.Minute, 3 * time.Second
	retryEvery             = 100 * time.Millisecond
)

// Journal is for one goroutine.
type Journal struct {
	// Session is kept current as to its last record, its count of messages, its outcome and its totals.
	Session *transcriptv1.Session
	Context *transcriptv1.Context
	// OnWait, if set, is called when a write begins to wait for the store.
	OnWait func()

	store   storev1.StoreServiceClient
	fence   int64
	leased  context.Context
	release context.CancelFunc
}

// Create makes a session of records, which it numbers. Nothing is stored unless all are.
func Create(ctx context.Context, store storev1.StoreServiceClient, workspace string, records []*transcriptv1.Record) (*transcriptv1.Session, error) {
	stream, err := store.CreateSession(ctx)
	if err != nil {
		return nil, err
	}
	err = stream.Send(&storev1.CreateSessionRequest{Workspace: workspace})
	for i := 0; i < len(records) && err == nil; i++ {
		Number(records[i], int32(i+1))
		err = stream.Send(&storev1.CreateSessionRequest{Records: records[i : i+1]})
	}
	// A stream that the store has ended gives its reason to the receiver.
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	created, err := stream.CloseAndRecv()
	return created.GetSession(), err
}

// Open takes a session's lease and loads its context.
func Open(ctx context.Context, store storev1.StoreServiceClient, id string) (*Journal, error) {
	j := &Journal{store: store}
	var err error
	if j.Session, err = j.lease(ctx, id); err != nil {
		return nil, err
	}
	if j.Context, err = Load(ctx, store, id); err != nil {
		j.Close()
		return nil, err
	}
	return j, nil
}

// Load builds a session's context from its log.
func Load(ctx context.Context, store storev1.StoreServiceClient, id string) (*transcriptv1.Context, error) {
	stream, err := store.LoadContext(ctx, &storev1.LoadContextRequest{SessionId: id})
	if err != nil {
		return nil, err
	}
	loaded := &transcriptv1.Context{}
	for response, err := range rpc.Each(stream) {
		if err != nil {
			return nil, err
		}
		transcript.Apply(loaded, response.GetRecord())
	}
	return loaded, nil
}

func (j *Journal) lease(ctx context.Context, id string) (*transcriptv1.Session, error) {
	leased, release := context.WithCancel(context.WithoutCancel(ctx))
	stream, err := j.store.Lease(leased, &storev1.LeaseRequest{SessionId: id, Renew: j.fence})
	var granted *storev1.LeaseResponse
	if err == nil {
		granted, err = stream.Recv()
	}
	if err != nil {
		release()
		return nil, err
	}
	go func() {
		_, _ = stream.Recv() // It returns when the lease is lost or given up.
		release()
	}()
	j.fence, j.leased, j.release = granted.GetFence(), leased, release
	return granted.GetSession(), nil
}

// Close gives up the lease.
func (j *Journal) Close() {
	j.release()
}

// Next is the number that the next record will have.
func (j *Journal) Next() int32 {
	return j.Session.GetLastRecord() + 1
}

// Append numbers an entry's records, stores it, and applies it. Cancelling ctx
// does not stop it: what has happened must be written down. It takes the full
// text off the messages, as the context has no use for it.
func (j *Journal) Append(ctx context.Context, entry *storev1.AppendRequest) error {
	entry.SessionId = j.Session.GetId()
	for i, record := range entry.GetRecords() {
		Number(record, j.Next()+int32(i))
	}
	if err := j.persist(ctx, entry); err != nil {
		return err
	}
	for _, record := range entry.GetRecords() {
		if message := record.GetMessage(); message != nil {
			message.FullText = ""
			j.Session.Messages++
			if message.GetOrigin() != transcriptv1.Origin_ORIGIN_PIN {
				j.Session.Outcome, j.Session.OutcomeReason = transcriptv1.Outcome_OUTCOME_UNSPECIFIED, ""
			}
		}
		j.Session.LastRecord++
		transcript.Apply(j.Context, record)
	}
	if entry.GetOutcome() != transcriptv1.Outcome_OUTCOME_UNSPECIFIED || entry.GetReopen() {
		j.Session.Outcome, j.Session.OutcomeReason = entry.GetOutcome(), entry.GetOutcomeReason()
	}
	if j.Session.Totals == nil {
		j.Session.Totals = &transcriptv1.Totals{}
	}
	for _, charge := range entry.GetCharges() {
		transcript.Add(j.Session.GetTotals(), charge)
	}
	return nil
}

// persist outlasts a restart of the store. If another writer came in between,
// the lease or the append is refused, and the log stays that writer's.
func (j *Journal) persist(ctx context.Context, entry *storev1.AppendRequest) error {
	began := time.Now()
	for attempt := 1; ; attempt++ {
		var err error
		if j.leased.Err() != nil {
			_, err = j.lease(ctx, entry.GetSessionId())
		}
		if err == nil {
			entry.Fence = j.fence
			_, err = j.store.Append(context.WithoutCancel(ctx), entry)
		}
		if status.Code(err) != codes.Unavailable {
			return err
		}
		if waited := time.Since(began); waited > patience || ctx.Err() != nil && waited > lastPatience {
			return status.Errorf(codes.Unavailable, "the store does not answer; start it, then resume (%s)", rpc.Message(err))
		}
		if attempt == 1 && j.OnWait != nil {
			j.OnWait()
		}
		time.Sleep(retryEvery)
	}
}

// Number gives a record, and what it holds, a place in a log.
func Number(record *transcriptv1.Record, number int32) {
	record.Number, record.Time = number, timestamppb.Now()
	switch kind := record.GetKind().(type) {
	case *transcriptv1.Record_Message:
		kind.Message.Number = number
	case *transcriptv1.Record_Compaction:
		kind.Compaction.Number = number
	}
}

// Records wraps messages.
func Records(messages ...*transcriptv1.Message) []*transcriptv1.Record {
	records := make([]*transcriptv1.Record, len(messages))
	for i, message := range messages {
		records[i] = &transcriptv1.Record{Kind: &transcriptv1.Record_Message{Message: message}}
	}
	return records
}
