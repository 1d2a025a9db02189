package compactor_test

import (
	"context"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/llm"
	compactorv1 "github.com/longhaul/longhaul/proto/longhaul/compactor/v1"
	pb "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/compactor/internal/server"
)

// direct calls the handlers with no connection between, so that their waits can run on a fake clock.
type direct struct{ server.Server }

type streamFunc func(context.Context, llm.Request, func(llm.Delta)) (llm.Reply, error)

func (f streamFunc) Stream(ctx context.Context, request llm.Request, onDelta func(llm.Delta)) (llm.Reply, error) {
	return f(ctx, request, onDelta)
}

func directTo(model func(llm.Request) (llm.Reply, error)) direct {
	return directToStream(func(_ context.Context, request llm.Request, _ func(llm.Delta)) (llm.Reply, error) {
		return model(request)
	})
}

func directToStream(model streamFunc) direct {
	return direct{server.Server{Connect: func(*pb.Model) (llm.Client, error) { return model, nil }}}
}

func (d direct) Measure(ctx context.Context, r *compactorv1.MeasureRequest, _ ...grpc.CallOption) (*compactorv1.MeasureResponse, error) {
	return d.Server.Measure(ctx, r)
}

func (d direct) GetBudget(ctx context.Context, r *compactorv1.GetBudgetRequest, _ ...grpc.CallOption) (*compactorv1.GetBudgetResponse, error) {
	return d.Server.GetBudget(ctx, r)
}

func (d direct) Compact(ctx context.Context, r *compactorv1.CompactRequest, _ ...grpc.CallOption) (grpc.ServerStreamingClient[compactorv1.CompactResponse], error) {
	stream := &sent{ctx: ctx}
	err := d.Server.Compact(r, stream)
	return &received{events: stream.events}, err
}

type sent struct {
	grpc.ServerStream
	ctx    context.Context
	events []*compactorv1.CompactResponse
}

func (s *sent) Context() context.Context { return s.ctx }

func (s *sent) Send(event *compactorv1.CompactResponse) error {
	_, err := proto.Marshal(event) // It refuses a text that was cut within a character.
	check(err)
	s.events = append(s.events, event)
	return nil
}

type received struct {
	grpc.ClientStream
	events []*compactorv1.CompactResponse
}

func (r *received) Recv() (*compactorv1.CompactResponse, error) {
	if len(r.events) == 0 {
		return nil, io.EOF
	}
	event := r.events[0]
	r.events = r.events[1:]
	return event, nil
}

func says(text string, calls ...*pb.ToolCall) llm.Reply {
	return llm.Reply{Message: &pb.Message{Role: pb.Role_ROLE_ASSISTANT, Text: text, ToolCalls: calls, Usage: &pb.Usage{}}}
}
