package server

import (
	"context"

	"google.golang.org/grpc"

	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

func (s *Server) Check(ctx context.Context, request *sandboxv1.CheckRequest) (*sandboxv1.CheckResponse, error) {
	return s.options.Backend.Check(ctx, request.GetSpec())
}

func (s *Server) Prepare(request *sandboxv1.PrepareRequest, stream grpc.ServerStreamingServer[sandboxv1.PrepareResponse]) error {
	last, err := s.options.Backend.Prepare(stream.Context(), request.GetSpec(), func(progress *sandboxv1.Progress) {
		// A broken stream ends the context, and with it the work.
		_ = stream.Send(&sandboxv1.PrepareResponse{Event: &sandboxv1.PrepareResponse_Progress{Progress: progress}})
	})
	if err != nil {
		return err
	}
	return stream.Send(last)
}
