// Package rpctest runs a gRPC service for the length of a test.
package rpctest

import (
	"context"
	"net"
	"os"
	"path/filepath"
	"testing"

	"google.golang.org/grpc"

	"github.com/longhaul/longhaul/internal/rpc"
)

// Serve runs a service in memory, and connects to it.
func Serve(t testing.TB, serve func(context.Context, net.Listener) error) *grpc.ClientConn {
	t.Helper()
	listener, conn, err := rpc.InMemory()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close() })
	run(t, listener, serve)
	return conn
}

// Listen runs a service on a Unix socket, and gives the address to dial.
func Listen(t testing.TB, serve func(context.Context, net.Listener) error) string {
	t.Helper()
	// A socket's path is limited to about 100 bytes, which a test's own folder may pass.
	folder, err := os.MkdirTemp("", "rpc")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(folder) })
	listener, err := net.Listen("unix", filepath.Join(folder, "socket"))
	if err != nil {
		t.Fatal(err)
	}
	run(t, listener, serve)
	return "unix:" + listener.Addr().String()
}

func run(t testing.TB, listener net.Listener, serve func(context.Context, net.Listener) error) {
	ctx, stop := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- serve(ctx, listener) }()
	t.Cleanup(func() {
		stop()
		if err := <-ended; err != nil {
			t.Errorf("the service failed: %v", err)
		}
	})
}
