package rpc

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/status"
)

// IsDown tells a peer that is gone from one that answered UNAVAILABLE. It waits a moment, since a broken call can end before its connection's state does.
func IsDown(conn *grpc.ClientConn) bool {
	ctx, cancel := context.WithTimeout(context.Background(), 250*time.Millisecond)
	defer cancel()
	return conn.WaitForStateChange(ctx, connectivity.Ready)
}

// DialService is Dial for a service whose errors are passed on to others. One that cannot be reached is named.
func (a Access) DialService(name, address string) (*grpc.ClientConn, error) {
	explain := func(conn *grpc.ClientConn, err error) error {
		if status.Code(err) != codes.Unavailable || !IsDown(conn) {
			return err
		}
		return status.Errorf(codes.Unavailable, "%s at %s is unavailable; check that it runs: %s", name, address, Message(err))
	}
	return a.Dial(address,
		grpc.WithChainUnaryInterceptor(func(ctx context.Context, method string, request, reply any, conn *grpc.ClientConn, invoke grpc.UnaryInvoker, options ...grpc.CallOption) error {
			return explain(conn, invoke(ctx, method, request, reply, conn, options...))
		}),
		grpc.WithChainStreamInterceptor(func(ctx context.Context, desc *grpc.StreamDesc, conn *grpc.ClientConn, method string, open grpc.Streamer, options ...grpc.CallOption) (grpc.ClientStream, error) {
			stream, err := open(ctx, desc, conn, method, options...)
			if err != nil {
				return nil, explain(conn, err)
			}
			return explainedStream{ClientStream: stream, explain: func(err error) error { return explain(conn, err) }}, nil
		}))
}

// explainedStream also names a service that goes down in the middle of a stream.
type explainedStream struct {
	grpc.ClientStream
	explain func(error) error
}

func (s explainedStream) RecvMsg(message any) error {
	return s.explain(s.ClientStream.RecvMsg(message))
}
