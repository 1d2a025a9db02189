package folders

import (
	"cmp"
	"context"
	"slices"

	"google.golang.org/grpc"

	"github.com/longhaul/longhaul/internal/undo"
	"github.com/longhaul/longhaul/internal/workspace"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd/internal/diskerr"
)

const (
	defaultChanges = 1000
	// pathsPerMessage keeps a message of the longest paths under gRPC's limit of 4 MiB.
	pathsPerMessage = 500
)

// ListFiles implements WorkspaceService.
func (s *Server) ListFiles(request *sandboxv1.ListFilesRequest, stream grpc.ServerStreamingServer[sandboxv1.ListFilesResponse]) error {
	folder, err := s.open(undo.Location{Folder: request.GetWorkspace(), Upload: request.GetUpload()})
	if err != nil {
		return diskerr.Status(err)
	}
	defer folder.Close()
	files, err := folder.Files(stream.Context())
	if err != nil {
		return diskerr.Status(err)
	}
	for batch := range slices.Chunk(files, pathsPerMessage) {
		response := &sandboxv1.ListFilesResponse{}
		for _, path := range batch {
			response.Paths = append(response.Paths, []byte(path))
		}
		if err := stream.Send(response); err != nil {
			return err
		}
	}
	return nil
}

// ListChanges implements WorkspaceService.
func (s *Server) ListChanges(ctx context.Context, request *sandboxv1.ListChangesRequest) (*sandboxv1.ListChangesResponse, error) {
	if err := s.check(request.GetSessionId()); err != nil {
		return nil, err
	}
	response, limit := &sandboxv1.ListChangesResponse{}, cmp.Or(max(int(request.GetLimit()), 0), defaultChanges)
	return response, diskerr.Status(s.histories.Compare(ctx, request.GetSessionId(), request.GetLastTurn(), func(changes *workspace.Changes) error {
		files := changes.Files()
		response.Total = int32(len(files))
		for _, file := range files[:min(len(files), limit)] {
			response.Files = append(response.Files, &sandboxv1.FileChange{Path: []byte(file.Path), Kind: undo.KindOf(file)})
		}
		return nil
	}))
}
