package display

import (
	"fmt"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/plain"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

// Restored tells what an undo or a redo did, or would do: a headline, the files, and how to take it back.
func Restored(restored *sandboxv1.Restored, request *orchestratorv1.UndoRequest) []string {
	verb := "Un"
	if request.GetRedo() || request.GetRecover() > 0 {
		verb = "Re"
	}
	format := "%sdid the turn at #%d: %s changed"
	if request.GetPreview() {
		format = "%sdoing the turn at #%d would change %s"
	}
	lines := []string{fmt.Sprintf(format, verb, restored.GetTurn(), Count(restored.GetTotal(), "file"))}
	for i, path := range restored.GetPaths() {
		line := "  " + plain.Line(plain.Visible(path))
		if kinds := restored.GetKinds(); i < len(kinds) && kinds[i] == sandboxv1.ChangeKind_CHANGE_KIND_DELETED {
			line += " (removed)"
		}
		lines = append(lines, line)
	}
	if more := int(restored.GetTotal()) - len(restored.GetPaths()); more > 0 {
		lines = append(lines, fmt.Sprintf("  and %s more", Number(more)))
	}
	if number := restored.GetUndoNumber(); number > 0 {
		lines = append(lines, fmt.Sprintf("To bring it back: agentctl undo %s --recover %d", plain.Line(request.GetSessionId()), number))
	}
	return lines
}
