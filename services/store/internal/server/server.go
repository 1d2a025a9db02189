// Package server answers the store's RPCs.
package server

import (
	"context"
	"errors"
	"sync"
	"syscall"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	"github.com/longhaul/longhaul/services/store/internal/database"
	"github.com/longhaul/longhaul/services/store/internal/lease"
)

// Server implements StoreService.
type Server struct {
	storev1.UnimplementedStoreServiceServer
	DB     *database.DB
	Leases lease.Folder
	// Stopping is closed when the service is told to stop.
	Stopping <-chan struct{}
	// holders has the LeaseRequest.holder of each lease that this process has granted.
	holders sync.Map
}

var errorCodes = []struct {
	kind error
	code codes.Code
}{
	{database.ErrNotFound, codes.NotFound},
	{database.ErrInvalid, codes.InvalidArgument},
	{database.ErrPastEnd, codes.OutOfRange},
	{database.ErrChild, codes.FailedPrecondition},
	{database.ErrConflict, codes.Aborted},
	{database.ErrBusy, codes.Unavailable},
	{database.ErrFull, codes.ResourceExhausted},
	{syscall.ENOSPC, codes.ResourceExhausted},
	{database.ErrDamaged, codes.DataLoss},
	{lease.ErrHeld, codes.FailedPrecondition},
	{context.Canceled, codes.Canceled},
	{context.DeadlineExceeded, codes.DeadlineExceeded},
}

func toStatus(err error) error {
	if _, ok := status.FromError(err); ok {
		return err
	}
	for _, known := range errorCodes {
		if errors.Is(err, known.kind) {
			return status.Error(known.code, err.Error())
		}
	}
	return status.Errorf(codes.Internal, "the store failed: %v", err)
}
