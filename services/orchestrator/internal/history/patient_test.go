package history

import (
	"slices"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/rpc"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// flakyStore has five records, and breaks each stream after two.
type flakyStore struct {
	storev1.UnimplementedStoreServiceServer
}

func (flakyStore) ReadLog(request *storev1.ReadLogRequest, stream storev1.StoreService_ReadLogServer) error {
	for number := request.GetFirst(); number <= 5; number++ {
		if number == request.GetFirst()+2 {
			return status.Error(codes.Unavailable, "restarting")
		}
		if err := stream.Send(&storev1.ReadLogResponse{Record: &transcriptv1.Record{Number: number}}); err != nil {
			return err
		}
	}
	return nil
}

func TestAReadGoesOnWhereItBroke(t *testing.T) {
	listener, conn, err := rpc.InMemory()
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer()
	storev1.RegisterStoreServiceServer(server, flakyStore{})
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()

	var numbers []int32
	for record, err := range Read(t.Context(), PatientStore{storev1.NewStoreServiceClient(conn)}, &storev1.ReadLogRequest{First: 1}) {
		if numbers = append(numbers, record.GetNumber()); err != nil || len(numbers) > 5 {
			t.Fatalf("after %v: %v", numbers, err)
		}
	}
	if !slices.Equal(numbers, []int32{1, 2, 3, 4, 5}) {
		t.Errorf("got %v", numbers)
	}
}
