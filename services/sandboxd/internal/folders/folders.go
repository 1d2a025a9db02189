// Package folders serves WorkspaceService: snapshots of workspaces, and uploaded copies of them.
//
// Under the data folder it keeps:
//
//	checkpoints/SESSION   the session's history, which names snapshots
//	snapshots/            their content, shared by the sessions of a workspace
//	uploads/ID            an uploaded workspace
//	claims/ID/SESSION     an empty file for each session that needs the upload
package folders

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"strings"
	"sync"
	"syscall"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/workspace"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

// Locate finds the folder that a caller means by a workspace and an upload, if they may use it. Its errors are gRPC statuses.
type Locate func(workspace, upload string) (string, error)

// Server implements WorkspaceService.
type Server struct {
	sandboxv1.UnimplementedWorkspaceServiceServer
	dataDir string
	locate  Locate
	// sessions keeps a retry from overtaking its call. Between processes, the session's lease does that.
	sessions [256]sync.Mutex
	// claims keeps an upload from going while a session claims it.
	claims sync.Mutex
}

// New touches no file.
func New(dataDir string, locate Locate) *Server {
	return &Server{dataDir: dataDir, locate: locate}
}

// lock also checks the ID, which becomes a file's name.
func (s *Server) lock(session string) (unlock func(), err error) {
	if err := s.check(session); err != nil {
		return nil, err
	}
	mutex := &s.sessions[crc32.ChecksumIEEE([]byte(session))%uint32(len(s.sessions))]
	mutex.Lock()
	return mutex.Unlock, nil
}

func (s *Server) check(session string) error {
	if s.dataDir == "" {
		return errNoDataDir
	}
	if session == "" || len(session) > 64 || strings.ContainsFunc(session, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '-' && r != '_'
	}) {
		return status.Errorf(codes.InvalidArgument, "%.80q is not a session's ID", session)
	}
	return nil
}

var errNoDataDir = status.Error(codes.Unimplemented, "this sandboxd keeps no snapshots or uploads: give it a --data-dir")

// open applies the operator's rule anew on every call, since the roots may have changed.
func (s *Server) open(folder, upload string) (*workspace.Workspace, error) {
	folder, err := s.locate(folder, upload)
	if err != nil {
		return nil, err
	}
	return workspace.Open(folder, s.dataDir)
}

// coded gives an error its gRPC code, and a message that is one line of UTF-8.
func coded(err error) error {
	if _, ok := status.FromError(err); ok {
		return err
	}
	code := codes.Internal
	switch {
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return status.FromContextError(err).Err()
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		code, err = codes.ResourceExhausted, fmt.Errorf("the disk is full; free some space: %w", err)
	case errors.Is(err, workspace.ErrTooLarge):
		code = codes.ResourceExhausted
	case errors.Is(err, workspace.ErrArchive):
		code = codes.InvalidArgument
	}
	return status.Error(code, strings.Join(strings.Fields(printable(err.Error())), " "))
}

// printable suits a name, which can be any bytes, to a protobuf string.
func printable(name string) string {
	return strings.ToValidUTF8(name, "\uFFFD")
}
