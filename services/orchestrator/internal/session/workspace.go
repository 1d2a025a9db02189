package session

import (
	"context"
	"time"

	"github.com/longhaul/longhaul/internal/workspace"
	compactorv1 "github.com/longhaul/longhaul/proto/longhaul/compactor/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/branch"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
	"github.com/longhaul/longhaul/services/orchestrator/internal/sandbox"
)

const changesWithin = 10 * time.Second

// Workspace keeps track of what a session's turns do to its files: by snapshots of a folder, or by the
// commits of a private clone. Anyone may call Diff, Changes and Fork; the rest is for the session's writer.
type Workspace interface {
	// BeginTurn returns what the model should be told, if anything. The prompt is empty for a resumed turn.
	// It fails if the turn's files cannot be protected.
	BeginTurn(ctx context.Context, turn *transcriptv1.Turn, prompt string) (news string, err error)
	// Ready returns when the turn may change files.
	Ready(context.Context) error
	// EndTurn works even if ctx has ended. It fills in the turn's FilesChanged and ProtectedChanges.
	// It returns what the user should know, and an error if the turn cannot count as done.
	EndTurn(ctx context.Context, turn *transcriptv1.Turn) (notices []string, err error)
	Restore(context.Context, *sandboxv1.RestoreRequest) (*sandboxv1.Restored, error)

	// Diff sends what has changed since the session, or its latest turn, began.
	Diff(ctx context.Context, lastTurn bool, send func(*sandboxv1.DiffResponse) error) error
	// Changes names the files that have changed since the session began.
	Changes(context.Context) (*sandboxv1.ListChangesResponse, error)
	// Fork is for a new session that has this one's records up to a number; 0 for all.
	Fork(ctx context.Context, newID string, through int32) error
}

// ClosedWorkspace is the workspace of a session that is not open here. No turn can run in it.
func ClosedWorkspace(host sandbox.Host, sessionID string, spec *sandboxv1.Spec) Workspace {
	return newWorkspace(host, sessionID, spec, nil, nil, nil)
}

func newWorkspace(host sandbox.Host, sessionID string, spec *sandboxv1.Spec, prepared *sandboxv1.PrepareResponse, events *events.Sink, background *background) Workspace {
	if spec.GetBranch() != nil {
		clone := branch.For(host, sessionID, spec)
		clone.Events = events
		return clone
	}
	return &snapshots{client: host.Workspaces(), sessionID: sessionID, spec: spec, elsewhere: isElsewhere(prepared.GetContainer()), events: events, background: background}
}

// isElsewhere reports whether commands work on other files than those of Spec.workspace. It takes nil for a container of our own.
func isElsewhere(existing *sandboxv1.ExistingContainer) bool {
	return existing != nil && !existing.GetSharesWorkspace()
}

// Workspace stays usable after the session has closed.
func (s *Session) Workspace() Workspace { return s.workspace }

// changes lists the changed files for a checkpoint. It is nil if they are not known.
func (s *Session) changes(ctx context.Context) *compactorv1.WorkspaceChanges {
	ctx, cancel := context.WithTimeout(ctx, changesWithin)
	defer cancel()
	listed, err := s.workspace.Changes(ctx)
	if err != nil {
		return nil
	}
	changes := &compactorv1.WorkspaceChanges{Omitted: listed.GetTotal() - int32(len(listed.GetFiles()))}
	for _, file := range listed.GetFiles() {
		changes.Files = append(changes.Files, workspace.ChangedFile(string(file.GetPath()), file.GetKind() == sandboxv1.ChangeKind_CHANGE_KIND_DELETED))
	}
	return changes
}
