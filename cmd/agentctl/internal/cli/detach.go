package cli

import (
	"bufio"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"google.golang.org/grpc"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/flagnames"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/notty"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/sessionclient"
	"github.com/longhaul/longhaul/internal/rpc"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

// Without --addr, each detached run has an `agentctl serve` of its own. So it works with the keys,
// the engine and the version that it was started with, and nothing lingers when it has ended.
// A link named by the session's ID leads to that server's socket.

// maxSocketPath is what macOS allows. Linux allows 107.
const maxSocketPath = 103

func (a *app) detachedFolder() string {
	return filepath.Join(a.settings.DataDir, "run")
}

// detach starts a turn, and leaves it to the orchestrator.
func (a *app) detach(ctx context.Context, to target, request *sessionclient.Request) error {
	if a.settings.Addr != "" {
		return a.connect(func(client orchestrator) error {
			return a.handOver(ctx, client, to, request, func(string) error { return nil })
		})
	}
	socket := filepath.Join(a.detachedFolder(), strings.ToLower(rand.Text()[:8])+".sock")
	if len(socket) > maxSocketPath {
		return usagef("%s is too long a path for a socket; give a shorter --data-dir", socket)
	}
	if err := os.MkdirAll(a.detachedFolder(), 0o700); err != nil {
		return err
	}
	server, err := a.startServer(socket)
	if err != nil {
		return err
	}
	defer server.Close()
	return dialSocket("unix:"+socket, func(conn grpc.ClientConnInterface) error {
		return a.handOver(ctx, a.client(conn), to, request, func(id string) error {
			name := filepath.Join(a.detachedFolder(), id)
			os.Remove(name)
			_, err := io.WriteString(server, id)
			return errors.Join(err, os.Symlink(filepath.Base(socket), name))
		})
	})
}

// startServer returns the server's standard input once it listens.
func (a *app) startServer(socket string) (io.WriteCloser, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	server := exec.Command(self, "serve", "--one-session", "--listen=unix:"+socket)
	for _, name := range append([]string{"base-url"}, connectionFlags...) {
		if a.flags.Changed(name) && name != "addr" {
			server.Args = append(server.Args, "--"+name+"="+a.flags.Lookup(name).Value.String())
		}
	}
	server.SysProcAttr = notty.Attributes()
	stdin, err := server.StdinPipe()
	if err != nil {
		return nil, err
	}
	stderr, err := server.StderrPipe()
	if err != nil {
		return nil, err
	}
	if err := server.Start(); err != nil {
		return nil, err
	}
	var last string
	for lines := bufio.NewScanner(stderr); lines.Scan(); last = lines.Text() {
		if strings.HasPrefix(lines.Text(), listening) {
			return stdin, nil
		}
	}
	return nil, fmt.Errorf("the background server did not start (%w): %s", server.Wait(), strings.TrimPrefix(last, "agentctl: "))
}

// handOver returns once the orchestrator has shown that it has the request.
func (a *app) handOver(ctx context.Context, client orchestrator, to target, request *sessionclient.Request, opened func(id string) error) error {
	open, warnings, err := a.fullOpen(ctx, client, to)
	if err != nil {
		return err
	}
	a.notify(warnings)
	shown := &progress{out: a.stderr}
	accepted, err := client.Submit(ctx, open, request, func(next *event) error {
		if shown.session == nil || next.GetNotice() != "" {
			shown.show(next)
		}
		if next.GetOpened() != nil {
			return opened(shown.session.GetId())
		}
		return nil
	})
	if err != nil {
		return err
	}
	if end := accepted.GetTurnEnd(); end.GetReason() != "" {
		return outcomeError(end)
	}
	shown.line("to follow it: agentctl attach " + shown.session.GetId() + a.repeat(connectionFlags...))
	shown.line("if it stops short, to resume: " + a.resumeCommand(shown.session.GetId(), a.turnFlags()))
	return a.printNewSession(shown.session)
}

// connectToRunning is connect, but to the server of a detached run if that is where the session is.
func (a *app) connectToRunning(ctx context.Context, args []string, use func(client orchestrator, id string) error) error {
	return a.connect(func(client orchestrator) error {
		id, err := a.idOrLatest(ctx, client, args)
		if err != nil {
			return err
		}
		if a.settings.Addr != "" {
			return use(client, id)
		}
		found, err := client.GetSession(ctx, &orchestratorv1.GetSessionRequest{SessionId: id})
		if err != nil {
			return err
		}
		name, err := os.Readlink(filepath.Join(a.detachedFolder(), found.GetSession().GetId()))
		socket := filepath.Join(a.detachedFolder(), name)
		if err != nil || !found.GetSession().GetInUse() || !isListening(socket) {
			return use(client, id)
		}
		return dialSocket("unix:"+socket, func(conn grpc.ClientConnInterface) error { return use(a.client(conn), id) })
	})
}

// isListening is false for the socket that a killed server left.
func isListening(socket string) bool {
	conn, err := net.Dial("unix", socket)
	return err == nil && conn.Close() == nil
}

// unlinkDetached leaves alone a link that a later run has taken over.
func (a *app) unlinkDetached(id, address string) {
	name := filepath.Join(a.detachedFolder(), id)
	if socket, _ := os.Readlink(name); socket == filepath.Base(address) {
		os.Remove(name)
	}
}

func dialSocket(address string, use func(grpc.ClientConnInterface) error) error {
	conn, err := rpc.Access{}.Dial(address)
	if err != nil {
		return err
	}
	defer conn.Close()
	return use(flagnames.Conn{ClientConnInterface: conn})
}
