package cli

import (
	"bufio"
	"context"
	"crypto/rand"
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
	"github.com/longhaul/longhaul/internal/rpc"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// maxSocketPath is what macOS allows. Linux allows 107.
const maxSocketPath = 103

// backgroundServer is the `agentctl serve` that a detached run or a chat has to itself, without --addr. So it works
// with the keys, the engine and the version that it was started with, and nothing lingers when it has ended.
// It stops with the process that started it, however that ends, unless it has been told to outlast a turn.
type backgroundServer struct {
	process *exec.Cmd
	stdin   io.WriteCloser
	socket  string
	// linked is the session whose link leads to the socket.
	linked   string
	outlasts bool
}

func (a *app) socketFolder() string {
	return filepath.Join(a.settings.DataDir, "run")
}

// startServer returns once the server listens.
func (a *app) startServer() (*backgroundServer, error) {
	socket := filepath.Join(a.socketFolder(), strings.ToLower(rand.Text()[:8])+".sock")
	if len(socket) > maxSocketPath {
		return nil, usagef("%s is too long a path for a socket; give a shorter --data-dir", socket)
	}
	if err := os.MkdirAll(a.socketFolder(), 0o700); err != nil {
		return nil, err
	}
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	// Anyone can read a process's arguments. The turn's options, some of which are secrets, go through the socket.
	process := exec.Command(self, "serve", "--one-session", "--listen=unix:"+socket)
	for _, name := range append([]string{"base-url"}, connectionFlags...) {
		if a.flags.Changed(name) && name != "addr" {
			process.Args = append(process.Args, "--"+name+"="+a.flags.Lookup(name).Value.String())
		}
	}
	process.SysProcAttr = notty.Attributes()
	stdin, err := process.StdinPipe()
	if err != nil {
		return nil, err
	}
	stderr, err := process.StderrPipe()
	if err != nil {
		return nil, err
	}
	if err := process.Start(); err != nil {
		return nil, err
	}
	var last string
	for lines := bufio.NewScanner(stderr); lines.Scan(); last = lines.Text() {
		if strings.HasPrefix(lines.Text(), listening) {
			// A full pipe would block the server.
			go func() { _, _ = io.Copy(io.Discard, stderr) }()
			return &backgroundServer{process: process, stdin: stdin, socket: socket}, nil
		}
	}
	return nil, fmt.Errorf("the background server did not start (%w): %s", process.Wait(), strings.TrimPrefix(last, "agentctl: "))
}

// link lets other commands find the server by the ID of the session that it has open.
func (s *backgroundServer) link(id string) error {
	folder := filepath.Dir(s.socket)
	removeLink(filepath.Join(folder, s.linked), s.socket)
	s.linked = id
	os.Remove(filepath.Join(folder, id))
	return os.Symlink(filepath.Base(s.socket), filepath.Join(folder, id))
}

// outlast has the server stay until a session's work is done.
func (s *backgroundServer) outlast(id string) error {
	s.outlasts = true
	_, err := io.WriteString(s.stdin, id)
	return err
}

// close waits for a server that is not to stay, so that its logs are whole and its containers gone.
func (s *backgroundServer) close() {
	if s.stdin.Close(); !s.outlasts {
		removeLink(filepath.Join(filepath.Dir(s.socket), s.linked), s.socket)
		_ = s.process.Wait() // Its client has been told of whatever went wrong.
	}
}

// unlinkDetached is for a server that has outlasted its session's work.
func (a *app) unlinkDetached(id, address string) {
	removeLink(filepath.Join(a.socketFolder(), id), address)
}

// removeLink leaves alone a link that a later run has taken over.
func removeLink(name, socket string) {
	if target, _ := os.Readlink(name); target == filepath.Base(socket) {
		os.Remove(name)
	}
}

// connectToRunning is connect, but to a background server if that is where the session is.
func (a *app) connectToRunning(ctx context.Context, args []string, use func(client orchestrator, id string) error) error {
	return a.connect(func(client orchestrator) error {
		id, err := a.idOrLatest(ctx, client, args)
		if err != nil {
			return err
		}
		found, err := client.GetSession(ctx, &orchestratorv1.GetSessionRequest{SessionId: id})
		if err != nil {
			return err
		}
		runner, disconnect := a.runnerOf(client, found.GetSession())
		defer disconnect()
		return use(runner, id)
	})
}

// runnerOf is a client of the background server that holds a session whose turn has not ended or, if none does, the client that is given.
func (a *app) runnerOf(client orchestrator, session *transcriptv1.Session) (_ orchestrator, disconnect func()) {
	unfinished := session.GetInUse() && session.GetOutcome() == transcriptv1.Outcome_OUTCOME_UNSPECIFIED
	name, err := os.Readlink(filepath.Join(a.socketFolder(), session.GetId()))
	if socket := filepath.Join(a.socketFolder(), name); a.settings.Addr == "" && err == nil && unfinished && isListening(socket) {
		if conn, err := (rpc.Access{}).Dial("unix:" + socket); err == nil {
			return a.client(flagnames.Conn{ClientConnInterface: conn}), func() { conn.Close() }
		}
	}
	return client, func() {}
}

// isListening is false for the socket that a killed server left.
func isListening(socket string) bool {
	conn, err := net.Dial("unix", socket)
	return err == nil && conn.Close() == nil
}

func dialSocket(address string, use func(grpc.ClientConnInterface) error) error {
	conn, err := rpc.Access{}.Dial(address)
	if err != nil {
		return err
	}
	defer conn.Close()
	return use(flagnames.Conn{ClientConnInterface: conn})
}
