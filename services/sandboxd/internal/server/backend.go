package server

import (
	"context"

	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd/internal/box"
	"github.com/longhaul/longhaul/services/sandboxd/internal/spec"
)

// Backend makes containers. Its errors are gRPC statuses, as sandbox.proto gives them.
type Backend interface {
	Check(ctx context.Context, wanted *sandboxv1.Spec) (*sandboxv1.CheckResponse, error)
	// Prepare gives the last message of its stream.
	Prepare(ctx context.Context, wanted *sandboxv1.Spec, report func(*sandboxv1.Progress)) (*sandboxv1.PrepareResponse, error)
	// Plan refuses a spec that is wrong, or that the backend cannot honour.
	Plan(ctx context.Context, wanted *sandboxv1.Spec) (*spec.Plan, error)
	// Start returns when the box takes commands. The caller must Remove it.
	Start(ctx context.Context, options box.Options) (*box.Box, error)
	// Sweep removes what killed owners and deleted uploads have left.
	Sweep(ctx context.Context) error
	Close()
}

// Replicas reaches the sandboxes whose Start streams other processes hold.
type Replicas interface {
	// Join enters a running sandbox. The caller must Remove the box, which leaves the sandbox running.
	Join(ctx context.Context, id string) (*box.Box, error)
	// ReportUse has the holder call box.Options.UsedElsewhere.
	ReportUse(ctx context.Context, id string) error
	// Stop returns when a sandbox is gone. Its holder's box is lost with box.ErrStopped.
	Stop(ctx context.Context, id string) error
	// Writers gives, by ID, the fence of each running sandbox, of any replica, that has this box.Options.Writer.
	Writers(ctx context.Context, session string) (fences map[string]int64, err error)
}
