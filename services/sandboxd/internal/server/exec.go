package server

import (
	"bytes"
	"io"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd/internal/box"
	"github.com/longhaul/longhaul/services/sandboxd/internal/spec"
)

const (
	maxCommandBytes = 1 << 20
	defaultTimeout  = 300 * time.Second
	// keptBytes is how much of the start and of the end of a command's output is sent.
	keptBytes = 512 << 10
)

func (s *Server) Exec(request *sandboxv1.ExecRequest, stream grpc.ServerStreamingServer[sandboxv1.ExecResponse]) error {
	timeout := defaultTimeout
	if request.GetTimeout() != nil {
		timeout = request.GetTimeout().AsDuration()
	}
	switch {
	case len(request.GetCommand()) > maxCommandBytes:
		return status.Error(codes.ResourceExhausted, "the command is longer than 1 MiB: put it in a file, and run that")
	case hasNUL(request.GetCommand()):
		return status.Error(codes.InvalidArgument, `a command cannot hold a NUL byte: make one with printf '\0'`)
	case timeout <= 0:
		return status.Error(codes.InvalidArgument, "the timeout must be more than zero")
	}
	held, done, err := s.find(stream.Context(), request.GetSandboxId())
	if err != nil {
		return err
	}
	defer done()
	defer held.busy()()
	output := &headAndTail{send: stream.Send}
	result, err := held.Exec(stream.Context(), request.GetCommand(), timeout, output)
	if err != nil {
		return err
	}
	if err := output.finish(); err != nil {
		return err
	}
	exit := &sandboxv1.Exit{Code: int32(result.Code), TimedOut: result.Interrupted}
	return stream.Send(&sandboxv1.ExecResponse{Event: &sandboxv1.ExecResponse_Exit{Exit: exit}})
}

// headAndTail sends the start of an output at once, and holds back the end of the rest.
type headAndTail struct {
	send func(*sandboxv1.ExecResponse) error
	sent int
	// held counts the bytes after the head. The newest are in ring.
	held int64
	ring []byte
}

func (w *headAndTail) Write(data []byte) (int, error) {
	head := min(len(data), keptBytes-w.sent)
	w.sent += head
	for rest := data[head:]; len(rest) > 0; {
		if w.ring == nil {
			w.ring = make([]byte, keptBytes)
		}
		copied := copy(w.ring[w.held%keptBytes:], rest)
		w.held += int64(copied)
		rest = rest[copied:]
	}
	return len(data), w.output(bytes.Clone(data[:head]))
}

func (w *headAndTail) finish() error {
	if w.held <= keptBytes {
		return w.output(w.ring[:w.held])
	}
	if err := w.send(&sandboxv1.ExecResponse{Event: &sandboxv1.ExecResponse_SkippedBytes{SkippedBytes: w.held - keptBytes}}); err != nil {
		return err
	}
	oldest := w.held % keptBytes
	return w.output(slices.Concat(w.ring[oldest:], w.ring[:oldest]))
}

func (w *headAndTail) output(data []byte) error {
	if len(data) == 0 {
		return nil
	}
	return w.send(&sandboxv1.ExecResponse{Event: &sandboxv1.ExecResponse_Output{Output: data}})
}

func (s *Server) Attach(stream grpc.BidiStreamingServer[sandboxv1.AttachRequest, sandboxv1.AttachResponse]) error {
	// If the stream is empty or broken, there is no argv.
	first, _ := stream.Recv()
	program := first.GetStart()
	if len(program.GetArgv()) == 0 || slices.ContainsFunc(program.GetArgv(), hasNUL) {
		return status.Error(codes.InvalidArgument, "the first message must be a start, with an argv that holds no NUL")
	}
	if err := spec.CheckEnv(program.GetEnv()); err != nil {
		return err
	}
	held, done, err := s.find(stream.Context(), program.GetSandboxId())
	if err != nil {
		return err
	}
	defer done()
	// A program that only waits, as a tool server does, must not keep its sandbox for ever.
	held.touch()
	var terminal *box.Size
	if program.GetTerminal() != nil {
		terminal = new(sizeOf(program.GetTerminal()))
		defer held.busy()()
	}
	code, err := held.Attach(stream.Context(), box.Program{
		Command: box.Command{Argv: program.GetArgv(), Env: program.GetEnv(), Terminal: terminal},
		Feed: func(stdin io.Writer, resize func(box.Size)) {
			for request, err := stream.Recv(); err == nil; request, err = stream.Recv() {
				held.touch()
				if request.GetResize() != nil && terminal != nil {
					resize(sizeOf(request.GetResize()))
				}
				// A program is free to stop reading.
				_, _ = stdin.Write(request.GetStdin())
			}
		},
		Stdout: sender(func(data []byte) error {
			held.touch()
			return stream.Send(&sandboxv1.AttachResponse{Event: &sandboxv1.AttachResponse_Stdout{Stdout: data}})
		}),
		Stderr: sender(func(data []byte) error {
			return stream.Send(&sandboxv1.AttachResponse{Event: &sandboxv1.AttachResponse_Stderr{Stderr: data}})
		}),
	})
	if err != nil {
		return err
	}
	return stream.Send(&sandboxv1.AttachResponse{Event: &sandboxv1.AttachResponse_Exit{Exit: &sandboxv1.Exit{Code: int32(code)}}})
}

func sizeOf(size *sandboxv1.TerminalSize) box.Size {
	return box.Size{Rows: uint(size.GetRows()), Columns: uint(size.GetColumns())}
}

// sender is a writer that sends each write as a message.
type sender func([]byte) error

func (send sender) Write(data []byte) (int, error) { return len(data), send(bytes.Clone(data)) }

func hasNUL(text string) bool { return strings.ContainsRune(text, 0) }
