package sandbox

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/health/grpc_health_v1"
	"google.golang.org/grpc/status"

	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

const healthyWithin = time.Second

// Host is one sandbox service. The address is empty for one in this process.
type Host struct {
	Address string
	Conn    grpc.ClientConnInterface
}

// Sandboxes is the host's containers.
func (h Host) Sandboxes() sandboxv1.SandboxServiceClient {
	return sandboxv1.NewSandboxServiceClient(h.Conn)
}

// Workspaces is the host's snapshots and uploads.
func (h Host) Workspaces() sandboxv1.WorkspaceServiceClient {
	return sandboxv1.NewWorkspaceServiceClient(h.Conn)
}

// Clones is the host's private clones.
func (h Host) Clones() sandboxv1.CloneServiceClient {
	return sandboxv1.NewCloneServiceClient(h.Conn)
}

// Forget drops a session's clone, snapshots and upload. The snapshots' content is left for CollectGarbage.
func (h Host) Forget(ctx context.Context, sessionID string) error {
	_, cloneErr := h.Clones().DeleteClone(ctx, &sandboxv1.DeleteCloneRequest{Id: sessionID})
	_, snapshotsErr := h.Workspaces().Forget(ctx, &sandboxv1.ForgetRequest{SessionId: sessionID, DeferCollection: true})
	return errors.Join(slices.DeleteFunc([]error{cloneErr, snapshotsErr}, func(err error) bool { return status.Code(err) == codes.Unimplemented })...)
}

// Hosts are the sandbox services that an orchestrator may use: at least one.
type Hosts []Host

// For gives the host that a spec names, which has its snapshots, HOME and upload.
// A spec that is bound to none gets any that answers.
func (hosts Hosts) For(ctx context.Context, spec *sandboxv1.Spec) (Host, error) {
	for _, host := range hosts {
		if host.Address == spec.GetHost() {
			return host, nil
		}
	}
	// A lone outside service may be the same one under another name. If not, it says that it lacks the upload.
	if len(hosts) == 1 && (hosts[0].Address != "" || spec.GetUpload() == "") {
		return hosts[0], nil
	}
	if spec.GetUpload() != "" {
		return Host{}, status.Errorf(codes.FailedPrecondition, "the session's files are on the sandbox service at %q, which this orchestrator was not given", spec.GetHost())
	}
	for _, i := range rand.Perm(len(hosts)) {
		asking, cancel := context.WithTimeout(ctx, healthyWithin)
		health, _ := grpc_health_v1.NewHealthClient(hosts[i].Conn).Check(asking, &grpc_health_v1.HealthCheckRequest{})
		cancel()
		if health.GetStatus() == grpc_health_v1.HealthCheckResponse_SERVING {
			return hosts[i], nil
		}
	}
	return Host{}, status.Errorf(codes.FailedPrecondition, "none of the %d sandbox services answers; start one, and try again", len(hosts))
}
