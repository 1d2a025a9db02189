package folders

import (
	"cmp"
	"context"

	"google.golang.org/grpc"

	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

const (
	defaultChanges = 1000
	// pathsPerMessage keeps a message of the longest paths under gRPC's limit of 4 MiB.
	pathsPerMessage = 500
)

// ListFiles implements WorkspaceService.
func (s *Server) ListFiles(request *sandboxv1.ListFilesRequest, stream grpc.ServerStreamingServer[sandboxv1.ListFilesResponse]) error {
	folder, err := s.open(request.GetWorkspace(), request.GetUpload())
	if err != nil {
		return coded(err)
	}
	defer folder.Close()
	var paths [][]byte
	flush := func() error {
		next := &sandboxv1.ListFilesResponse{Paths: paths}
		paths = nil
		return stream.Send(next)
	}
	err = folder.Files(stream.Context(), func(path string) error {
		if paths = append(paths, []byte(path)); len(paths) == pathsPerMessage {
			return flush()
		}
		return nil
	})
	if err == nil && len(paths) > 0 {
		err = flush()
	}
	return coded(err)
}

// ListChanges implements WorkspaceService.
func (s *Server) ListChanges(ctx context.Context, request *sandboxv1.ListChangesRequest) (*sandboxv1.ListChangesResponse, error) {
	if err := s.check(request.GetSessionId()); err != nil {
		return nil, err
	}
	h, folder, err := s.begun(request.GetSessionId())
	if err != nil {
		return nil, coded(err)
	}
	defer folder.Close()
	since := h.Past[0]
	if request.GetLastTurn() {
		since = h.Past[len(h.Past)-1]
	}
	changes, err := folder.Changes(ctx, since.Snapshot)
	if err != nil {
		return nil, coded(err)
	}
	limit := cmp.Or(max(int(request.GetLimit()), 0), defaultChanges)
	response := &sandboxv1.ListChangesResponse{Total: int32(len(changes))}
	for _, change := range changes[:min(len(changes), limit)] {
		kind := sandboxv1.ChangeKind_CHANGE_KIND_MODIFIED
		switch {
		case change.Added:
			kind = sandboxv1.ChangeKind_CHANGE_KIND_ADDED
		case change.Deleted:
			kind = sandboxv1.ChangeKind_CHANGE_KIND_DELETED
		}
		response.Files = append(response.Files, &sandboxv1.FileChange{Path: []byte(change.Path), Kind: kind})
	}
	return response, nil
}
