// Package box runs commands in one container, which is a Docker engine's or a pod's.
package box

import (
	"cmp"
	"context"
	"io"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/services/sandboxd/internal/shell"
)

const (
	// ShellPath is the one program that every image must have.
	ShellPath = "/bin/sh"
	// UserName is for a user whom the image does not know.
	UserName = "longhaul"

	answerWithin  = 10 * time.Second
	maxIdleShells = 4
)

var (
	// ErrLost is the error for a sandbox that is unknown or gone.
	ErrLost = status.Error(codes.Aborted, "the sandbox's container is gone: start another")
	// ErrStopped is the error for a sandbox that was stopped through another replica.
	ErrStopped = status.Error(codes.Aborted, "the sandbox was stopped: start another")
)

// Box is a running container. It is safe for concurrent use, once its maker has set its fields and called Open or Enter.
type Box struct {
	ID string
	// Folder is where commands and relative paths start.
	Folder string
	// Prelude is shell text that goes before every command.
	Prelude string
	// Foreign tells that the container has processes which no sandbox started.
	Foreign bool
	// Shared tells that other replicas start processes in the container too.
	Shared bool
	// DropsInput tells that a process loses its input once nothing holds its output, or its errors, open.
	DropsInput bool
	Gate       Gate
	// Main is the shell that the box ends with. It only kills and answers pings, so it always sees its input close.
	Main *shell.Shell
	// Life ends with the container, or by End. It closes every connection to the container.
	Life context.Context
	End  context.CancelFunc

	container Container
	// left is nil unless the box has entered. It is closed when the main shell has ended.
	left    chan struct{}
	pinging sync.Mutex
	idle    chan *shell.Shell
}

// New makes a box that has no main shell yet. The caller must Remove it.
func New(id string, container Container) *Box {
	b := &Box{ID: id, Gate: noGate{}, container: container, idle: make(chan *shell.Shell, maxIdleShells)}
	b.Life, b.End = context.WithCancel(context.Background())
	return b
}

// Open takes for the main shell the one that the container ends with, and waits until it answers.
// That shell exits when its input closes, as that does however this process ends.
func (b *Box) Open(ctx context.Context, main Process) (err error) {
	b.Main, err = shell.Open(ctx, b.connect(main, b.End))
	return err
}

// Enter is Open for a container that will outlive the box. It starts the main shell beside the container's own processes.
func (b *Box) Enter(ctx context.Context) error {
	b.left = make(chan struct{})
	main, err := b.container.Spawn(ctx, Command{Argv: []string{ShellPath}})
	if err != nil {
		close(b.left)
		return err
	}
	conn := b.connect(InputCloser{main}, func() {
		b.End()
		main.Close()
		close(b.left)
	})
	b.Main, err = shell.OpenGuest(ctx, conn)
	return err
}

// InputCloser closes at first only a shell's input, so that the end of its output tells when it has tidied up.
type InputCloser struct{ Process }

// Close implements Process.
func (c InputCloser) Close() {
	time.AfterFunc(answerWithin, c.Process.Close)
	c.CloseInput()
}

// Gone is closed when the container has ended.
func (b *Box) Gone() <-chan struct{} { return b.Life.Done() }

// Lost says why the container has ended.
func (b *Box) Lost() error { return b.container.Lost() }

// Remove returns when the container and its gate are gone or, if the box has only entered, when no command runs in its foreground.
func (b *Box) Remove() error {
	b.End()
	if b.left != nil {
		<-b.left
		return nil
	}
	gate := make(chan error)
	go func() { gate <- b.Gate.Remove() }()
	return cmp.Or(b.container.Remove(), <-gate)
}

// alive tells a lost container from a lost shell.
func (b *Box) alive() bool {
	b.pinging.Lock()
	defer b.pinging.Unlock()
	defer time.AfterFunc(answerWithin, b.End).Stop()
	return b.Main.Ping()
}

// With lends work a shell that nothing else is using.
func (b *Box) With(ctx context.Context, work func(*shell.Shell) error) error {
	s, err := b.take(ctx)
	if err != nil {
		return err
	}
	err = work(s)
	if s.Closed() || ctx.Err() != nil {
		s.Close()
		return err
	}
	select {
	case b.idle <- s:
	default:
		s.Close()
	}
	return err
}

func (b *Box) take(ctx context.Context) (*shell.Shell, error) {
	for {
		select {
		case s := <-b.idle:
			// A command may have killed it meanwhile.
			stop := context.AfterFunc(ctx, s.Close)
			answered := s.Ping()
			if stop() && answered {
				return s, nil
			}
		default:
			process, err := b.container.Spawn(ctx, Command{Argv: []string{ShellPath}})
			if err != nil {
				return nil, err
			}
			return shell.Open(ctx, b.connect(process, func() {}))
		}
	}
}

// explain gives a failed call its code.
func (b *Box) explain(ctx context.Context, err error) error {
	if _, hasCode := status.FromError(err); hasCode {
		return err
	}
	if ctx.Err() != nil {
		return status.FromContextError(ctx.Err()).Err()
	}
	if !b.alive() {
		return b.Lost()
	}
	return status.Errorf(codes.ResourceExhausted, "the sandbox could not run a process, perhaps at its limit of processes or memory (%q)", err.Error())
}

// connection is a process's input, and its output with its errors.
type connection struct {
	io.Reader
	io.Writer
	close context.CancelFunc
}

func (c connection) Close() error {
	c.close()
	return nil
}

func (b *Box) connect(process Process, ended func()) connection {
	reader, writer := io.Pipe()
	open, closeAll := context.WithCancel(b.Life)
	context.AfterFunc(open, func() {
		_ = writer.Close()
		process.Close()
	})
	go func() {
		_ = process.Output(writer, writer)
		closeAll()
		ended()
	}()
	return connection{reader, process, closeAll}
}
