package sandbox

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"

	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/transcript"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

// Program runs in the sandbox, with its standard streams connected to the caller.
type Program struct {
	stream sandboxv1.SandboxService_AttachClient
	// Kill ends the program, with its process group and its session.
	Kill context.CancelFunc
}

// Spawn starts a program, which runs until it exits or is killed. ctx bounds only the wait for the container.
func (b *Box) Spawn(ctx context.Context, argv, env []string) (*Program, error) {
	return b.Launch(ctx, &sandboxv1.Program{Argv: argv, Env: env})
}

// Launch is Spawn for any program, such as one on a terminal. It fills in the sandbox's ID.
func (b *Box) Launch(ctx context.Context, start *sandboxv1.Program) (program *Program, err error) {
	err = b.Use(ctx, func(id string) error {
		start.SandboxId = id
		running, kill := context.WithCancel(context.WithoutCancel(ctx))
		stream, err := b.Client.Attach(running)
		if err != nil {
			kill()
			return err
		}
		// If this fails, the receiver hears why.
		_ = stream.Send(&sandboxv1.AttachRequest{Event: &sandboxv1.AttachRequest_Start{Start: start}})
		program = &Program{stream: stream, Kill: kill}
		return nil
	})
	return program, err
}

// Wait passes on the program's output until it exits, and gives its exit code. It is called once.
func (p *Program) Wait(stdout io.Writer, stderr func([]byte)) (int32, error) {
	defer p.Kill()
	for {
		response, err := p.stream.Recv()
		switch {
		case err != nil:
			return 0, err
		case response.GetExit() != nil:
			return response.GetExit().GetCode(), nil
		case len(response.GetStderr()) > 0:
			stderr(response.GetStderr())
		case len(response.GetStdout()) > 0:
			if _, err := stdout.Write(response.GetStdout()); err != nil {
				return 0, err
			}
		}
	}
}

// Write is not safe for concurrent use. What is written to a program that has ended is dropped: Wait tells of that.
func (p *Program) Write(input []byte) (int, error) {
	err := p.stream.Send(&sandboxv1.AttachRequest{Event: &sandboxv1.AttachRequest_Stdin{Stdin: input}})
	if err != nil && !errors.Is(err, io.EOF) {
		return 0, err
	}
	return len(input), nil
}

// Resize must not be called during a Write.
func (p *Program) Resize(size *sandboxv1.TerminalSize) {
	_ = p.stream.Send(&sandboxv1.AttachRequest{Event: &sandboxv1.AttachRequest_Resize{Resize: size}})
}

// CloseInput must not be called during a Write.
func (p *Program) CloseInput() {
	_ = p.stream.CloseSend()
}

// Process is a program whose standard output is read from it.
type Process struct {
	*io.PipeReader
	*Program

	mu     sync.Mutex
	ending error
}

// Attach is Spawn for a program that answers on its standard output.
func (b *Box) Attach(ctx context.Context, argv, env []string) (*Process, error) {
	program, err := b.Spawn(ctx, argv, env)
	if err != nil {
		return nil, err
	}
	reader, writer := io.Pipe()
	process := &Process{PipeReader: reader, Program: program}
	go func() {
		ending := process.receive(writer)
		process.mu.Lock()
		defer process.mu.Unlock()
		process.ending = ending
		_ = writer.Close()
	}()
	return process, nil
}

func (p *Process) receive(stdout io.Writer) error {
	const keptBytes = 400
	var complaints string
	code, err := p.Wait(stdout, func(more []byte) { complaints = transcript.Tail(complaints+string(more), keptBytes) })
	if err != nil {
		return errors.New(rpc.Message(err))
	}
	return errors.New(strings.TrimSuffix(fmt.Sprintf("it exited with status %d: %s", code, transcript.Line(transcript.Clean(complaints), keptBytes)), ": "))
}

// Ending says how the program ended, with the end of its standard error. It is nil while the program runs.
func (p *Process) Ending() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.ending
}

// Close kills the program.
func (p *Process) Close() error {
	p.Kill()
	return p.PipeReader.Close()
}
