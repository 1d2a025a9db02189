package box

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	"github.com/longhaul/longhaul/services/sandboxd/internal/engine"
	"github.com/longhaul/longhaul/services/sandboxd/internal/spec"
)

// Inspect describes the running container that a plan names, and gives its image.
func Inspect(context.Context, *engine.Engine, *spec.Plan) (*sandboxv1.ExistingContainer, string, error) {
	return nil, "", status.Error(codes.Unimplemented, "this sandboxd cannot work in a running container")
}

// Join takes commands in the running container that a plan names. The caller must Remove it, which leaves the container running.
func Join(context.Context, *engine.Engine, Options) (*Box, error) {
	return nil, status.Error(codes.Unimplemented, "this sandboxd cannot work in a running container")
}
