package chat

import (
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/display"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

// undo asks first, if someone is there to answer.
func (c *conversation) undo(string) {
	c.restore(&orchestratorv1.UndoRequest{Preview: c.config.Interactive})
}

func (c *conversation) redo(string) {
	c.restore(&orchestratorv1.UndoRequest{Redo: true})
}

func (c *conversation) restore(query *orchestratorv1.UndoRequest) {
	query.SessionId = c.session.GetId()
	c.callAsync(func() (func(), error) {
		response, err := c.config.Client.Undo(c.ctx, query)
		if query.GetPreview() && status.Code(err) == codes.Unimplemented {
			return c.askToUndo, nil
		}
		return func() {
			if c.showRestored(response.GetRestored(), query); query.GetPreview() {
				c.askToUndo()
			}
		}, err
	})
}

func (c *conversation) showRestored(restored *sandboxv1.Restored, query *orchestratorv1.UndoRequest) {
	lines := display.Restored(restored, query)
	c.add(textBlock, c.paragraph("◆ ", marked, lines[0])...)
	for _, line := range lines[1:] {
		c.attach(c.paragraph("  ", normal, strings.TrimPrefix(line, "  "))...)
	}
	c.warnAll(restored.GetNotices())
}

func (c *conversation) askToUndo() {
	c.confirm("Undo the turn? (y/n)", confirmation{
		hint: "Type y to undo, or n", ifNot: "nothing was undone",
		yes: func() { c.restore(&orchestratorv1.UndoRequest{}) },
	})
}
