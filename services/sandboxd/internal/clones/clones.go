// Package clones serves CloneService. It runs no git, and reads nothing that a command wrote except to copy it.
//
// Under the data folder it keeps:
//
//	clones/ID/files                    what a sandbox has at /workspace
//	clones/ID/{work,agreed,delivered}  the record, a file for each part, so that no writer undoes another's
//	packs/NAME                         objects on their way to a clone
//
// A call that changes a clone locks it, so any number of processes may serve one data folder.
package clones

import (
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/longhaul/longhaul/internal/workspace"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd/internal/diskerr"
	"github.com/longhaul/longhaul/services/sandboxd/internal/fileowner"
)

var idPattern = regexp.MustCompile(`^[\w-]{1,64}$`)

// Server implements CloneService.
type Server struct {
	sandboxv1.UnimplementedCloneServiceServer
	dataDir string
}

// New touches no file.
func New(dataDir string) *Server { return &Server{dataDir: dataDir} }

// Files is the folder to mount for a clone that exists. Its errors are gRPC statuses.
func Files(dataDir, id string) (string, error) {
	folder, err := New(dataDir).existing(id)
	return filepath.Join(folder, "files"), err
}

func (s *Server) path(kind, id string) (string, error) {
	if s.dataDir == "" {
		return "", status.Error(codes.Unimplemented, "this sandboxd keeps no clones: give it a --data-dir")
	}
	if !idPattern.MatchString(id) {
		return "", status.Errorf(codes.InvalidArgument, "%.80q is not an ID", id)
	}
	return filepath.Join(s.dataDir, kind, id), nil
}

func (s *Server) existing(id string) (string, error) {
	folder, err := s.path("clones", id)
	if err != nil {
		return "", err
	}
	if _, err := os.Stat(folder); errors.Is(err, fs.ErrNotExist) {
		return "", status.Errorf(codes.NotFound, "this sandboxd does not hold the clone of session %s: start a new session on the same branch", id)
	}
	return folder, nil
}

// lock keeps a retry from overtaking its call, in this process or another.
func (s *Server) lock(ctx context.Context, id string) (folder string, _ *workspace.Lock, _ error) {
	folder, err := s.path("clones", id)
	if err != nil {
		return "", nil, err
	}
	lock, err := workspace.LockPath(ctx, folder)
	return folder, lock, diskerr.Status(err)
}

// CreateClone builds the clone under another name, so that it appears whole or not at all.
func (s *Server) CreateClone(ctx context.Context, request *sandboxv1.CreateCloneRequest) (*sandboxv1.CreateCloneResponse, error) {
	folder, lock, err := s.lock(ctx, request.GetId())
	if err != nil {
		return nil, err
	}
	defer lock.Unlock()
	if _, err := s.existing(request.GetId()); status.Code(err) != codes.NotFound {
		return &sandboxv1.CreateCloneResponse{}, err
	}
	draft := folder + ".draft"
	files := filepath.Join(draft, "files")
	err = errors.Join(workspace.RemoveAll(draft), os.MkdirAll(draft, 0o700), os.Mkdir(files, 0o755))
	if err == nil && request.GetFrom() != "" {
		var from string
		if from, err = Files(s.dataDir, request.GetFrom()); err == nil {
			err = copyGitFolder(ctx, from, files)
		}
		// If the source was deleted meanwhile, the copy may lack some of it.
		if _, gone := s.existing(request.GetFrom()); gone != nil {
			err = gone
		}
	}
	if err == nil {
		err = write(draft, request.GetClone())
	}
	if err == nil {
		err = os.Rename(draft, folder)
	}
	if err != nil {
		_ = workspace.RemoveAll(draft) // DeleteClone tries again.
	}
	return &sandboxv1.CreateCloneResponse{}, diskerr.Status(err)
}

// GetClone implements CloneService.
func (s *Server) GetClone(_ context.Context, request *sandboxv1.GetCloneRequest) (*sandboxv1.GetCloneResponse, error) {
	folder, err := s.existing(request.GetId())
	if err != nil {
		return nil, err
	}
	read := func(part string) string {
		content, readErr := os.ReadFile(filepath.Join(folder, part))
		if !errors.Is(readErr, fs.ErrNotExist) {
			err = errors.Join(err, readErr)
		}
		return string(content)
	}
	clone := &sandboxv1.Clone{Work: &sandboxv1.CloneWork{}, Agreed: new(read("agreed")), Delivered: new(read("delivered"))}
	if work := read("work"); work != "" {
		err = errors.Join(err, protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal([]byte(work), clone.GetWork()))
	}
	// A clone that was deleted meanwhile must not pass for an empty one.
	if _, gone := s.existing(request.GetId()); gone != nil {
		return nil, gone
	}
	return &sandboxv1.GetCloneResponse{Clone: clone}, diskerr.Status(err)
}

