// Package store is the service that owns the database. It serves SQLite only: the command
// store adds PostgreSQL, so that a program that embeds this package links no client for it.
package store

import (
	"context"
	"errors"
	"net"

	"github.com/longhaul/longhaul/services/store/internal/server"
	"github.com/longhaul/longhaul/services/store/internal/sqlite"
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
	engine, err := sqlite.Open(config.DataDir)
	if err != nil {
		return err
	}
	return server.Serve(ctx, listener, engine, engine.Leases)
}
