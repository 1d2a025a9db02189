package clones

import (
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/workspace"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd/internal/diskerr"
)

const (
	maxPackBytes = 4 << 30
	packLife     = 24 * time.Hour
)

// StorePack implements CloneService.
func (s *Server) StorePack(stream grpc.ClientStreamingServer[sandboxv1.StorePackRequest, sandboxv1.StorePackResponse]) error {
	id := rand.Text()
	name, err := s.path("packs", id)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
		return diskerr.Status(err)
	}
	removeOld(filepath.Dir(name))
	var received int64
	err = replace(name, workspace.ChunkReader(func() (*sandboxv1.StorePackRequest, error) {
		request, err := stream.Recv()
		if received += int64(len(request.GetChunk())); received > maxPackBytes {
			return nil, status.Error(codes.ResourceExhausted, "the repository's history is larger than 4 GiB: work from a shallow clone of it")
		}
		return request, err
	}))
	if err != nil {
		return diskerr.Status(err)
	}
	return stream.SendAndClose(&sandboxv1.StorePackResponse{Pack: id})
}

// removeOld removes the packs that were never taken.
func removeOld(folder string) {
	packs, _ := os.ReadDir(folder)
	for _, pack := range packs {
		if info, err := pack.Info(); err == nil && time.Since(info.ModTime()) > packLife {
			_ = os.Remove(filepath.Join(folder, pack.Name()))
		}
	}
}

// TakePack implements CloneService.
func (s *Server) TakePack(request *sandboxv1.TakePackRequest, stream grpc.ServerStreamingServer[sandboxv1.TakePackResponse]) error {
	name, err := s.path("packs", request.GetPack())
	if err != nil {
		return err
	}
	pack, err := os.Open(name)
	if errors.Is(err, fs.ErrNotExist) {
		return status.Errorf(codes.NotFound, "this sandboxd does not hold the pack %s: send it again", request.GetPack())
	} else if err != nil {
		return diskerr.Status(err)
	}
	defer os.Remove(name)
	defer pack.Close()
	out := workspace.ChunkWriter(func(chunk []byte) error { return stream.Send(&sandboxv1.TakePackResponse{Chunk: chunk}) })
	if _, err := io.Copy(out, pack); err != nil {
		return diskerr.Status(err)
	}
	return diskerr.Status(out.Flush())
}
