package rpc

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strings"
	"syscall"
)

// Listen opens "unix:PATH", or "HOST:PORT" on a loopback address.
func Listen(address string) (net.Listener, error) {
	if path, ok := strings.CutPrefix(address, "unix:"); ok {
		return listenUnix(strings.TrimPrefix(path, "//"))
	}
	resolved, err := net.ResolveTCPAddr("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("cannot listen on %q: write unix:PATH or 127.0.0.1:PORT (%w)", address, err)
	}
	if !resolved.IP.IsLoopback() {
		return nil, fmt.Errorf("refusing to listen on %q, because callers are not authenticated: use unix:PATH or 127.0.0.1:PORT", address)
	}
	return net.ListenTCP("tcp", resolved)
}

func listenUnix(path string) (net.Listener, error) {
	if isStaleSocket(path) {
		if err := os.Remove(path); err != nil {
			return nil, err
		}
	}
	listener, err := net.Listen("unix", path)
	if err != nil {
		return nil, err
	}
	if err := os.Chmod(path, 0o600); err != nil {
		return nil, errors.Join(err, listener.Close())
	}
	return listener, nil
}

// isStaleSocket reports whether a killed service left its socket at path.
func isStaleSocket(path string) bool {
	if info, err := os.Lstat(path); err != nil || info.Mode().Type() != fs.ModeSocket {
		return false
	}
	conn, err := net.Dial("unix", path)
	if err == nil {
		_ = conn.Close()
	}
	return errors.Is(err, syscall.ECONNREFUSED)
}
