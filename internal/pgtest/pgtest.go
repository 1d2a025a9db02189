// Package pgtest starts a real PostgreSQL server for a test. It drives the
// server's own programs, so that only the store links a client library.
package pgtest

import (
	"bytes"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"
)

// User owns the databases. Like a deployment's, it is no superuser.
const User = "longhaul"

// programs finds the folder of the server's programs, which Debian keeps off the PATH.
var programs = sync.OnceValues(func() (string, error) {
	if found, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(found) > 0 {
		return filepath.Dir(found[len(found)-1]), nil
	}
	path, err := exec.LookPath("initdb")
	if err == nil {
		path, err = filepath.EvalSymlinks(path)
	}
	return filepath.Dir(path), err
})

// Require stops a test on a machine without the server. It fails the test when CI or
// LONGHAUL_REQUIRE_POSTGRES is set, and skips it otherwise. With -short, it always skips it.
func Require(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("-short leaves out the tests that need PostgreSQL")
	}
	if _, err := programs(); err != nil {
		stop := t.Skipf
		if os.Getenv("CI") != "" || os.Getenv("LONGHAUL_REQUIRE_POSTGRES") != "" {
			stop = t.Fatalf
		}
		stop("this test needs PostgreSQL's server programs, which scripts/test installs (%v)", err)
	}
}

// Server listens on a loopback port of its own, and keeps its data in a temporary folder.
type Server struct {
	// URL names an empty database, with User and Password.
	URL      string
	Password string
	// Address is the HOST:PORT, which stays the same across restarts.
	Address string

	dir       string
	settings  []string
	databases atomic.Int64
	process   *os.Process
	exited    chan struct{}
}

