// Package shell runs commands and file operations through a POSIX shell that is
// held open, because making a new process through the engine takes 60 ms.
//
// Requests are calls of the functions in shell.sh. Replies are raw output with
// notices in it, each of which begins with a random mark that no command knows.
package shell

import (
	"bufio"
	"bytes"
	"context"
	"crypto/rand"
	_ "embed"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync/atomic"
)

//go:embed shell.sh
var functions string

// ErrEnded means that the shell is gone, perhaps with its container.
var ErrEnded = errors.New("the sandbox's shell has ended")

// Shell does one thing at a time. Only Kill, Watch and Close may be called meanwhile.
type Shell struct {
	// OwnsHome tells whether HOME belonged to the shell's user when it began.
	OwnsHome bool
	Home     string

	conn      io.ReadWriteCloser
	output    *bufio.Reader
	mark      []byte
	hasSetsid bool
	// guest tells that the container will outlive the shell.
	guest  bool
	closed atomic.Bool
}

// Open takes over a connection to a new shell's input and output.
func Open(ctx context.Context, conn io.ReadWriteCloser) (*Shell, error) {
	mark := rand.Text()
	s := &Shell{conn: conn, output: bufio.NewReaderSize(conn, 64<<10), mark: []byte("\x01" + mark)}
	defer context.AfterFunc(ctx, s.Close)()
	// A checkout on Windows may have changed the line ends.
	s.send("lh_mark=" + mark + "\n" + strings.ReplaceAll(functions, "\r", ""))
	var stderr bytes.Buffer
	_, facts, err := s.next(&stderr)
	if err != nil {
		s.Close()
		return nil, fmt.Errorf("%w: %.300q", err, bytes.TrimSpace(stderr.Bytes()))
	}
	flags, home, _ := strings.Cut(facts, " ")
	s.Home, s.OwnsHome, s.hasSetsid = home, strings.Contains(flags, "+own"), strings.Contains(flags, "+setsid")
	return s, nil
}

// Close ends the shell's input, and fails whatever waits for it.
func (s *Shell) Close() {
	s.closed.Store(true)
	_ = s.conn.Close()
}

// Closed reports whether the shell can no longer be used.
func (s *Shell) Closed() bool { return s.closed.Load() }

// Kill kills a process, with the group and the session that it leads.
func (s *Shell) Kill(pid int) {
	if pid > 1 {
		s.send(fmt.Sprint("lh_kill ", pid))
	}
}

// Ping reports whether the shell still answers.
func (s *Shell) Ping() bool {
	s.send("lh_say here")
	_, _, err := s.next(io.Discard)
	return err == nil
}

// HasBackground reports whether a command may have left a process running in the container. In doubt, it has.
// With terminals, a program on a terminal counts as well.
func (s *Shell) HasBackground(ctx context.Context, terminals bool) bool {
	defer context.AfterFunc(ctx, s.Close)()
	s.send(fmt.Sprint("lh_background ", terminals))
	_, count, _ := s.next(io.Discard)
	return count != "1"
}

// send needs no result: after a failure, the next read fails too.
func (s *Shell) send(line string) {
	if _, err := io.WriteString(s.conn, line+"\n"); err != nil {
		s.Close()
	}
}

// next copies output up to the next notice, and returns that notice's first word and the rest.
func (s *Shell) next(output io.Writer) (word, rest string, err error) {
	defer func() {
		if err != nil {
			s.Close()
		}
	}()
	for need := 1; ; {
		if tail, err := s.output.Peek(need); err != nil {
			_, _ = output.Write(tail)
			return "", "", ErrEnded
		}
		data, _ := s.output.Peek(s.output.Buffered())
		plain := beforeMark(data, s.mark)
		if plain > 0 {
			if _, err := output.Write(data[:plain]); err != nil {
				return "", "", err
			}
			_, _ = s.output.Discard(plain)
		}
		if bytes.HasPrefix(data[plain:], s.mark) {
			break
		}
		need = len(data) - plain + 1
	}
	notice, err := s.output.ReadSlice(0)
	if err != nil {
		return "", "", ErrEnded
	}
	word, rest, _ = strings.Cut(string(notice[len(s.mark):len(notice)-1]), " ")
	return word, rest, nil
}

// beforeMark counts the bytes before the mark, or before an ending that may turn out to be the mark.
func beforeMark(data, mark []byte) int {
	if at := bytes.Index(data, mark); at >= 0 {
		return at
	}
	if at := bytes.LastIndexByte(data, mark[0]); at >= 0 && bytes.HasPrefix(mark, data[at:]) {
		return at
	}
	return len(data)
}
