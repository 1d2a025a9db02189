package server

import (
	"cmp"
	"context"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd/internal/shell"
)

const (
	maxFileBytes = 16 << 20
	maxPathBytes = 4095
)

func (s *Server) ReadFile(ctx context.Context, request *sandboxv1.ReadFileRequest) (response *sandboxv1.ReadFileResponse, err error) {
	if request.GetStartLine() < 0 || request.GetMaxBytes() < 0 {
		return nil, status.Error(codes.InvalidArgument, "the first line and the number of bytes cannot be negative")
	}
	if request.GetMaxBytes() > maxFileBytes {
		return nil, status.Error(codes.ResourceExhausted, "at most 16 MiB can be read at once: read the file in parts")
	}
	err = s.onPath(ctx, request.GetSandboxId(), request.GetPath(), func(sh *shell.Shell, path string) (err error) {
		response, err = sh.ReadFile(ctx, path, request.GetStartLine(), int(cmp.Or(request.GetMaxBytes(), maxFileBytes)))
		return err
	})
	return response, err
}

func (s *Server) WriteFile(ctx context.Context, request *sandboxv1.WriteFileRequest) (response *sandboxv1.WriteFileResponse, err error) {
	if len(request.GetContent()) > maxFileBytes {
		return nil, status.Error(codes.ResourceExhausted, "at most 16 MiB can be written at once: make the file with a command")
	}
	path := request.GetPath()
	if name := path[strings.LastIndex(path, "/")+1:]; name == "" || name == "." || name == ".." {
		return nil, status.Errorf(codes.InvalidArgument, "cannot write %.200q: the path must end in a file's name", path)
	}
	err = s.onPath(ctx, request.GetSandboxId(), path, func(sh *shell.Shell, path string) (err error) {
		response, err = sh.WriteFile(ctx, path, request.GetContent())
		return err
	})
	return response, err
}

func (s *Server) ListDir(ctx context.Context, request *sandboxv1.ListDirRequest) (response *sandboxv1.ListDirResponse, err error) {
	err = s.onPath(ctx, request.GetSandboxId(), request.GetPath(), func(sh *shell.Shell, path string) (err error) {
		response, err = sh.ListDir(ctx, path)
		return err
	})
	return response, err
}

// onPath calls work with a shell and a path from the root or from HOME, which no program can take for an option.
func (s *Server) onPath(ctx context.Context, sandboxID, path string, work func(*shell.Shell, string) error) error {
	held, done, err := s.find(ctx, sandboxID)
	if err != nil {
		return err
	}
	defer done()
	if !strings.HasPrefix(path, "/") && !strings.HasPrefix(path+"/", "~/") {
		// Cleaning it would change what ".." means after a link.
		path = held.Folder + "/" + path
	}
	if len(path) > maxPathBytes || hasNUL(path) {
		return status.Errorf(codes.InvalidArgument, "a path has at most %d bytes, and no NUL", maxPathBytes)
	}
	defer held.busy()()
	return held.Use(ctx, func(sh *shell.Shell) error { return work(sh, path) })
}