// UpdateClone implements CloneService.
func (s *Server) UpdateClone(ctx context.Context, request *sandboxv1.UpdateCloneRequest) (*sandboxv1.UpdateCloneResponse, error) {
	folder, lock, err := s.lock(ctx, request.GetId())
	if err != nil {
		return nil, err
	}
	defer lock.Unlock()
	if _, err = s.existing(request.GetId()); err == nil {
		err = write(folder, request.GetClone())
	}
	return &sandboxv1.UpdateCloneResponse{}, diskerr.Status(err)
}

// write puts `work` first: an `agreed` that is ahead of it would let a branch be overwritten.
func write(folder string, clone *sandboxv1.Clone) error {
	if clone == nil {
		return nil
	}
	var work *string
	if clone.GetWork() != nil {
		encoded, err := protojson.Marshal(clone.GetWork())
		if err != nil {
			return err
		}
		work = new(string(encoded))
	}
	for _, part := range []struct {
		name    string
		content *string
	}{{"work", work}, {"agreed", clone.Agreed}, {"delivered", clone.Delivered}} {
		if part.content != nil {
			if err := replace(filepath.Join(folder, part.name), strings.NewReader(*part.content)); err != nil {
				return err
			}
		}
	}
	return nil
}

// replace writes a file whole or not at all, even across a power cut.
func replace(name string, content io.Reader) error {
	draft, err := os.OpenFile(name+"."+rand.Text(), os.O_CREATE|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer os.Remove(draft.Name())
	if _, err = io.Copy(draft, content); err == nil {
		err = draft.Sync()
	}
	if closeErr := draft.Close(); err != nil || closeErr != nil {
		return errors.Join(err, closeErr)
	}
	return os.Rename(draft.Name(), name)
}

// DeleteClone first takes the clone out of sight, so that one which is half deleted is never used.
func (s *Server) DeleteClone(ctx context.Context, request *sandboxv1.DeleteCloneRequest) (*sandboxv1.DeleteCloneResponse, error) {
	folder, lock, err := s.lock(ctx, request.GetId())
	if err != nil {
		return nil, err
	}
	defer lock.Unlock()
	draft := folder + ".draft"
	if err = workspace.RemoveAll(draft); err == nil {
		if err = os.Rename(folder, draft); err == nil || errors.Is(err, fs.ErrNotExist) {
			err = workspace.RemoveAll(draft)
		}
	}
	return &sandboxv1.DeleteCloneResponse{}, diskerr.Status(err)
}

// copyGitFolder copies the regular files of one clone's .git to another, but not its index or its locks.
func copyGitFolder(ctx context.Context, from, to string) error {
	source, err := os.OpenRoot(from)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := os.OpenRoot(to)
	if err != nil {
		return err
	}
	defer target.Close()
	return fs.WalkDir(source.FS(), ".git", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case err != nil:
		case entry.IsDir():
			err = target.Mkdir(name, 0o755)
		case !entry.Type().IsRegular() || name == ".git/index" || strings.HasSuffix(name, ".lock"):
			return nil
		default:
			err = copyFile(source, target, name)
		}
		if err == nil {
			err = fileowner.Match(target, name, from)
		}
		// The session may be running, and git's temporary files come and go.
		if errors.Is(err, fs.ErrNotExist) && name != ".git" {
			err = nil
		}
		return errors.Join(err, ctx.Err())
	})
}

func copyFile(source, target *os.Root, name string) error {
	// A command may have put a pipe there since the folder was listed.
	in, err := source.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return err
	}
	defer in.Close()
	info, err := in.Stat()
	if err != nil {
		return err
	}
	out, err := target.OpenFile(name, os.O_CREATE|os.O_WRONLY, info.Mode().Perm())
	if err != nil {
		return err
	}
	_, err = io.Copy(out, io.LimitReader(in, info.Size()))
	return errors.Join(err, out.Close())
}
