package history

import (
	"cmp"
	"context"
	"errors"
	"io"
	"slices"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/timestamppb"

	"github.com/longhaul/longhaul/internal/retry"
	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/transcript"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// cancelledPatience is how long a write waits for a store that is down once its work is cancelled.
const cancelledPatience = 3 * time.Second

// Log is the one writer of a session's records, and holds the context that they give. It is for one goroutine.
type Log struct {
	// Session is kept current as to its last record, its count of messages, its outcome and its totals.
	// Its last turn is as it was when the log was opened.
	Session *transcriptv1.Session
	Context *transcriptv1.Context
	// Repairs tell the user of stored compactions that were ignored.
	Repairs []string
	// KeepsChildren and ListsAbandoned are set if the store does.
	KeepsChildren, ListsAbandoned bool
	// Fence is its lease's, which a renewal keeps.
	Fence int64

	// store and lease are nil for a log in memory.
	store      storev1.StoreServiceClient
	lease      *lease
	keepsTurns bool
}

// InMemory makes a log that is never stored.
func InMemory() *Log {
	return &Log{Session: &transcriptv1.Session{}, Context: &transcriptv1.Context{}}
}

// Create makes a session of messages. Nothing is stored unless all are.
func Create(ctx context.Context, store storev1.StoreServiceClient, workspace string, messages ...*transcriptv1.Message) (*transcriptv1.Session, error) {
	return create(ctx, store, &storev1.CreateSessionRequest{Workspace: workspace}, Records(messages...))
}

func create(ctx context.Context, store storev1.StoreServiceClient, first *storev1.CreateSessionRequest, records []*transcriptv1.Record) (*transcriptv1.Session, error) {
	stream, err := store.CreateSession(ctx)
	if err != nil {
		return nil, err
	}
	err = stream.Send(first)
	for i := 0; i < len(records) && err == nil; i++ {
		number(records[i], int32(i+1))
		err = stream.Send(&storev1.CreateSessionRequest{Records: records[i : i+1]})
	}
	// A stream that the store has ended gives its reason to the receiver.
	if err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	created, err := stream.CloseAndRecv()
	return created.GetSession(), err
}

// Open takes a session's lease and loads its context. The holder is as in LeaseRequest.
func Open(ctx context.Context, store storev1.StoreServiceClient, id, holder string) (*Log, error) {
	lease, granted, err := takeLease(ctx, store, id, holder)
	if err != nil {
		return nil, err
	}
	l := &Log{
		Session: granted.GetSession(), Fence: granted.GetFence(), store: PatientStore{store}, lease: lease,
		keepsTurns: granted.GetKeepsTurns(), KeepsChildren: granted.GetKeepsChildren(), ListsAbandoned: granted.GetListsAbandoned(),
	}
	if l.Context, l.Repairs, err = Load(ctx, store, id); err != nil {
		l.Close()
		return nil, err
	}
	l.Session.LastTurn = LastTurn(l.Session, l.Context)
	return l, nil
}

// Hold takes a session's lease without loading its log, so that no one writes until release is called.
func Hold(ctx context.Context, store storev1.StoreServiceClient, id string) (session *transcriptv1.Session, release func(), err error) {
	lease, granted, err := takeLease(ctx, store, id, "")
	if err != nil {
		return nil, nil, err
	}
	return granted.GetSession(), lease.release, nil
}

// OpenNew makes an empty session, and opens it.
func OpenNew(ctx context.Context, store storev1.StoreServiceClient, workspace, holder string) (*Log, error) {
	return createAndOpen(ctx, store, &storev1.CreateSessionRequest{Workspace: workspace}, holder)
}

// OpenChild opens a child, and makes it first unless it exists.
func OpenChild(ctx context.Context, store storev1.StoreServiceClient, workspace string, parent *transcriptv1.Parent) (*Log, error) {
	return createAndOpen(ctx, store, &storev1.CreateSessionRequest{Workspace: workspace, Parent: parent}, "")
}

func createAndOpen(ctx context.Context, store storev1.StoreServiceClient, request *storev1.CreateSessionRequest, holder string) (*Log, error) {
	created, err := create(ctx, store, request, nil)
	if err != nil {
		return nil, err
	}
	return Open(ctx, store, created.GetId(), holder)
}

// LastTurn is a session's latest turn, which is derived if its store keeps no turns. It is nil before the first prompt.
func LastTurn(session *transcriptv1.Session, context *transcriptv1.Context) *transcriptv1.Turn {
	return cmp.Or(session.GetLastTurn(), transcript.LastTurn(context, session.GetOutcome(), session.GetOutcomeReason()))
}

// LastTotals is the bill of a session's latest turn; nil if that has had no charge.
func LastTotals(found *storev1.GetSessionResponse) *transcriptv1.Totals {
	latest := found.GetSession().GetLastTurn()
	for _, turn := range slices.Backward(found.GetTurns()) {
		if latest == nil || turn.GetTurn() == latest.GetPrompt() {
			return turn.GetTotals()
		}
	}
	return nil
}

// Close gives up the lease.
func (l *Log) Close() {
	if l.lease != nil {
		l.lease.release()
	}
}

// Lost reports whether another writer has come in between, so that nothing more can be written. It is safe for concurrent use.
func (l *Log) Lost() bool {
	return l.lease.wanted.Err() != nil && !errors.Is(context.Cause(l.lease.wanted), context.Canceled)
}

// OnLost calls f, on another goroutine, as soon as the log is lost.
func (l *Log) OnLost(f func()) {
	context.AfterFunc(l.lease.wanted, func() {
		if l.Lost() {
			f()
		}
	})
}

// Next is the number that the next record will have.
func (l *Log) Next() int32 {
	return l.Session.GetLastRecord() + 1
}

// write numbers an entry's records, stores it, and applies it. Cancelling ctx does not stop it: what
// has happened must be written down. It takes the full text off the messages, as the context has no use for it.
func (l *Log) write(ctx context.Context, entry *storev1.AppendRequest, onWait func()) error {
	entry.SessionId = l.Session.GetId()
	entry.Records = slices.DeleteFunc(entry.GetRecords(), func(record *transcriptv1.Record) bool {
		return !l.keepsTurns && transcript.RecordedTurn(record) != nil || !l.KeepsChildren && record.GetTurnUpdate() != nil
	})
	for i, record := range entry.GetRecords() {
		number(record, l.Next()+int32(i))
	}
	if l.store != nil {
		if err := l.persist(ctx, entry, onWait); err != nil {
			return err
		}
	}
	for _, record := range entry.GetRecords() {
		if message := record.GetMessage(); message != nil {
			message.FullText = ""
			l.Session.Messages++
			if message.GetOrigin() != transcriptv1.Origin_ORIGIN_PIN {
				l.Session.Outcome, l.Session.OutcomeReason = transcriptv1.Outcome_OUTCOME_UNSPECIFIED, ""
			}
		}
		l.Session.LastRecord++
		transcript.Apply(l.Context, record)
	}
	if entry.GetOutcome() != transcriptv1.Outcome_OUTCOME_UNSPECIFIED || entry.GetReopen() {
		l.Session.Outcome, l.Session.OutcomeReason = entry.GetOutcome(), entry.GetOutcomeReason()
	}
	l.Session.Totals = cmp.Or(l.Session.GetTotals(), &transcriptv1.Totals{})
	for _, charge := range entry.GetCharges() {
		transcript.Add(l.Session.GetTotals(), charge)
	}
	return nil
}

// persist outlasts a restart of the store. If another writer came in between,
// the lease or the append is refused, and the log stays that writer's.
func (l *Log) persist(ctx context.Context, entry *storev1.AppendRequest, onWait func()) error {
	began, uncancelled, onWait := time.Now(), context.WithoutCancel(ctx), sync.OnceFunc(onWait)
	policy := WhileStoreIsDown
	policy.OnRetry = func(error, time.Duration) { onWait() }
	policy.Retryable = func(err error) bool {
		return WhileStoreIsDown.Retryable(err) && (ctx.Err() == nil || time.Since(began) < cancelledPatience)
	}
	_, err := retry.Do(uncancelled, policy, func() (_ *storev1.AppendResponse, err error) {
		if entry.Fence, err = l.lease.fence(); err != nil {
			return nil, err
		}
		response, err := l.store.Append(uncancelled, entry)
		return response, l.lease.noteRefusal(err)
	})
	if status.Code(err) == codes.Unavailable {
		return status.Errorf(codes.Unavailable, "the store does not answer; start it, then resume (%s)", rpc.Message(err))
	}
	return err
}

// number gives a record, and what it holds, a place in a log.
func number(record *transcriptv1.Record, n int32) {
	record.Number, record.Time = n, timestamppb.Now()
	switch kind := record.GetKind().(type) {
	case *transcriptv1.Record_Message:
		kind.Message.Number = n
	case *transcriptv1.Record_Compaction:
		kind.Compaction.Number = n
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
