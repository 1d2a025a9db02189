package folders

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/undo"
	"github.com/longhaul/longhaul/internal/workspace"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd/internal/clones"
	"github.com/longhaul/longhaul/services/sandboxd/internal/diskerr"
)

const (
	maxProtectedChanges = 100
	draftSuffix         = ".draft"
)

var errNotProtected = status.Error(codes.FailedPrecondition, "this sandboxd has no record of the session's protected files; start a new session")

func (s *Server) baselinePath(session string) string {
	return filepath.Join(s.dataDir, "protected", session)
}

// exposedPath names an empty file that exists while commands may change the protected files. Its time is the last at which the session had a sandbox.
func (s *Server) exposedPath(session string) string {
	return filepath.Join(s.baselinePath(session), "exposed")
}

// openFiles opens what a sandbox of the spec has at /workspace.
func (s *Server) openFiles(spec *sandboxv1.Spec) (*workspace.Workspace, error) {
	if spec.GetBranch() == nil {
		return s.open(undo.Location{Folder: spec.GetWorkspace(), Upload: spec.GetUpload()})
	}
	folder, err := clones.Files(s.dataDir, spec.GetBranch().GetClone())
	if err != nil {
		return nil, err
	}
	return workspace.Open(folder, s.dataDir)
}

// editBaseline saves what edit has done, unless that fails. The caller has locked the session.
// It gives errNotProtected if there is no baseline, and none is to be made.
func (s *Server) editBaseline(session string, spec *sandboxv1.Spec, create bool, edit func(*workspace.Baseline, *workspace.Workspace) error) error {
	baseline, err := workspace.LoadBaseline(s.baselinePath(session))
	if err != nil {
		return diskerr.Status(err)
	} else if len(baseline.Patterns) == 0 && !create {
		return errNotProtected
	}
	folder, err := s.openFiles(spec)
	if err != nil {
		return diskerr.Status(err)
	}
	defer folder.Close()
	if err := edit(baseline, folder); err != nil {
		return diskerr.Status(err)
	}
	if err := baseline.Save(); err != nil {
		return diskerr.Status(err)
	}
	return diskerr.Status(s.savePlace(session, spec))
}

// Protect implements WorkspaceService.
func (s *Server) Protect(ctx context.Context, request *sandboxv1.ProtectRequest) (*sandboxv1.ProtectResponse, error) {
	session, spec, patterns := request.GetSessionId(), request.GetSpec(), request.GetPatterns()
	if err := workspace.CheckPatterns(patterns); err != nil {
		return nil, status.Error(codes.InvalidArgument, err.Error())
	}
	lock, err := s.lock(ctx, session)
	if err != nil {
		return nil, err
	}
	defer lock.Unlock()
	response := &sandboxv1.ProtectResponse{}
	err = s.editBaseline(session, spec, len(patterns) > 0, func(baseline *workspace.Baseline, folder *workspace.Workspace) (err error) {
		// The user has no hand in an upload or a clone.
		if len(baseline.Patterns) > 0 && spec.GetUpload() == "" && spec.GetBranch() == nil {
			if response.Notices, err = s.acceptUsersEdits(ctx, session, baseline, folder); err != nil {
				return err
			}
		}
		if len(patterns) > 0 && !slices.Equal(patterns, baseline.Patterns) {
			baseline.Subfolder = spec.GetBranch().GetSubfolder()
			notices, err := baseline.Protect(ctx, folder, patterns, s.past(ctx, request))
			if err != nil {
				return err
			}
			response.Notices = append(response.Notices, notices...)
		}
		if response.Patterns = baseline.Patterns; spec.GetBranch() != nil {
			for _, name := range baseline.Inherited() {
				response.Inherited = append(response.Inherited, []byte(name))
			}
		}
		return nil
	})
	if err == nil {
		err = diskerr.Status(workspace.ReplaceFile(s.exposedPath(session), nil))
	} else if errors.Is(err, errNotProtected) {
		err = nil
	}
	return response, err
}

// unexposed gives the test for a change in a live folder that was made while no command of the session could run.
func (s *Server) unexposed(session string) (func(changed time.Time) bool, error) {
	exposed, err := os.Stat(s.exposedPath(session))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	return func(changed time.Time) bool {
		return exposed == nil || changed.After(exposed.ModTime().Add(2*undo.AliveEvery))
	}, nil
}

