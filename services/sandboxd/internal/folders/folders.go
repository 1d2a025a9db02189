// Package folders serves WorkspaceService: snapshots of workspaces, and uploaded copies of them.
//
// Under the data folder it keeps what package undo does, and:
//
//	uploads/ID            an uploaded workspace
//	claims/ID/SESSION     an empty file for each session that needs the upload
//	protected/SESSION     the baseline of a session's protected files, where they are, and when a command could last change them
//	copies/NAME           a protected copy of a workspace, for as long as NAME.lock is held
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

	"github.com/longhaul/longhaul/internal/undo"
	"github.com/longhaul/longhaul/internal/workspace"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

// Locate finds the folder that a caller means by a workspace and an upload, if they may use it. Its errors are gRPC statuses.
type Locate func(workspace, upload string) (string, error)

// Server implements WorkspaceService.
type Server struct {
	sandboxv1.UnimplementedWorkspaceServiceServer
	// HasProcesses reports whether something is running in a sandbox that could change a session's workspace.
	HasProcesses func(ctx context.Context, session string) bool

	dataDir   string
	locate    Locate
	histories undo.Histories
	// progress has a *workspace.Progress for each session whose snapshot is being taken.
	progress sync.Map
	// sessions keeps a retry from overtaking its call. Between processes, the session's lease does that.
	sessions [256]sync.Mutex
	// claims keeps an upload from going while a session claims it.
	claims sync.Mutex
}

// New touches no file.
func New(dataDir string, locate Locate) *Server {
	s := &Server{dataDir: dataDir, locate: locate}
	s.histories = undo.Histories{DataDir: dataDir, Open: s.open}
	return s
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
	return undo.CheckID(session)
}

var errNoDataDir = status.Error(codes.Unimplemented, "this sandboxd keeps no snapshots or uploads: give it a --data-dir")

// open applies the operator's rule anew on every call, since the roots may have changed.
func (s *Server) open(at undo.Location) (*workspace.Workspace, error) {
	folder, err := s.locate(at.Folder, at.Upload)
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
	case errors.Is(err, workspace.ErrTooLarge), errors.Is(err, workspace.ErrNoRoom), errors.Is(err, workspace.ErrNoRoomForCopy), errors.Is(err, workspace.ErrTooManyProtected):
		code = codes.ResourceExhausted
	case errors.Is(err, workspace.ErrArchive):
		code = codes.InvalidArgument
	}
	return status.Error(code, strings.Join(strings.Fields(strings.ToValidUTF8(err.Error(), "\uFFFD")), " "))
}
