// Package rpc holds what every Longhaul service does alike: listening, serving and dialling.
package rpc

import (
	"context"
	"errors"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/reflection"

	"github.com/longhaul/longhaul/internal/telemetry"
)

// MaxMessageBytes bounds one gRPC message. The largest is a whole context on its way to the compactor.
const MaxMessageBytes = 64 << 20

// stopGrace is how long calls may go on after a service is told to stop.
const stopGrace = 10 * time.Second

// Serve runs the services that register adds, with health and reflection, until
// ctx ends. It then stops gracefully, and returns once every handler has returned.
// Handlers of streams that never end by themselves must watch ctx too.
func Serve(ctx context.Context, listener net.Listener, register func(grpc.ServiceRegistrar)) error {
	options, err := tcpOptions(listener)
	if err != nil {
		return err
	}
	options = append(options, telemetry.ServerOptions()...)
	var calls gate
	server := grpc.NewServer(append(options,
		grpc.MaxRecvMsgSize(MaxMessageBytes),
		grpc.MaxSendMsgSize(MaxMessageBytes),
		grpc.WaitForHandlers(true),
		grpc.UnaryInterceptor(calls.unary),
		grpc.StreamInterceptor(calls.stream),
	)...)
	register(server)
	checks := health.NewServer()
	for name := range server.GetServiceInfo() {
		checks.SetServingStatus(name, grpc_health_v1.HealthCheckResponse_SERVING)
	}
	grpc_health_v1.RegisterHealthServer(server, checks)
	reflection.Register(server)

	served := make(chan error, 1)
	go func() { served <- server.Serve(listener) }()
	select {
	case err := <-served:
		server.Stop()
		return err
	case <-ctx.Done():
	}
	checks.Shutdown()
	force := time.AfterFunc(stopGrace, server.Stop)
	defer force.Stop()
	server.GracefulStop()
	if err := <-served; !errors.Is(err, grpc.ErrServerStopped) {
		return err
	}
	return nil
}
