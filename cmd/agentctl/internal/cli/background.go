package cli

import (
	"bufio"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/notty"
	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// maxPrintedBytes is how much is kept of the end of a background server's standard error.
const maxPrintedBytes = 2048

// backgroundServer is the `agentctl serve` that a detached run or a chat has to itself, without --addr. So it works
// with the keys, the engine and the version that it was started with, and nothing lingers when it has ended.
// It stops with the process that started it, however that ends, unless it has been told to outlast a turn.
type backgroundServer struct {
	process *exec.Cmd
	stdin   io.WriteCloser
	// printed gives the end of its standard error, once that has closed.
	printed chan string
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
	if a.settings.HasProjects() {
		// It comes by its settings as this process did: first those that find the session, and then the session's own.
		process.Args = append(process.Args, "--project="+a.settings.ProjectFolder())
		if a.flags.Changed("workspace") {
			process.Args = append(process.Args, "--workspace="+a.settings.Workspace)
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
	server := &backgroundServer{process: process, stdin: stdin, printed: make(chan string, 1), socket: socket}
	listens := make(chan bool, 1)
	go server.readStderr(stderr, listens)
	if !<-listens {
		return nil, fmt.Errorf("the background server did not start %w", cmp.Or(server.wait(), errors.New("(exit status 0)")))
	}
	return server, nil
}

// readStderr reads to the end, since a full pipe would block the server. It closes listens if the server ends first.
func (s *backgroundServer) readStderr(stderr io.Reader, listens chan<- bool) {
	defer close(listens)
	var tail string
	for lines, started := bufio.NewReader(stderr), false; ; {
		line, err := lines.ReadString('\n')
		if !started && strings.HasPrefix(line, listening) {
			started = true
			listens <- true
		} else {
			tail = transcript.Tail(tail+line, maxPrintedBytes)
		}
		if err != nil {
			s.printed <- tail
			return
		}
	}
}

// link lets other commands find the server by the ID of the session that it has open.
func (s *backgroundServer) link(id string) error {
	folder := filepath.Dir(s.socket)
	removeLinks(s.socket)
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

// use lends a connection, and then waits for a server that is not to stay, so that its logs are whole and its containers gone.
func (s *backgroundServer) use(use func(grpc.ClientConnInterface) error) error {
	err := dialSocket(s.socket, use)
	if s.stdin.Close(); s.outlasts {
		return err
	}
	ended := s.wait()
	// A server that was killed has left these.
	removeLinks(s.socket)
	os.Remove(s.socket)
	if ended != nil && status.Code(err) == codes.Unavailable {
		return fmt.Errorf("the background server (agentctl serve, process %d) has died %w", s.process.Process.Pid, ended)
	}
	return err
}

// wait gives the exit status of a server that fails, and the end of what it printed.
func (s *backgroundServer) wait() error {
	printed := strings.TrimPrefix(strings.TrimSpace(<-s.printed), "agentctl: ")
	switch err := s.process.Wait(); {
	case err == nil:
		return nil
	case printed == "":
		return fmt.Errorf("(%w), and printed nothing", err)
	default:
		return fmt.Errorf("(%w): %s", err, printed)
	}
}

// connectToRunning is connectToSession, but to a background server if that is where the session is.
func (a *app) connectToRunning(ctx context.Context, args []string, use func(client orchestrator, id string) error) error {
	return a.connectToSession(ctx, args, func(client orchestrator, id string) error {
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
		if conn, disconnect, err := connectSocket(socket); err == nil {
			return a.client(conn), disconnect
		}
	}
	return client, func() {}
}
