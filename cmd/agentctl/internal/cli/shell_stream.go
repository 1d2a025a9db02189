package cli

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/term"
	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/display"
	"github.com/longhaul/longhaul/internal/rpc"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

const (
	// measureEvery stands in for SIGWINCH, which Windows lacks.
	measureEvery = 100 * time.Millisecond
	// exitBrokenPipe is what a shell reports of a command whose reader has left.
	exitBrokenPipe = 141
	// plainModes ends what a killed program may have turned on: the other screen, the mouse, bracketed paste, colours and a hidden cursor.
	plainModes = "\x1b[?1047l\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?2004l\x1b[0m\x1b[?25h"
)

// shellStream joins the standard streams to one call of Shell.
type shellStream struct {
	stdin          *os.File
	stdout, stderr *output
	shown          progress
	// cooked is the terminal's state from before it was made raw.
	cooked  *term.State
	refused []string

	// sending guards the stream's sending side, and size.
	sending sync.Mutex
	stream  orchestratorv1.ShellService_ShellClient
	// size is the last that was sent, and nil without a terminal.
	size *sandboxv1.TerminalSize
}

// runShell gives the program's exit status.
func (a *app) runShell(ctx context.Context, shells orchestratorv1.ShellServiceClient, open *orchestratorv1.OpenShell) (int, error) {
	s := &shellStream{stdin: a.stdin, stdout: a.stdout, stderr: a.stderr, shown: progress{out: a.stderr}}
	// A terminal would put carriage returns and errors into output that is redirected.
	if term.IsTerminal(int(a.stdin.Fd())) && a.stdout.isDevice() {
		s.size = s.measure()
		open.Terminal, open.TerminalType = s.size, os.Getenv("TERM")
		// These would end the process with its terminal raw.
		var stop context.CancelFunc
		ctx, stop = signal.NotifyContext(ctx, syscall.SIGHUP, syscall.SIGQUIT)
		defer stop()
	}
	exit, err := s.run(ctx, shells, open)
	s.restore(exit == nil)
	s.shown.endLine()
	if advice := display.Refused(s.refused); advice != "" {
		a.notify([]string{advice})
	}
	if a.notify(exit.GetNotices()); err != nil && ctx.Err() != nil {
		return 0, errInterrupted
	}
	return int(exit.GetCode()), err
}

func (s *shellStream) run(ctx context.Context, shells orchestratorv1.ShellServiceClient, open *orchestratorv1.OpenShell) (_ *orchestratorv1.ShellExit, err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	if s.stream, err = shells.Shell(ctx); err != nil {
		return nil, err
	}
	// A send that fails says only that the stream has ended. Receiving says why.
	_ = s.stream.Send(&orchestratorv1.ShellRequest{Request: &orchestratorv1.ShellRequest_Open{Open: open}})
	for response, err := range rpc.Each(s.stream) {
		if err == nil {
			err = s.handle(ctx, response)
		}
		if err != nil || response.GetExit() != nil {
			return response.GetExit(), err
		}
	}
	return nil, errors.New("the orchestrator did not say how the shell ended")
}

func (s *shellStream) handle(ctx context.Context, response *orchestratorv1.ShellResponse) error {
	switch event := response.GetEvent().(type) {
	case *orchestratorv1.ShellResponse_Opening:
		s.shown.show(event.Opening)
	case *orchestratorv1.ShellResponse_Ready:
		return s.begin(ctx, event.Ready)
	case *orchestratorv1.ShellResponse_Stdout:
		// Unlike a turn, a command stops when its reader leaves.
		if _, _ = s.stdout.Write(event.Stdout); s.stdout.failure() == nil && s.stdout.err != nil {
			return exitError{status: exitBrokenPipe}
		}
		return s.stdout.failure()
	case *orchestratorv1.ShellResponse_Stderr:
		_, _ = s.stderr.Write(event.Stderr)
	case *orchestratorv1.ShellResponse_RefusedHost:
		if !slices.Contains(s.refused, event.RefusedHost) {
			s.refused = append(s.refused, event.RefusedHost)
		}
	}
	return nil
}

// begin hands the keyboard to the program. Until now, Ctrl-C has stopped the set-up.
func (s *shellStream) begin(ctx context.Context, ready *orchestratorv1.ShellReady) (err error) {
	if s.shown.endLine(); s.size != nil {
		s.shown.line("in the sandbox · " + ready.GetImage())
		if s.cooked, err = term.MakeRaw(int(s.stdin.Fd())); err != nil {
			return fmt.Errorf("cannot take over the terminal: %w", err)
		}
		go s.followSize(ctx)
	}
	go s.feed()
	return nil
}

func (s *shellStream) restore(cutShort bool) {
	if s.cooked == nil {
		return
	}
	// It fails only for a terminal that is gone.
	_ = term.Restore(int(s.stdin.Fd()), s.cooked)
	if cutShort && s.stdout.isTerminal {
		fmt.Fprintln(s.stdout, plainModes)
	}
}

// feed may outlast the stream, as a read of standard input cannot be cancelled.
func (s *shellStream) feed() {
	buffer := make([]byte, 32<<10)
	for {
		n, err := s.stdin.Read(buffer)
		if s.send(slices.Clone(buffer[:n])) != nil || err != nil {
			break
		}
	}
	s.sending.Lock()
	defer s.sending.Unlock()
	s.size = nil
	_ = s.stream.CloseSend()
}

func (s *shellStream) followSize(ctx context.Context) {
	for ticks := time.Tick(measureEvery); ; {
		select {
		case <-ticks:
			_ = s.send(nil)
		case <-ctx.Done():
			return
		}
	}
}

// send tells of a new size first, so that a command which is typed after a resize finds it.
func (s *shellStream) send(input []byte) error {
	s.sending.Lock()
	defer s.sending.Unlock()
	if size := s.measure(); s.size != nil && !proto.Equal(size, s.size) {
		s.size = size
		_ = s.stream.Send(&orchestratorv1.ShellRequest{Request: &orchestratorv1.ShellRequest_Resize{Resize: size}})
	}
	if len(input) == 0 {
		return nil
	}
	return s.stream.Send(&orchestratorv1.ShellRequest{Request: &orchestratorv1.ShellRequest_Stdin{Stdin: input}})
}

// measure gives zeros if the size is not known.
func (s *shellStream) measure() *sandboxv1.TerminalSize {
	columns, rows, _ := term.GetSize(int(s.stdout.file.Fd()))
	return &sandboxv1.TerminalSize{Rows: uint32(max(rows, 0)), Columns: uint32(max(columns, 0))}
}
