package sandbox

import (
	"context"
	"fmt"
	"io"
	"time"

	"golang.org/x/text/runes"
	"golang.org/x/text/transform"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/longhaul/longhaul/internal/rpc"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

// NotKept stands in output for a number of bytes that were left out.
const NotKept = "\n[… %d bytes were not kept …]\n"

// Exec runs a command, and writes its output as valid UTF-8 as it comes. Those writes must not fail.
func (b *Box) Exec(ctx context.Context, command string, timeout time.Duration, output io.Writer) (exit *sandboxv1.Exit, err error) {
	err = b.Use(ctx, func(id string) (err error) {
		exit, err = b.exec(ctx, id, command, timeout, output)
		return err
	})
	return exit, err
}

func (b *Box) exec(ctx context.Context, id, command string, timeout time.Duration, output io.Writer) (exit *sandboxv1.Exit, err error) {
	stream, err := b.Client.Exec(ctx, &sandboxv1.ExecRequest{SandboxId: id, Command: command, Timeout: durationpb.New(timeout)})
	if err != nil {
		return nil, err
	}
	// A chunk can end in the middle of a character.
	text := transform.NewWriter(output, runes.ReplaceIllFormed())
	defer func() { _ = text.Close() }()
	for response, err := range rpc.Each(stream) {
		if err != nil {
			return nil, err
		}
		_, _ = text.Write(response.GetOutput())
		if skipped := response.GetSkippedBytes(); skipped > 0 {
			_, _ = fmt.Fprintf(text, NotKept, skipped)
		}
		exit = response.GetExit()
	}
	return exit, nil
}
