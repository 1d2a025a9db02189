// Package notify posts the end of a turn to a webhook.
package notify

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// Allowed says which URLs the orchestrator may post to. The zero value allows none.
type Allowed struct{}

// Check refuses a URL that is not allowed. An empty one asks for no message.
func (Allowed) Check(url string) error {
	if url != "" {
		return status.Error(codes.PermissionDenied, "this orchestrator posts to no URL; leave out Options.notify_url")
	}
	return nil
}

// Webhook is where one session's messages go.
type Webhook struct{}

// New takes a URL that has been checked. ctx ends when the orchestrator stops.
func New(_ context.Context, _ string, _ func(warning string)) *Webhook { return &Webhook{} }

// TurnEnded does not wait.
func (*Webhook) TurnEnded(*transcriptv1.Session, *sandboxv1.Spec, *orchestratorv1.TurnEnd) {}

// Close returns when every message has been delivered or given up.
func (*Webhook) Close() {}
