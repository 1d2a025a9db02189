// Command compactor runs Longhaul's compactor as a service of its own.
package main

import (
	"context"
	"flag"
	"net"

	"github.com/longhaul/longhaul/internal/llm"
	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/services/compactor"
)

func main() {
	baseURL := flag.String("base-url", "", "the model server that the keys in the environment are for")
	rpc.Main("compactor", "127.0.0.1:7403", func(ctx context.Context, listener net.Listener) error {
		return compactor.Serve(ctx, listener, compactor.Config{Credentials: llm.CredentialsFromEnv(*baseURL)})
	})
}
