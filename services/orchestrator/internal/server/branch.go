package server

import (
	"cmp"
	"context"
	"errors"
	"io"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/workspace"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/branch"
	"github.com/longhaul/longhaul/services/orchestrator/internal/history"
)

// Branches implements BranchService.
type Branches struct {
	orchestratorv1.UnimplementedBranchServiceServer
	Server *Server
}

// GetBranch implements BranchService.
func (b Branches) GetBranch(ctx context.Context, request *orchestratorv1.GetBranchRequest) (*orchestratorv1.GetBranchResponse, error) {
	found, err := b.Server.find(ctx, request.GetSessionId())
	if err != nil {
		return nil, err
	}
	spec, err := b.Server.specOf(ctx, found.GetId())
	if err != nil || spec.GetBranch() == nil {
		return &orchestratorv1.GetBranchResponse{Session: found, Sandbox: spec}, err
	}
	host, err := b.Server.services.Hosts.For(ctx, spec)
	if err != nil {
		return nil, err
	}
	record, err := branch.For(host, found.GetId(), spec).Record(ctx)
	return &orchestratorv1.GetBranchResponse{Session: found, Sandbox: spec, Clone: record}, err
}

// SaveBranch implements BranchService.
func (b Branches) SaveBranch(ctx context.Context, request *orchestratorv1.SaveBranchRequest) (*orchestratorv1.SaveBranchResponse, error) {
	clone, release, err := b.holdClone(ctx, request.GetSessionId())
	if err != nil {
		return nil, err
	}
	defer release()
	return &orchestratorv1.SaveBranchResponse{}, clone.Save(ctx)
}

// MergeBranch implements BranchService.
func (b Branches) MergeBranch(ctx context.Context, request *orchestratorv1.MergeBranchRequest) (*orchestratorv1.MergeBranchResponse, error) {
	clone, release, err := b.holdClone(ctx, request.GetSessionId())
	if err != nil {
		return nil, err
	}
	defer release()
	return clone.Merge(ctx, request)
}

// FetchBundle implements BranchService.
func (b Branches) FetchBundle(request *orchestratorv1.FetchBundleRequest, stream grpc.ServerStreamingServer[orchestratorv1.FetchBundleResponse]) error {
	clone, err := b.clone(stream.Context(), request.GetSessionId())
	if err != nil {
		return err
	}
	out := workspace.ChunkWriter(func(chunk []byte) error { return stream.Send(&orchestratorv1.FetchBundleResponse{Chunk: chunk}) })
	return cmp.Or(clone.Bundle(stream.Context(), request, out), out.Flush())
}

// MarkDelivered implements BranchService.
func (b Branches) MarkDelivered(ctx context.Context, request *orchestratorv1.MarkDeliveredRequest) (*orchestratorv1.MarkDeliveredResponse, error) {
	clone, err := b.clone(ctx, request.GetSessionId())
	if err != nil {
		return nil, err
	}
	return &orchestratorv1.MarkDeliveredResponse{}, clone.MarkDelivered(ctx, request.GetTip(), request.GetOnBranch())
}

// SendPack implements BranchService.
func (b Branches) SendPack(stream grpc.ClientStreamingServer[orchestratorv1.SendPackRequest, orchestratorv1.SendPackResponse]) error {
	ctx := stream.Context()
	first, err := stream.Recv()
	if err != nil {
		return status.Error(codes.InvalidArgument, "the pack is empty")
	}
	host, err := b.Server.services.Hosts.For(ctx, &sandboxv1.Spec{Host: first.GetHost()})
	if err != nil {
		return err
	}
	pack, err := host.Clones().StorePack(ctx)
	if err != nil {
		return err
	}
	// If a send fails, the host has ended the stream, and gives its reason below.
	_ = pack.Send(&sandboxv1.StorePackRequest{Chunk: first.GetChunk()})
	for request, err := range rpc.Each(stream) {
		if err != nil {
			return err
		}
		if errors.Is(pack.Send(&sandboxv1.StorePackRequest{Chunk: request.GetChunk()}), io.EOF) {
			break
		}
	}
	stored, err := pack.CloseAndRecv()
	if status.Code(err) == codes.Unimplemented {
		return branch.ErrNoClones
	} else if err != nil {
		return err
	}
	return stream.SendAndClose(&orchestratorv1.SendPackResponse{Pack: stored.GetPack()})
}

// clone takes an ID or the start of one.
func (b Branches) clone(ctx context.Context, id string) (*branch.Clone, error) {
	found, err := b.Server.find(ctx, id)
	if err != nil {
		return nil, err
	}
	files, err := b.Server.workspaceOf(ctx, found.GetId())
	clone, isClone := files.(*branch.Clone)
	if err == nil && !isClone {
		err = status.Errorf(codes.FailedPrecondition, "session %s does not work on a branch of its own", found.GetId())
	}
	return clone, err
}

// holdClone makes the caller the session's writer, until it calls release.
func (b Branches) holdClone(ctx context.Context, id string) (clone *branch.Clone, release func(), err error) {
	found, err := b.Server.find(ctx, id)
	if err != nil {
		return nil, nil, err
	}
	if _, release, err = history.Hold(ctx, b.Server.services.Store, found.GetId()); err != nil {
		return nil, nil, err
	}
	if clone, err = b.clone(ctx, found.GetId()); err != nil {
		release()
	}
	return clone, release, err
}
