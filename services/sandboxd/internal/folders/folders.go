// Package folders serves WorkspaceService: snapshots of workspaces, and uploaded copies of them.
//
// Under the data folder it keeps what package undo does, and:
//
//	uploads/ID            an uploaded workspace
//	claims/ID/SESSION     an empty file for each session that needs the upload
//	protected/SESSION     the baseline of a session's protected files, where they are, and when a command could last change them
//	copies/NAME           a protected copy of a workspace, for as long as it is locked
//	progress/SESSION      how far a running snapshot has come
//
// It keeps nothing in memory, so any number of processes may serve one data folder that they see at the same path.
// A session is locked before an upload's claims are.
package folders

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/undo"
	"github.com/longhaul/longhaul/internal/workspace"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd/internal/diskerr"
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
}

// New touches no file.
func New(dataDir string, locate Locate) *Server {
	s := &Server{dataDir: dataDir, locate: locate}
	s.histories = undo.Histories{DataDir: dataDir, Open: s.open}
	return s
}

// lock keeps a retry from overtaking its call, in this process or another. It also checks the ID, which becomes a file's name.
func (s *Server) lock(ctx context.Context, session string) (*workspace.Lock, error) {
	if err := s.check(session); err != nil {
		return nil, err
	}
	lock, err := s.histories.Lock(ctx, session)
	return lock, diskerr.Status(err)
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
