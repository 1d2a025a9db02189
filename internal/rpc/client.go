package rpc

import (
	"context"
	"errors"
	"io"
	"iter"
	"net"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	"google.golang.org/grpc/test/bufconn"
)

// Dial makes a client for "unix:PATH" or "HOST:PORT". It connects on first use.
func Dial(address string, extra ...grpc.DialOption) (*grpc.ClientConn, error) {
	return grpc.NewClient(address, append(extra,
		grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(MaxMessageBytes)),
		// gRPC's own backoff grows to two minutes, which a restarted peer should not cost.
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 50 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: 2 * time.Second},
			MinConnectTimeout: 20 * time.Second,
		}),
	)...)
}

// InMemory makes a listener and a client that reaches it without leaving the process.
func InMemory() (net.Listener, *grpc.ClientConn, error) {
	listener := bufconn.Listen(256 << 10)
	conn, err := Dial("passthrough:///embedded", grpc.WithContextDialer(func(ctx context.Context, _ string) (net.Conn, error) {
		return listener.DialContext(ctx)
	}))
	return listener, conn, err
}

// Receiver is the receiving side of a stream, at either end.
type Receiver[T any] interface {
	Recv() (*T, error)
}

// Each ranges over a stream. A clean end just stops it; an error is its last element.
func Each[T any](stream Receiver[T]) iter.Seq2[*T, error] {
	return func(yield func(*T, error) bool) {
		for {
			message, err := stream.Recv()
			if errors.Is(err, io.EOF) || !yield(message, err) || err != nil {
				return
			}
		}
	}
}

// Message is an error's text without gRPC's "rpc error: code = ..." wrapping.
func Message(err error) string {
	return status.Convert(err).Message()
}
