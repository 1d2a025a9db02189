package rpc

import (
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
)

// listener carries to Serve what it must enforce.
type listener struct {
	net.Listener
	access Access
	tls    *tls.Config
}

// Listen opens "unix:PATH", which only its owner can reach, or "HOST:PORT".
// Give the result to Serve unwrapped.
func (a Access) Listen(address string) (net.Listener, error) {
	l := &listener{access: a}
	var err error
	if path, ok := strings.CutPrefix(address, "unix:"); ok {
		l.Listener, err = listenUnix(strings.TrimPrefix(path, "//"))
	} else {
		err = l.listenTCP(address)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot listen on %s: %w", address, err)
	}
	return l, nil
}

// AccessOf returns the Access that made a listener, so that a service can dial its peers alike.
func AccessOf(l net.Listener) Access {
	if l, ok := l.(*listener); ok {
		return l.access
	}
	return Access{}
}

// AddressOf is how others would dial a listener. This machine's name stands for all of its addresses.
func AddressOf(l net.Listener) string {
	tcp, isTCP := l.Addr().(*net.TCPAddr)
	if !isTCP {
		path, _ := filepath.Abs(l.Addr().String())
		return "unix:" + path
	}
	if name, err := os.Hostname(); err == nil && tcp.IP.IsUnspecified() {
		return net.JoinHostPort(name, strconv.Itoa(tcp.Port))
	}
	return tcp.String()
}

func (l *listener) listenTCP(address string) (err error) {
	if _, _, err := net.SplitHostPort(address); err != nil {
		return errors.New("write unix:PATH or HOST:PORT")
	}
	if err := l.access.checkToken(); err != nil {
		return err
	}
	if l.tls, err = l.access.serverTLS(); err != nil {
		return err
	}
	l.Listener, err = net.Listen("tcp", address)
	return err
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
