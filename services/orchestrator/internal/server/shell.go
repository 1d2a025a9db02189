package server

import (
	"context"
	_ "embed"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/rpc"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
	"github.com/longhaul/longhaul/services/orchestrator/internal/sandbox"
)

//go:embed shell.sh
var shellScript string

// touchEvery keeps a quiet command's sandbox from being removed as idle.
const touchEvery = 30 * time.Second

// Shells implements ShellService.
type Shells struct {
	orchestratorv1.UnimplementedShellServiceServer
	Server *Server
}

// Shell implements ShellService.
func (s Shells) Shell(stream orchestratorv1.ShellService_ShellServer) error {
	first, err := stream.Recv()
	if err != nil || first.GetOpen() == nil {
		return status.Error(codes.InvalidArgument, "the first request must be `open`")
	}
	ctx, cancel := context.WithCancel(stream.Context())
	defer cancel()
	defer context.AfterFunc(s.Server.serving, cancel)()

	call := &shellCall{server: s.Server, open: first.GetOpen(), stream: stream, exit: &orchestratorv1.ShellExit{}}
	if err := call.run(ctx); err != nil && s.Server.serving.Err() != nil {
		return status.Error(codes.Unavailable, "the orchestrator is stopping, and the shell has ended")
	} else if err != nil {
		return err
	}
	return call.send(&orchestratorv1.ShellResponse{Event: &orchestratorv1.ShellResponse_Exit{Exit: call.exit}})
}

// shellCall is one call of Shell.
type shellCall struct {
	server *Server
	open   *orchestratorv1.OpenShell
	exit   *orchestratorv1.ShellExit

	sending sync.Mutex
	stream  orchestratorv1.ShellService_ShellServer
}

func (c *shellCall) send(response *orchestratorv1.ShellResponse) error {
	c.sending.Lock()
	defer c.sending.Unlock()
	return c.stream.Send(response)
}

// tell needs no result: a broken stream also cancels its context.
func (c *shellCall) tell(event *events.Event) {
	_ = c.send(&orchestratorv1.ShellResponse{Event: &orchestratorv1.ShellResponse_Opening{Opening: event}})
}

// Write sends standard output.
func (c *shellCall) Write(output []byte) (int, error) {
	return len(output), c.send(&orchestratorv1.ShellResponse{Event: &orchestratorv1.ShellResponse_Stdout{Stdout: output}})
}

// converse runs the program to its end.
func (c *shellCall) converse(ctx context.Context, box *sandbox.Box, plan shellPlan) error {
	program, err := box.Launch(ctx, c.program(plan.spec))
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	context.AfterFunc(ctx, program.Kill)
	ready := &orchestratorv1.ShellReady{Image: plan.prepared.GetImage()}
	if err := c.send(&orchestratorv1.ShellResponse{Event: &orchestratorv1.ShellResponse_Ready{Ready: ready}}); err != nil {
		return err
	}
	go c.feed(program)
	go keepAlive(ctx, box)
	c.exit.Code, err = program.Wait(c, func(output []byte) {
		_ = c.send(&orchestratorv1.ShellResponse{Event: &orchestratorv1.ShellResponse_Stderr{Stderr: output}})
	})
	if sandbox.IsLost(err) {
		return status.Errorf(codes.Aborted, "the shell has lost its sandbox; open another (%s)", rpc.Message(err))
	}
	return err
}

func (c *shellCall) program(spec *sandboxv1.Spec) *sandboxv1.Program {
	program := &sandboxv1.Program{
		Argv:     append([]string{"/bin/sh", "-c", strings.ReplaceAll(shellScript, "\r", ""), "sh"}, c.open.GetCommand()...),
		Terminal: c.open.GetTerminal(),
	}
	chosen := slices.ContainsFunc(spec.GetEnv(), func(pair string) bool { return strings.HasPrefix(pair, "TERM=") })
	if name := c.open.GetTerminalType(); name != "" && !chosen {
		program.Env = []string{"TERM=" + name}
	}
	return program
}

// feed ends with the stream. If the program has ended before, Wait tells of that.
func (c *shellCall) feed(program *sandbox.Program) {
	defer program.CloseInput()
	for request, err := range rpc.Each(c.stream) {
		if err != nil {
			// Input that is cut off must not pass for whole.
			program.Kill()
		} else if size := request.GetResize(); size != nil {
			program.Resize(size)
		} else {
			_, _ = program.Write(request.GetStdin())
		}
	}
}

func keepAlive(ctx context.Context, box *sandbox.Box) {
	for ticks := time.Tick(touchEvery); ; {
		select {
		case <-ticks:
			box.Touch(ctx)
		case <-ctx.Done():
			return
		}
	}
}
