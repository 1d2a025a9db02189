package display

import (
	"fmt"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/plain"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

// RestoredLines tells what an undo or a redo did, or would do: a headline, the files, and how to take it back.
func RestoredLines(restored *sandboxv1.Restored, redo, preview bool, sessionID string) []string {
	lines := []string{Restored(restored, redo)}
	if preview {
		verb := "undo"
		if redo {
			verb = "redo"
		}
		lines[0] = fmt.Sprintf("To %s the turn at #%d, %s would change", verb, restored.GetTurn(), Count(restored.GetTotal(), "file"))
	}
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
		lines = append(lines, fmt.Sprintf("To bring it back: agentctl undo %s --recover %d", plain.Line(sessionID), number))
	}
	return lines
}
