// Package store is the service that owns the database.
package store

import (
	"context"
	"errors"
	"net"
	"path/filepath"

	"google.golang.org/grpc"

	"github.com/longhaul/longhaul/internal/rpc"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	"github.com/longhaul/longhaul/services/store/internal/database"
	"github.com/longhaul/longhaul/services/store/internal/lease"
	"github.com/longhaul/longhaul/services/store/internal/server"
)

// Config sets up a store.
type Config struct {
	// DataDir is the folder of agent.db. It is made if need be, and several stores may share it.
	DataDir string
}

// Serve runs the store until ctx ends. If the database cannot be opened, it
// returns that error and leaves the listener open.
func Serve(ctx context.Context, listener net.Listener, config Config) error {
	if config.DataDir == "" {
		return errors.New("the store has no data folder; name one with --data-dir")
	}
	db, err := database.Open(config.DataDir)
	if err != nil {
		return err
	}
	service := &server.Server{DB: db, Leases: lease.Folder(filepath.Join(config.DataDir, "leases")), Stopping: ctx.Done()}
	err = rpc.Serve(ctx, listener, func(registrar grpc.ServiceRegistrar) {
		storev1.RegisterStoreServiceServer(registrar, service)
	})
	return errors.Join(err, db.Close())
}
