package history

import (
	"context"
	"sync"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/retry"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
)

// lease makes its owner a session's one writer. It renews itself when its stream breaks, also
// while nothing is written. It is safe for concurrent use.
type lease struct {
	store storev1.StoreServiceClient
	// wanted ends with release, or when the store has refused the lease. Its cause is then that refusal.
	wanted context.Context
	end    context.CancelCauseFunc

	mu      sync.Mutex
	request *storev1.LeaseRequest
	// broken is closed when the latest stream has ended.
	broken chan struct{}
}

func takeLease(ctx context.Context, store storev1.StoreServiceClient, id, holder string) (*lease, *storev1.LeaseResponse, error) {
	l := &lease{store: store, request: &storev1.LeaseRequest{SessionId: id, Holder: holder}}
	l.wanted, l.end = context.WithCancelCause(context.WithoutCancel(ctx))
	granted, err := l.ask()
	if err != nil {
		l.release()
		return nil, nil, err
	}
	return l, granted, nil
}

func (l *lease) ask() (*storev1.LeaseResponse, error) {
	stream, err := l.store.Lease(l.wanted, l.request)
	if err != nil {
		return nil, err
	}
	granted, err := stream.Recv()
	if err != nil {
		return nil, err
	}
	broken := make(chan struct{})
	l.request, l.broken = &storev1.LeaseRequest{SessionId: l.request.GetSessionId(), Holder: l.request.GetHolder(), Renew: granted.GetFence()}, broken
	go func() {
		_, _ = stream.Recv() // It returns when the lease is lost or given up.
		close(broken)
		// Without it, another orchestrator would take the turn for abandoned.
		for l.wanted.Err() == nil {
			if _, err := retry.Do(l.wanted, WhileStoreIsDown, l.fence); !WhileStoreIsDown.Retryable(err) {
				return
			}
		}
	}()
	return granted, nil
}

// fence is what a write must carry. It first renews a lease whose stream has broken.
func (l *lease) fence() (int64, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.wanted.Err() != nil {
		return 0, context.Cause(l.wanted)
	}
	select {
	case <-l.broken:
		if _, err := l.ask(); err != nil {
			return 0, l.noteRefusal(err)
		}
	default:
	}
	return l.request.GetRenew(), nil
}

// noteRefusal ends the lease if err says that another writer has come in between. It returns err.
func (l *lease) noteRefusal(err error) error {
	if code := status.Code(err); code == codes.Aborted || code == codes.FailedPrecondition || code == codes.NotFound {
		l.end(err)
	}
	return err
}

func (l *lease) release() { l.end(nil) }
