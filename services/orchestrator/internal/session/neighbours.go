package session

import (
	"context"
	"fmt"
	"slices"

	"github.com/longhaul/longhaul/internal/gitfiles"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
	storev1 "github.com/longhaul/longhaul/proto/longhaul/store/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/history"
)

// maxNeighbours bounds the search for another writer. One that is at work is among the latest updated.
const maxNeighbours = 100

// warnOfOtherWriter looks for a session that is at work in the same live folder, or in one above or below it.
// It asks the store, which knows those of other processes too. A failure costs only the warning.
func (s *Session) warnOfOtherWriter(ctx context.Context) {
	own := s.history.Settings().GetSandbox()
	if !writesLiveFolder(own) {
		return
	}
	listed, _ := s.services.Store.ListSessions(ctx, &storev1.ListSessionsRequest{Limit: maxNeighbours})
	for _, other := range listed.GetSessions() {
		atWork := other.GetInUse() && other.GetOutcome() == transcriptv1.Outcome_OUTCOME_UNSPECIFIED
		if other.GetId() == s.id || !atWork || !overlap(other.GetWorkspace(), own.GetWorkspace()) {
			continue
		}
		loaded, _, _ := history.Load(ctx, s.services.Store, other.GetId())
		// An analysis has no shell, and only reads.
		hasShell := slices.ContainsFunc(loaded.GetSettings().GetTools(), func(tool *transcriptv1.Tool) bool { return tool.GetName() == "bash" })
		if hasShell && writesLiveFolder(loaded.GetSettings().GetSandbox()) {
			s.history.Events.Warn(fmt.Sprintf("session %s is at work in this folder too, and the two may overwrite each other's changes; "+
				"Spec.branch gives a task a clone of its own", other.GetId()))
			return
		}
	}
}

func writesLiveFolder(spec *sandboxv1.Spec) bool {
	return !spec.GetReadOnly() && spec.GetBranch() == nil && spec.GetUpload() == "" && spec.GetContainer() == ""
}

func overlap(a, b string) bool { return gitfiles.Within(a, b) || gitfiles.Within(b, a) }
