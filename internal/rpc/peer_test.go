package rpc

import (
	"net"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/health"
	healthv1 "google.golang.org/grpc/health/grpc_health_v1"
)

func TestAServiceThatDiesDuringAStreamIsNamed(t *testing.T) {
	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	server := grpc.NewServer()
	healthv1.RegisterHealthServer(server, health.NewServer())
	go func() { _ = server.Serve(listener) }()
	conn := must(Access{Token: "a-token-that-is-long-enough-for-a-test", PrivateNetwork: true}.DialService("the store", listener.Addr().String()))
	defer conn.Close()
	stream := must(healthv1.NewHealthClient(conn).Watch(t.Context(), &healthv1.HealthCheckRequest{}))
	must(stream.Recv())
	server.Stop()
	_, err := stream.Recv()
	wantError(t, err, "the store at 127.0.0.1")
}
