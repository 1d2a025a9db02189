package server

import (
	"bytes"
	"context"

	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func (s *Server) Append(_ context.Context, request *storev1.AppendRequest) (*storev1.AppendResponse, error) {
	return &storev1.AppendResponse{}, toStatus(s.db.Append(request))
}

func (s *Server) LoadContext(request *storev1.LoadContextRequest, stream storev1.StoreService_LoadContextServer) error {
	return toStatus(s.db.LoadContext(request.GetSessionId(), func(record *transcriptv1.Record) error {
		return stream.Send(&storev1.LoadContextResponse{Record: record})
	}))
}

func (s *Server) ReadLog(request *storev1.ReadLogRequest, stream storev1.StoreService_ReadLogServer) error {
	return toStatus(s.db.ReadLog(request, func(record *transcriptv1.Record) error {
		return stream.Send(&storev1.ReadLogResponse{Record: record})
	}))
}

func (s *Server) Search(ctx context.Context, request *storev1.SearchRequest) (*storev1.SearchResponse, error) {
	hits, err := s.db.Search(ctx, request)
	return &storev1.SearchResponse{Hits: hits}, toStatus(err)
}

func (s *Server) Backup(_ *storev1.BackupRequest, stream storev1.StoreService_BackupServer) error {
	return toStatus(s.db.Backup(stream.Context(), chunkWriter{stream}))
}

// chunkWriter sends each write as one chunk.
type chunkWriter struct {
	stream storev1.StoreService_BackupServer
}

func (w chunkWriter) Write(chunk []byte) (int, error) {
	if err := w.stream.Send(&storev1.BackupResponse{Chunk: bytes.Clone(chunk)}); err != nil {
		return 0, err
	}
	return len(chunk), nil
}
