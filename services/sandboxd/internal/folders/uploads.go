package folders

import (
	"context"
	"crypto/rand"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/undo"
	"github.com/longhaul/longhaul/internal/workspace"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd/internal/diskerr"
)

// unclaimedLife is how long an upload waits for its first snapshot.
const unclaimedLife = 24 * time.Hour

func (s *Server) uploadPath(upload string) string {
	return filepath.Join(s.dataDir, "uploads", upload)
}

func (s *Server) claimsPath(upload string) string {
	return filepath.Join(s.dataDir, "claims", upload)
}

// Upload implements WorkspaceService.
func (s *Server) Upload(stream grpc.ClientStreamingServer[sandboxv1.UploadRequest, sandboxv1.UploadResponse]) error {
	if s.dataDir == "" {
		return errNoDataDir
	}
	s.sweep()
	upload := strings.ToLower(rand.Text())
	// An empty folder of claims marks an upload for the sweep, also one that a kill cuts short.
	for _, folder := range []string{s.claimsPath(upload), s.uploadPath("")} {
		if err := os.MkdirAll(folder, 0o700); err != nil {
			return diskerr.Status(err)
		}
	}
	archive := workspace.ChunkReader(stream.Recv)
	err := os.Mkdir(s.uploadPath(upload), 0o755)
	if err == nil {
		err = workspace.Unpack(stream.Context(), archive, s.uploadPath(upload))
	}
	if err == nil {
		// The sender may pad the archive, and has not succeeded until it closes the stream.
		_, err = io.Copy(io.Discard, io.LimitReader(archive, 1<<20))
	}
	if err != nil {
		_ = s.remove(upload) // The sweep tries again.
		return diskerr.Status(err)
	}
	return stream.SendAndClose(&sandboxv1.UploadResponse{Upload: upload})
}

// Download implements WorkspaceService.
func (s *Server) Download(request *sandboxv1.DownloadRequest, stream grpc.ServerStreamingServer[sandboxv1.DownloadResponse]) error {
	if s.dataDir == "" {
		return errNoDataDir
	}
	if request.GetUpload() == "" {
		return status.Error(codes.InvalidArgument, "name the upload to download")
	}
	folder, err := s.open(undo.Location{Upload: request.GetUpload()})
	if err != nil {
		return diskerr.Status(err)
	}
	defer folder.Close()
	out := workspace.ChunkWriter(func(chunk []byte) error { return stream.Send(&sandboxv1.DownloadResponse{Chunk: chunk}) })
	if _, err := folder.Pack(stream.Context(), out); err != nil {
		return diskerr.Status(err)
	}
	return diskerr.Status(out.Flush())
}

// withClaims keeps an upload from going while a session claims it. It does nothing if there is no upload.
func (s *Server) withClaims(ctx context.Context, upload string, change func(claims string) error) error {
	if upload == "" {
		return nil
	}
	lock, err := workspace.LockPath(ctx, s.claimsPath(upload))
	if err != nil {
		return err
	}
	defer lock.Unlock()
	return change(s.claimsPath(upload))
}

// claim writes no draft, which after a kill would pass for another claim.
func (s *Server) claim(ctx context.Context, upload, session string) error {
	return s.withClaims(ctx, upload, func(claims string) error {
		if err := os.MkdirAll(claims, 0o700); err != nil {
			return err
		}
		return os.WriteFile(filepath.Join(claims, session), nil, 0o600)
	})
}

func (s *Server) release(ctx context.Context, upload, session string) error {
	return s.withClaims(ctx, upload, func(claims string) error {
		if err := os.RemoveAll(filepath.Join(claims, session)); err != nil || !s.unclaimed(upload) {
			return err
		}
		return s.remove(upload)
	})
}

func (s *Server) unclaimed(upload string) bool {
	claims, err := os.ReadDir(s.claimsPath(upload))
	return err == nil && len(claims) == 0
}

// sweep removes the uploads that no session ever claimed. One that will not go must not stop the next.
func (s *Server) sweep() {
	entries, _ := os.ReadDir(s.claimsPath(""))
	for _, entry := range entries {
		upload := entry.Name()
		if info, err := entry.Info(); err != nil || time.Since(info.ModTime()) <= unclaimedLife || !s.unclaimed(upload) {
			continue
		}
		if lock := workspace.TryLockPath(s.claimsPath(upload)); lock != nil {
			if s.unclaimed(upload) {
				_ = s.remove(upload)
			}
			lock.Unlock()
		}
	}
}

// Home is where an upload's HOME is, unless an engine keeps that. It goes with the upload.
func Home(dataDir, upload string) string { return filepath.Join(dataDir, "homes", upload) }

func (s *Server) remove(upload string) error {
	for _, folder := range []string{Home(s.dataDir, upload), s.uploadPath(upload)} {
		if err := workspace.RemoveAll(folder); err != nil {
			return err
		}
	}
	return os.RemoveAll(s.claimsPath(upload))
}
