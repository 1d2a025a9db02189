package sandbox

import (
	"context"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/retry"
	"github.com/longhaul/longhaul/internal/rpc"
	"github.com/longhaul/longhaul/internal/workspace"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const endProtectionWithin = 10 * time.Minute

var errCannotProtect = status.Error(codes.FailedPrecondition, "the sandbox service cannot protect files: upgrade it and give it a data folder, or start a session without Options.protect")

// Protection is the record that sandboxd keeps of a session's protected files.
type Protection struct {
	Client    sandboxv1.WorkspaceServiceClient
	SessionID string
	Spec      *sandboxv1.Spec
	// Unlanded is as in ProtectRequest.
	Unlanded *sandboxv1.PathList
}

// Begin is WorkspaceService.Protect.
func (p Protection) Begin(ctx context.Context, patterns []string) (*sandboxv1.ProtectResponse, error) {
	response, err := retry.Do(ctx, WhileRestarting, func() (*sandboxv1.ProtectResponse, error) {
		return p.Client.Protect(ctx, &sandboxv1.ProtectRequest{SessionId: p.SessionID, Spec: p.Spec, Patterns: patterns, Unlanded: p.Unlanded})
	})
	if status.Code(err) == codes.Unimplemented {
		err = errCannotProtect
	}
	return response, err
}

// End fills in a turn's protected changes, even if ctx has ended. It returns what the user should know.
func (p Protection) End(ctx context.Context, turn *transcriptv1.Turn) (notices []string) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), endProtectionWithin)
	defer cancel()
	response, err := p.Client.EndProtectedTurn(ctx, &sandboxv1.EndProtectedTurnRequest{SessionId: p.SessionID, Spec: p.Spec})
	if err != nil {
		return []string{"the protected files could not be looked over: " + rpc.Message(err)}
	}
	turn.ProtectedChanges = fileList(response.GetChanges())
	return nil
}

// fileList is nil for no changes.
func fileList(changes *sandboxv1.ProtectedChanges) *transcriptv1.FileList {
	if changes.GetTotal() == 0 {
		return nil
	}
	list := &transcriptv1.FileList{Omitted: changes.GetTotal() - int32(len(changes.GetFiles()))}
	for _, file := range changes.GetFiles() {
		list.Files = append(list.Files, workspace.ChangedFile(string(file.GetPath()), file.GetDeleted()))
	}
	return list
}

// InProtectedCopy lends use a fresh container like the box's, on a copy of the workspace that lacks
// the model's changes to protected files. It returns those changes. Both are gone when it returns.
func (b *Box) InProtectedCopy(use func(*Box) error) (*transcriptv1.FileList, error) {
	spec := proto.CloneOf(b.spec)
	// The session's own container holds the ports.
	spec.Publish = nil
	fresh := New(b.Client, b.sessionID, spec, b.prepared.Load())
	fresh.protected, fresh.OnRefused = true, b.noteRefused
	defer fresh.Close()
	err := use(fresh)
	fresh.mu.Lock()
	defer fresh.mu.Unlock()
	if fresh.current != nil && fresh.used == "" {
		// An interrupt does not wait for a copy that is still being made.
		fresh.current.end()
	}
	return fileList(fresh.notCounted), err
}
