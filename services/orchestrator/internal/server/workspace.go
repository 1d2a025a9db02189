package server

import (
	"errors"
	"io"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/rpc"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

func (s *Server) UploadWorkspace(stream orchestratorv1.OrchestratorService_UploadWorkspaceServer) error {
	host, err := s.services.Hosts.For(stream.Context(), nil)
	if err != nil {
		return err
	}
	upload, err := host.Workspaces().Upload(stream.Context())
	if err != nil {
		return err
	}
	for request, err := range rpc.Each(stream) {
		if err == nil {
			err = upload.Send(&sandboxv1.UploadRequest{Chunk: request.GetChunk()})
		}
		if errors.Is(err, io.EOF) {
			break // The host has ended the stream, and gives its reason below.
		}
		if err != nil {
			return err
		}
	}
	uploaded, err := upload.CloseAndRecv()
	if err != nil {
		return err
	}
	return stream.SendAndClose(&orchestratorv1.UploadWorkspaceResponse{Upload: uploaded.GetUpload(), Host: host.Address})
}

func (s *Server) DownloadWorkspace(request *orchestratorv1.DownloadWorkspaceRequest, stream orchestratorv1.OrchestratorService_DownloadWorkspaceServer) error {
	ctx := stream.Context()
	session, err := s.find(ctx, request.GetSessionId())
	if err != nil {
		return err
	}
	host, spec, err := s.hostOf(ctx, session.GetId())
	if err != nil {
		return err
	}
	if spec.GetUpload() == "" {
		return status.Errorf(codes.FailedPrecondition, "there is nothing to pull: session %s works in its folder itself, not in an uploaded copy", session.GetId())
	}
	download, err := host.Workspaces().Download(ctx, &sandboxv1.DownloadRequest{Upload: spec.GetUpload()})
	if err != nil {
		return err
	}
	if err := stream.Send(&orchestratorv1.DownloadWorkspaceResponse{Upload: spec.GetUpload()}); err != nil {
		return err
	}
	for response, err := range rpc.Each(download) {
		if err == nil {
			err = stream.Send(&orchestratorv1.DownloadWorkspaceResponse{Chunk: response.GetChunk()})
		}
		if err != nil {
			return err
		}
	}
	return nil
}
