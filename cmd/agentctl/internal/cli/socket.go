package cli

import (
	"fmt"
	"net"
	"os"
	"path/filepath"

	"google.golang.org/grpc"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/flagnames"
	"github.com/longhaul/longhaul/internal/rpc"
)

// maxSocketPath is what macOS allows. Linux allows 107.
const maxSocketPath = 103

// shortPath gives a path by which a socket can be bound or dialled, until release. For a long one, it leads
// through a temporary link. The socket itself must stay in the data folder, which is hidden from sandboxes.
func shortPath(socket string) (short string, release func(), _ error) {
	if len(socket) <= maxSocketPath {
		return socket, func() {}, nil
	}
	folder, err := os.MkdirTemp("", "agentctl")
	if err != nil {
		return "", nil, fmt.Errorf("%s is too long a path for a socket; give a shorter --data-dir, or a TMPDIR for a link to it: %w", socket, err)
	}
	link := filepath.Join(folder, "run")
	short, release = filepath.Join(link, filepath.Base(socket)), func() { os.RemoveAll(folder) }
	if len(short) > maxSocketPath {
		err = fmt.Errorf("%s is too long a path for a socket; give a shorter --data-dir or TMPDIR", socket)
	} else {
		err = os.Symlink(filepath.Dir(socket), link)
	}
	if err != nil {
		release()
		return "", nil, err
	}
	return short, release, nil
}

// removeLinks removes the sessions' links to a socket. One that a later run has taken over leads elsewhere, and stays.
func removeLinks(socket string) {
	folder := filepath.Dir(socket)
	entries, _ := os.ReadDir(folder)
	for _, entry := range entries {
		name := filepath.Join(folder, entry.Name())
		if target, _ := os.Readlink(name); target == filepath.Base(socket) {
			os.Remove(name)
		}
	}
}

// isListening is false for the socket that a killed server left.
func isListening(socket string) bool {
	short, release, err := shortPath(socket)
	if err != nil {
		return false
	}
	defer release()
	conn, err := net.Dial("unix", short)
	return err == nil && conn.Close() == nil
}

func connectSocket(socket string) (_ grpc.ClientConnInterface, disconnect func(), _ error) {
	short, release, err := shortPath(socket)
	if err != nil {
		return nil, nil, err
	}
	conn, err := rpc.Access{}.Dial("unix:" + short)
	if err != nil {
		release()
		return nil, nil, err
	}
	return flagnames.Conn{ClientConnInterface: conn}, func() { conn.Close(); release() }, nil
}

func dialSocket(socket string, use func(grpc.ClientConnInterface) error) error {
	conn, disconnect, err := connectSocket(socket)
	if err != nil {
		return err
	}
	defer disconnect()
	return use(conn)
}
