package workspace

import (
	"bufio"
	"bytes"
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
func ChunkReader[M chunked](receive func() (M, error)) io.Reader {
	return &chunkReader[M]{receive: receive}
}

type chunkReader[M chunked] struct {
	receive func() (M, error)
	rest    []byte
}

func (r *chunkReader[M]) Read(buffer []byte) (int, error) {
	for len(r.rest) == 0 {
		message, err := r.receive()
		if err != nil {
			return 0, err
		}
		r.rest = message.GetChunk()
	}
	n := copy(buffer, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}
