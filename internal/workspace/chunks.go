package workspace

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"slices"
)

const chunkBytes = 256 << 10

// ChunkWriter cuts an archive or a diff into the messages of a stream. The caller flushes it.
func ChunkWriter(send func([]byte) error) *bufio.Writer {
	return bufio.NewWriterSize(chunkWriter(send), chunkBytes)
}

type chunkWriter func([]byte) error

func (send chunkWriter) Write(content []byte) (written int, err error) {
	for chunk := range slices.Chunk(content, chunkBytes) {
		// gRPC may read a message after Send has returned.
		if err := send(bytes.Clone(chunk)); err != nil {
			return written, err
		}
		written += len(chunk)
	}
	return written, nil
}

type chunked interface {
	GetChunk() []byte
}

// ChunkReader joins the messages of a stream.
func ChunkReader[M chunked](receive func() (M, error)) *Chunks[M] {
	return &Chunks[M]{receive: receive}
}

// Chunks is the io.Reader that ChunkReader gives.
type Chunks[M chunked] struct {
	receive func() (M, error)
	rest    []byte
	broken  error
}

// Err is why the stream broke, if it did. That says more than a reader's complaint that its input was cut short.
func (r *Chunks[M]) Err() error { return r.broken }

func (r *Chunks[M]) Read(buffer []byte) (int, error) {
	for len(r.rest) == 0 {
		message, err := r.receive()
		if !errors.Is(err, io.EOF) {
			r.broken = err
		}
		if err != nil {
			return 0, err
		}
		r.rest = message.GetChunk()
	}
	n := copy(buffer, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}
