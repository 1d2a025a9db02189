// Package compactor is the service that measures contexts and makes them smaller.
package compactor

import (
	"context"
	"net"

	"google.golang.org/grpc"

	"github.com/longhaul/longhaul/internal/llm"
	"github.com/longhaul/longhaul/internal/o200k"
	"github.com/longhaul/longhaul/internal/rpc"
	compactorv1 "github.com/longhaul/longhaul/proto/longhaul/compactor/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/compactor/internal/server"
	"github.com/longhaul/longhaul/services/compactor/internal/strategy"
)

// Config sets up a compactor.
type Config struct {
	// Credentials are the providers' keys, and where they may be sent.
	Credentials llm.Credentials
}

// Serve runs the compactor until ctx ends.
func Serve(ctx context.Context, listener net.Listener, config Config) error {
	go o200k.Load()
	var connect strategy.Connect = func(model *transcriptv1.Model) (llm.Client, error) {
		return llm.New(config.Credentials, model)
	}
	return rpc.Serve(ctx, listener, func(registrar grpc.ServiceRegistrar) {
		compactorv1.RegisterCompactorServiceServer(registrar, server.Server{Connect: connect})
	})
}
