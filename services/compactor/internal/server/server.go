// Package server implements the compactor's RPCs.
package server

import (
	"context"
	"errors"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	compactorv1 "github.com/longhaul/longhaul/proto/longhaul/compactor/v1"
	"github.com/longhaul/longhaul/services/compactor/internal/compact"
	"github.com/longhaul/longhaul/services/compactor/internal/strategy"
	"github.com/longhaul/longhaul/services/compactor/internal/tokens"
)

// Server keeps no state between calls.
type Server struct {
	compactorv1.UnimplementedCompactorServiceServer
	Connect strategy.Connect
}

// Measure implements CompactorService.
func (Server) Measure(_ context.Context, request *compactorv1.MeasureRequest) (*compactorv1.MeasureResponse, error) {
	response := &compactorv1.MeasureResponse{}
	for _, message := range request.GetMessages() {
		response.Tokens = append(response.Tokens, tokens.Message(message))
	}
	if request.GetSettings() != nil {
		response.PrefixTokens = tokens.Prefix(request.GetSettings())
	}
	return response, nil
}

// GetBudget implements CompactorService.
func (Server) GetBudget(_ context.Context, request *compactorv1.GetBudgetRequest) (*compactorv1.GetBudgetResponse, error) {
	budget, err := compact.NewBudget(request.GetSettings())
	if err != nil {
		return nil, statusOf(err)
	}
	return &compactorv1.GetBudgetResponse{Budget: budget}, nil
}

// Compact implements CompactorService.
func (s Server) Compact(request *compactorv1.CompactRequest, stream grpc.ServerStreamingServer[compactorv1.CompactResponse]) error {
	compaction, err := strategy.Compact(stream.Context(), request, s.Connect, func(event *compactorv1.CompactResponse) {
		_ = stream.Send(event) // A broken stream also cancels its context.
	})
	if reason, ok := errors.AsType[strategy.Skipped](err); ok {
		return stream.Send(&compactorv1.CompactResponse{Event: &compactorv1.CompactResponse_Skipped{Skipped: string(reason)}})
	}
	if err != nil {
		return statusOf(err)
	}
	return stream.Send(&compactorv1.CompactResponse{Event: &compactorv1.CompactResponse_Compaction{Compaction: compaction}})
}

func statusOf(err error) error {
	switch {
	case errors.Is(err, strategy.ErrNoSummary):
		return status.Error(codes.Aborted, err.Error())
	case errors.Is(err, context.Canceled), errors.Is(err, context.DeadlineExceeded):
		return status.FromContextError(err).Err()
	case errors.Is(err, compact.ErrNoRoom):
		return status.Error(codes.FailedPrecondition, err.Error())
	}
	return status.Error(codes.InvalidArgument, err.Error())
}
