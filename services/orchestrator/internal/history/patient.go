package history

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/retry"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
)

// WhileStoreIsDown repeats a call for as long as a turn waits for the store or its database.
var WhileStoreIsDown = retry.Policy{
	First: 100 * time.Millisecond, Longest: 500 * time.Millisecond, Patience: 10 * time.Minute,
	Retryable: func(err error) bool { return status.Code(err) == codes.Unavailable },
}

// PatientStore is the store for a running turn, whose reads outlast a restart as its writes do.
type PatientStore struct{ storev1.StoreServiceClient }

// GetSession waits WhileStoreIsDown.
func (s PatientStore) GetSession(ctx context.Context, request *storev1.GetSessionRequest, _ ...grpc.CallOption) (*storev1.GetSessionResponse, error) {
	return retry.Do(ctx, WhileStoreIsDown, func() (*storev1.GetSessionResponse, error) { return s.StoreServiceClient.GetSession(ctx, request) })
}

// Search waits WhileStoreIsDown.
func (s PatientStore) Search(ctx context.Context, request *storev1.SearchRequest, _ ...grpc.CallOption) (*storev1.SearchResponse, error) {
	return retry.Do(ctx, WhileStoreIsDown, func() (*storev1.SearchResponse, error) { return s.StoreServiceClient.Search(ctx, request) })
}

// ReadLog gives a stream that has only Recv. If it breaks, it goes on after the last record that it gave.
func (s PatientStore) ReadLog(ctx context.Context, request *storev1.ReadLogRequest, _ ...grpc.CallOption) (storev1.StoreService_ReadLogClient, error) {
	return &patientRead{ctx: ctx, store: s.StoreServiceClient, rest: proto.CloneOf(request)}, nil
}

type patientRead struct {
	// The stream is nil before the first Recv, and after an error.
	storev1.StoreService_ReadLogClient
	ctx   context.Context
	store storev1.StoreServiceClient
	rest  *storev1.ReadLogRequest
}

func (r *patientRead) Recv() (*storev1.ReadLogResponse, error) {
	return retry.Do(r.ctx, WhileStoreIsDown, func() (response *storev1.ReadLogResponse, err error) {
		if r.StoreService_ReadLogClient == nil {
			if r.StoreService_ReadLogClient, err = r.store.ReadLog(r.ctx, r.rest); err != nil {
				return nil, err
			}
		}
		if response, err = r.StoreService_ReadLogClient.Recv(); err != nil {
			r.StoreService_ReadLogClient = nil
			return nil, err
		}
		r.rest.First = response.GetRecord().GetNumber() + 1
		return response, nil
	})
}