// acceptUsersEdits takes into the baseline what has changed while no command could run.
func (s *Server) acceptUsersEdits(ctx context.Context, session string, baseline *workspace.Baseline, folder *workspace.Workspace) ([]string, error) {
	byUser, err := s.unexposed(session)
	if err != nil {
		return nil, err
	}
	changes, err := baseline.Attribute(ctx, folder, byUser)
	var named []workspace.Skipped
	for _, file := range changes.User {
		named = append(named, workspace.Skipped{Path: file.Path, Reason: "taken for yours, so the check uses them as they are"})
	}
	for _, file := range changes.NewByModel {
		named = append(named, workspace.Skipped{Path: file.Path, Reason: "a command in the sandbox may have done that, so the check does not use them"})
	}
	return workspace.Notices("protected files have changed", named), err
}

// EndProtectedTurn implements WorkspaceService.
func (s *Server) EndProtectedTurn(ctx context.Context, request *sandboxv1.EndProtectedTurnRequest) (*sandboxv1.EndProtectedTurnResponse, error) {
	session, response := request.GetSessionId(), &sandboxv1.EndProtectedTurnResponse{}
	lock, err := s.lock(ctx, session)
	if err != nil {
		return nil, err
	}
	defer lock.Unlock()
	// This is asked first: a process that ends during the scan may have written behind it.
	running := s.HasProcesses(ctx, session)
	err = s.editBaseline(session, request.GetSpec(), false, func(baseline *workspace.Baseline, folder *workspace.Workspace) error {
		changes, err := baseline.Attribute(ctx, folder, never)
		response.Changes = protectedChanges(changes.Model)
		return err
	})
	if err == nil && !running {
		err = diskerr.Status(os.RemoveAll(s.exposedPath(session)))
	}
	return response, err
}

func protectedChanges(files []workspace.FileChange) *sandboxv1.ProtectedChanges {
	changes := &sandboxv1.ProtectedChanges{Total: int32(len(files))}
	for _, file := range files[:min(len(files), maxProtectedChanges)] {
		changes.Files = append(changes.Files, &sandboxv1.ProtectedChanges_File{Path: []byte(file.Path), Deleted: file.Deleted})
	}
	return changes
}

// AcceptChanges implements WorkspaceService.
func (s *Server) AcceptChanges(ctx context.Context, request *sandboxv1.AcceptChangesRequest) (*sandboxv1.AcceptChangesResponse, error) {
	names := []string{request.GetFolder()}
	for _, name := range request.GetPaths() {
		names = append(names, string(name))
	}
	for _, name := range names {
		if !filepath.IsLocal(name) || name != path.Clean(name) || name == "." {
			return nil, status.Errorf(codes.InvalidArgument, "%.200q is not a path in the clone", name)
		}
	}
	lock, err := s.lock(ctx, request.GetSessionId())
	if err != nil {
		return nil, err
	}
	defer lock.Unlock()
	return &sandboxv1.AcceptChangesResponse{}, s.editBaseline(request.GetSessionId(), request.GetSpec(), false,
		func(baseline *workspace.Baseline, folder *workspace.Workspace) error {
			return baseline.Accept(folder, names[0], names[1:])
		})
}

// forkBaseline builds the new one under another name, so that it appears whole or not at all.
func (s *Server) forkBaseline(session, newSession string) error {
	_, noParent := os.Stat(s.baselinePath(session))
	if _, noOwn := os.Stat(s.baselinePath(newSession)); noParent != nil || noOwn == nil {
		return nil
	}
	draft := s.baselinePath(newSession) + draftSuffix
	defer os.RemoveAll(draft)
	if err := errors.Join(os.RemoveAll(draft), os.Mkdir(draft, 0o700), os.CopyFS(draft, os.DirFS(s.baselinePath(session)))); err != nil {
		return err
	}
	// A fork has no say about any place until it has had a turn there.
	if err := os.RemoveAll(filepath.Join(draft, placeFile)); err != nil {
		return err
	}
	return os.Rename(draft, s.baselinePath(newSession))
}
