// Package server answers the store's RPCs.
package server

import (
	"context"
	"errors"
	"net"
	"syscall"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/rpc"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	"github.com/longhaul/longhaul/services/store/internal/database"
	"github.com/longhaul/longhaul/services/store/internal/lease"
)

// Server implements StoreService.
type Server struct {
	storev1.UnimplementedStoreServiceServer
	db     *database.DB
	leases lease.Table
	// stopping is closed when the service is told to stop.
	stopping <-chan struct{}
}

// Serve answers until ctx ends, and then closes the engine.
func Serve(ctx context.Context, listener net.Listener, engine database.Engine, leases lease.Table) error {
	service := &Server{db: database.New(engine), leases: leases, stopping: ctx.Done()}
	err := rpc.Serve(ctx, listener, func(registrar grpc.ServiceRegistrar) {
		storev1.RegisterStoreServiceServer(registrar, service)
	})
	return errors.Join(err, engine.Close())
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
	{database.ErrDown, codes.Unavailable},
	{database.ErrNoBackup, codes.FailedPrecondition},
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
