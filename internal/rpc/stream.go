package rpc

import (
	"errors"
	"io"
	"iter"

	"google.golang.org/grpc/status"
)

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
