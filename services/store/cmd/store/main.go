// Command store runs Longhaul's store as a service of its own.
package main

import (
	"context"
	"flag"
	"net"

	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/services/store"
)

func main() {
	dataDir := flag.String("data-dir", "", "the folder that holds agent.db (required)")
	rpc.Main("store", "127.0.0.1:7404", func(ctx context.Context, listener net.Listener) error {
		return store.Serve(ctx, listener, store.Config{DataDir: *dataDir})
	})
}