// Start calls Require, and starts a server that ends with the test.
// Each setting is a NAME=VALUE of postgresql.conf, such as "fsync=off".
func Start(t testing.TB, settings ...string) *Server {
	t.Helper()
	Require(t)
	s, err := Launch(settings...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

// Launch starts a server that several tests share. The caller must close it.
func Launch(settings ...string) (*Server, error) {
	// The server's user could not enter a t.TempDir of root's.
	dir, err := os.MkdirTemp("", "pgtest-")
	if err != nil {
		return nil, err
	}
	s := &Server{dir: dir, settings: settings, Password: rand.Text()}
	if err := s.initialize(); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (s *Server) initialize() error {
	if err := giveToServer(s.dir); err != nil {
		return err
	}
	initdb := s.Command("initdb", "--pgdata=data", "--username=postgres", "--auth-local=trust", "--auth-host=scram-sha-256",
		"--encoding=UTF8", "--no-locale", "--no-sync")
	if _, err := output(asServer(initdb)); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	s.Address = listener.Addr().String()
	if err := errors.Join(listener.Close(), s.start()); err != nil {
		return err
	}
	if err := s.administer(fmt.Sprintf("CREATE ROLE %s LOGIN PASSWORD '%s'", User, s.Password)); err != nil {
		return err
	}
	s.URL, err = s.newDatabase("")
	return err
}

// NewDatabase makes another empty database, and gives its URL. The options are those of CREATE DATABASE.
func (s *Server) NewDatabase(t testing.TB, options ...string) string {
	t.Helper()
	url, err := s.newDatabase(strings.Join(options, " "))
	if err != nil {
		t.Fatal(err)
	}
	return url
}

func (s *Server) newDatabase(options string) (url string, err error) {
	name := fmt.Sprint("test", s.databases.Add(1))
	err = s.administer(fmt.Sprintf("CREATE DATABASE %s OWNER %s %s", name, User, options))
	return fmt.Sprintf("postgres://%s:%s@%s/%s?sslmode=disable", User, s.Password, s.Address, name), err
}

// Query runs SQL in the database of a URL. It gives a line for each row, with "|" between the columns.
func (s *Server) Query(t testing.TB, url, sql string) []string {
	t.Helper()
	rows, err := output(s.psql(sql, "--dbname="+url))
	if err != nil {
		t.Fatal(err)
	}
	return strings.FieldsFunc(rows, func(r rune) bool { return r == '\n' })
}

func (s *Server) administer(sql string) error {
	_, err := output(s.psql(sql, "--host="+s.dir, "--port="+s.port(), "--username=postgres"))
	return err
}

func (s *Server) psql(sql string, connection ...string) *exec.Cmd {
	return s.Command("psql", append(connection, "--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "--command="+sql)...)
}

// Command prepares one of PostgreSQL's programs, such as pg_dump, without the user's own settings.
func (s *Server) Command(program string, args ...string) *exec.Cmd {
	folder, _ := programs()
	command := exec.Command(filepath.Join(folder, program), args...)
	command.Dir, command.Env = s.dir, []string{"HOME=" + s.dir, "PATH=" + os.Getenv("PATH"), "LC_ALL=C"}
	return command
}

func output(command *exec.Cmd) (string, error) {
	var stderr bytes.Buffer
	command.Stderr = &stderr
	stdout, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("%s: %w: %s", filepath.Base(command.Path), err, bytes.TrimSpace(stderr.Bytes()))
	}
	return string(stdout), nil
}

func (s *Server) port() string {
	_, port, _ := net.SplitHostPort(s.Address)
	return port
}

// PID is the main process's, of which all others are children. The server must be running.
func (s *Server) PID() int { return s.process.Pid }

// Log is all that the server has logged.
func (s *Server) Log() string {
	log, _ := os.ReadFile(filepath.Join(s.dir, "log"))
	return string(log)
}

// Stop shuts the server down as an operator would: it ends the connections, and writes a checkpoint.
func (s *Server) Stop() { s.end(syscall.SIGINT) }

// Kill ends all of the server's processes with SIGKILL.
func (s *Server) Kill() {
	if s.process == nil {
		return
	}
	// Each child leads a process group of its own. One that is missed ends when it finds its parent gone.
	children, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%[1]d/children", s.process.Pid))
	_ = s.process.Kill()
	for _, field := range strings.Fields(string(children)) {
		if pid, err := strconv.Atoi(field); err == nil {
			if child, err := os.FindProcess(pid); err == nil {
				_ = child.Kill()
			}
		}
	}
	s.end(os.Kill)
}

// Restart stops the server if it runs, starts it again, and returns when it takes connections.
func (s *Server) Restart(t testing.TB) {
	t.Helper()
	s.Stop()
	if err := s.start(); err != nil {
		t.Fatal(err)
	}
}

// Close ends the server and removes its data.
func (s *Server) Close() {
	s.end(syscall.SIGQUIT)
	_ = os.RemoveAll(s.dir)
}

func (s *Server) end(signal os.Signal) {
	if s.process != nil {
		_ = s.process.Signal(signal)
		<-s.exited
		s.process = nil
	}
}

func (s *Server) start() error {
	for deadline := time.Now().Add(2 * time.Minute); time.Now().Before(deadline); time.Sleep(20 * time.Millisecond) {
		if s.process == nil {
			if err := s.spawn(); err != nil {
				return err
			}
		}
		select {
		case <-s.exited:
			// It gives up while a killed server's last processes, or another program's connection, hold what it needs.
			s.process = nil
			time.Sleep(200 * time.Millisecond)
		default:
			if s.Command("pg_isready", "--host="+s.dir, "--port="+s.port(), "--username=postgres").Run() == nil {
				return nil
			}
		}
	}
	return fmt.Errorf("PostgreSQL did not start:\n%s", s.Log())
}

func (s *Server) spawn() error {
	log, err := os.OpenFile(filepath.Join(s.dir, "log"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	// With mmap, a killed server leaves nothing in /dev/shm.
	args := []string{"-D", "data", "-h", "127.0.0.1", "-p", s.port(), "-k", s.dir, "-c", "dynamic_shared_memory_type=mmap"}
	for _, setting := range s.settings {
		args = append(args, "-c", setting)
	}
	server := asServer(s.Command("postgres", args...))
	server.Stdout, server.Stderr = log, log
	if err := server.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	s.process, s.exited = server.Process, exited
	go func() {
		_ = server.Wait()
		close(exited)
	}()
	return nil
}
