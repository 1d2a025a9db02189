package chat

import (
	"slices"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/sessionclient"
	"github.com/longhaul/longhaul/internal/transcript"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func (c *conversation) detachCommand(string) {
	switch {
	case !c.working():
		c.note("no turn is running")
		c.leave()
	case c.config.CannotDetach != nil && c.conn.joined == nil:
		c.refuse("the turn runs in this process, and would end with it: " + c.config.CannotDetach.Error())
	default:
		c.detach()
	}
}

// detach leaves without stopping the work, once the orchestrator has all that was typed.
func (c *conversation) detach() {
	if c.leaving, c.candidates = true, nil; !c.conn.closed {
		c.conn.closed, c.conn.syncID = true, c.conn.Send(sessionclient.Sync())
	}
}

// synced also takes a rejection for an answer, which is all that an older orchestrator gives.
func (c *conversation) synced() {
	c.endText()
	c.leftRunning, c.ended = c.working(), true
	c.conn.Abandon()
}

// join takes up a turn that began before the chat came.
func (c *conversation) join(task *orchestratorv1.Task) {
	c.began = time.Now().Add(-task.GetWorked().AsDuration())
	for _, child := range task.GetChildren() {
		c.children.Update(&orchestratorv1.ChildProgress{Session: child}, c.width)
	}
}

// showJoined follows the messages that the chat has missed. No event tells of the call that is running already.
func (c *conversation) showJoined(messages []*transcriptv1.Message) {
	for _, call := range slices.Backward(c.calls) {
		if !slices.ContainsFunc(messages, func(m *transcriptv1.Message) bool { return m.GetToolCallId() == call.GetId() }) && call.GetName() != transcript.ToolAskUser {
			c.activity.call = call
		}
	}
	c.note("joined the running turn, which keeps its own settings; /detach leaves it running")
}

// leaveJoined lets go of a joined turn that has ended. The next is the chat's own, with its settings.
func (c *conversation) leaveJoined() {
	if c.conn.joined != nil && c.conn.opened && !c.conn.closed && !c.working() {
		c.conn.closed = true
		c.conn.Abandon()
	}
}

// reopen follows the end of a joined turn's stream.
func (c *conversation) reopen(cause error) {
	if !c.conn.closed && cause != nil && status.Code(cause) != codes.Unavailable {
		c.ended, c.err = true, cause
		return
	}
	if c.conn.closed = true; len(c.pending) > 0 {
		c.refuse("the process that ran the turn has ended without taking what you typed; ↑ brings it back")
	}
	if !c.began.IsZero() {
		c.refuse("lost the process that ran the turn; /continue goes on with it")
	}
	c.pending, c.began, c.question, c.activity = nil, time.Time{}, nil, activity{}
	id := c.session.GetId()
	go func() {
		next, err := c.config.Find(c.ctx, id)
		c.post(func() {
			if c.ended, c.err = err != nil || c.leaving, err; !c.ended {
				c.connect(next)
				c.conn.quiet = next.Running == nil
			}
		})
	}()
}
