// Command sandboxd runs Longhaul's sandbox service on its own.
package main

import (
	"context"
	"flag"
	"net"

	"github.com/docker/go-units"

	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/services/sandboxd"
)

func main() {
	config := sandboxd.Config{ReapAtOnce: true}
	flag.Func("memory", "each sandbox's memory, as a `size` like 512m (default 8g)", func(text string) (err error) {
		config.MemoryBytes, err = units.RAMInBytes(text)
		return err
	})
	flag.Int64Var(&config.MaxProcesses, "max-processes", 0, "each sandbox's processes and threads (default 4096)")
	rpc.Main("sandboxd", "127.0.0.1:7402", func(ctx context.Context, listener net.Listener) error {
		return sandboxd.Serve(ctx, listener, config)
	})
}
