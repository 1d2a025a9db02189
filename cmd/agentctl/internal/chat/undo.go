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
	c.confirmingUndo = true
	c.add(textBlock, c.paragraph("? ", strong, "Undo the turn? (y/n)")...)
}

// confirmUndo takes anything but a yes for a no. It reports whether the text was just an answer.
func (c *conversation) confirmUndo(text string) bool {
	yes, isAnswer := yesOrNo(text)
	if c.confirmingUndo = false; yes {
		c.restore(&orchestratorv1.UndoRequest{})
	} else {
		c.note("nothing was undone")
	}
	return isAnswer
}

func yesOrNo(text string) (yes, isAnswer bool) {
	answer := strings.ToLower(strings.TrimSpace(text))
	yes = answer == "y" || answer == "yes"
	return yes, yes || answer == "n" || answer == "no"
}
