package e2e

import (
	"bufio"
	"bytes"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"google.golang.org/protobuf/encoding/protojson"

	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

var serviceNames = []string{"store", "sandboxd", "compactor", "orchestrator"}

// services are the four binaries, on Unix sockets. A name such as store-2 is for a second replica.
type services struct {
	u       *user
	folder  string
	running map[string]*exec.Cmd
	// flags are added at each start of the service that they are for.
	flags map[string][]string
}

// startServices makes the user's commands clients of the four binaries. Serve the model first.
func (u *user) startServices() *services { return u.startReplicas(serviceNames) }

func (u *user) startReplicas(names []string) *services {
	folder := socketFolder(u.t)
	s := &services{u: u, folder: folder, running: map[string]*exec.Cmd{}}
	u.t.Cleanup(func() {
		for _, name := range names {
			s.kill(name)
			if log, _ := os.ReadFile(filepath.Join(folder, name+".log")); u.t.Failed() {
				u.t.Logf("the end of the log of %s:\n%s", name, log[max(len(log)-2000, 0):])
			}
		}
	})
	for _, name := range names {
		s.start(name)
	}
	u.env = append(u.env, "AGENTCTL_ADDR="+s.address("orchestrator"))
	return s
}

func (s *services) socket(name string) string  { return filepath.Join(s.folder, name+".sock") }
func (s *services) address(name string) string { return "unix:" + s.socket(name) }

// start returns once the service listens.
func (s *services) start(name string) {
	t := s.u.t
	t.Helper()
	program, _, _ := strings.Cut(name, "-")
	store, database := "store", []string{"--data-dir", s.u.dataDir}
	if s.u.postgres != "" {
		// Each orchestrator has a store of its own.
		store, database = "store"+strings.TrimPrefix(name, program), []string{"--postgres", s.u.postgres}
	}
	args := map[string][]string{
		"store":        database,
		"sandboxd":     {"--data-dir", filepath.Join(s.folder, "sandboxd"), "--root", s.u.workspace},
		"orchestrator": {"--store-addr", s.address(store), "--sandbox-addr", s.address("sandboxd"), "--compactor-addr", s.address("compactor")},
	}[program]
	log, err := os.OpenFile(filepath.Join(s.folder, name+".log"), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		t.Fatal(err)
	}
	defer log.Close()
	command := exec.Command(s.u.binary(program), slices.Concat(args, s.flags[name], []string{"--listen", s.address(name)})...)
	command.Env, command.Stderr = s.u.env, log
	if err := command.Start(); err != nil {
		t.Fatal(err)
	}
	s.running[name] = command
	awaitSocket(t, s.socket(name))
}

// socketFolder is short, which a socket's name must be and the test's own folder may not be.
func socketFolder(t *testing.T) string {
	folder, err := os.MkdirTemp("", "longhaul-")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(folder) })
	return folder
}

func awaitSocket(t *testing.T, path string) {
	t.Helper()
	eventually(t, "something listens on "+path, func() bool {
		conn, err := net.Dial("unix", path)
		return err == nil && conn.Close() == nil
	})
}

// kill sends SIGKILL. A service that had already ended by itself fails the test.
func (s *services) kill(name string) {
	command := s.running[name]
	if command == nil {
		return
	}
	delete(s.running, name)
	_ = command.Process.Kill()
	if _ = command.Wait(); command.ProcessState.Exited() {
		s.u.t.Errorf("%s had ended by itself: %v", name, command.ProcessState)
	}
}

// drain sends SIGTERM, and waits for a clean exit.
func (s *services) drain(name string) {
	s.u.t.Helper()
	command := s.running[name]
	delete(s.running, name)
	if err := errors.Join(command.Process.Signal(syscall.SIGTERM), command.Wait()); err != nil {
		s.u.t.Errorf("%s did not stop cleanly: %v", name, err)
	}
}

type sessionEvent = orchestratorv1.SessionResponse

// watchedRun is an "agentctl run --json" in the background.
type watchedRun struct {
	command *exec.Cmd
	stderr  bytes.Buffer
	ended   chan struct{}

	mu   sync.Mutex
	seen []*sessionEvent
}

func (u *user) watchRun(args ...string) *watchedRun {
	u.t.Helper()
	return u.watch(u.command(append([]string{"run", "--json"}, args...)...))
}

// watch starts a command that prints events.
func (u *user) watch(command *exec.Cmd) *watchedRun {
	u.t.Helper()
	w := &watchedRun{command: command, ended: make(chan struct{})}
	w.command.Stderr = &w.stderr
	stdout, err := w.command.StdoutPipe()
	if err == nil {
		err = w.command.Start()
	}
	if err != nil {
		u.t.Fatal(err)
	}
	go func() {
		defer close(w.ended)
		// A last line that a kill cut short is no event.
		for reader := bufio.NewReader(stdout); ; {
			line, err := reader.ReadBytes('\n')
			if err != nil {
				break
			}
			event := &sessionEvent{}
			if err := (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(line, event); err != nil {
				u.t.Errorf("not an event: %s: %v", line, err)
			}
			w.mu.Lock()
			w.seen = append(w.seen, event)
			w.mu.Unlock()
		}
		_ = w.command.Wait()
	}()
	u.t.Cleanup(func() { <-w.ended })
	return w
}

func (w *watchedRun) events() []*sessionEvent {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.seen)
}

func (w *watchedRun) saw(match func(*sessionEvent) bool) bool {
	return slices.ContainsFunc(w.events(), match)
}

func (w *watchedRun) hasEnded() bool {
	select {
	case <-w.ended:
		return true
	default:
		return false
	}
}

// wait gives the exit status, which is -1 after a kill.
func (w *watchedRun) wait() int {
	<-w.ended
	return w.command.ProcessState.ExitCode()
}
