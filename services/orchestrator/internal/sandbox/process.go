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

// Process is a program in the sandbox: reads come from its standard output, and writes go to its input.
type Process struct {
	*io.PipeReader
	stream sandboxv1.SandboxService_AttachClient
	kill   context.CancelFunc

	mu     sync.Mutex
	ending error
}

// Attach starts a program, which runs until it exits or is closed. ctx bounds only the wait for the container.
func (b *Box) Attach(ctx context.Context, argv, env []string) (process *Process, err error) {
	err = b.Use(ctx, func(id string) error {
		running, kill := context.WithCancel(context.WithoutCancel(ctx))
		stream, err := b.Client.Attach(running)
		if err != nil {
			kill()
			return err
		}
		// If this fails, the receiver hears why.
		_ = stream.Send(&sandboxv1.AttachRequest{Event: &sandboxv1.AttachRequest_Start{Start: &sandboxv1.Program{SandboxId: id, Argv: argv, Env: env}}})
		reader, writer := io.Pipe()
		process = &Process{PipeReader: reader, stream: stream, kill: kill}
		go func() {
			ending := process.receive(writer)
			process.mu.Lock()
			defer process.mu.Unlock()
			process.ending = ending
			_ = writer.Close()
		}()
		return nil
	})
	return process, err
}

func (p *Process) receive(stdout io.Writer) error {
	const keptBytes = 400
	var complaints string
	for {
		response, err := p.stream.Recv()
		if err != nil {
			return errors.New(rpc.Message(err))
		}
		if exit := response.GetExit(); exit != nil {
			return errors.New(strings.TrimSuffix(fmt.Sprintf("it exited with status %d: %s", exit.GetCode(), transcript.Line(transcript.Clean(complaints), keptBytes)), ": "))
		}
		complaints = transcript.Tail(complaints+string(response.GetStderr()), keptBytes)
		if output := response.GetStdout(); len(output) > 0 {
			if _, err := stdout.Write(output); err != nil {
				return err
			}
		}
	}
}

// Write is not safe for concurrent use. What is written to a program that has ended is dropped: Read tells of that.
func (p *Process) Write(input []byte) (int, error) {
	err := p.stream.Send(&sandboxv1.AttachRequest{Event: &sandboxv1.AttachRequest_Stdin{Stdin: input}})
	if err != nil && !errors.Is(err, io.EOF) {
		return 0, err
	}
	return len(input), nil
}

// Ending says how the program ended, with the end of its standard error. It is nil while the program runs.
func (p *Process) Ending() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.ending
}

// Close kills the program.
func (p *Process) Close() error {
	p.kill()
	return p.PipeReader.Close()
}
