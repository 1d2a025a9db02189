package chat

import (
	"errors"

	"github.com/longhaul/longhaul/cmd/agentctl/internal/guidance"
	"github.com/longhaul/longhaul/cmd/agentctl/internal/sessionclient"
	"github.com/longhaul/longhaul/internal/rpc"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

// sender is the side of a sessionclient.Stream that the conversation's goroutine uses.
type sender interface {
	Send(*request) (id string)
	Stop()
	Abandon()
}

// connection is the stream of one session, and how far the conversation has seen it get.
type connection struct {
	sender
	// settled follows opened, once the session's recent messages are shown.
	opened, settled, closed bool
	// joined is the turn that was running already, as it stood then; nil if the chat opened the session.
	joined *orchestratorv1.Task
	// commands and mcpLeftOut are as in Target.
	commands   []guidance.Command
	mcpLeftOut []*orchestratorv1.McpStatus
	// quiet is set if the session is on the page already.
	quiet bool
	// syncID is the ID of the request whose answer lets the chat detach.
	syncID string
}

// close stops the work. The stream ends once the log is whole and the sandbox gone.
func (c *connection) close() {
	c.closed = true
	c.Stop()
}

// connect opens a session. Its events, and then its end, come back as updates.
func (c *conversation) connect(to Target) {
	c.warnAll(to.Warnings)
	if attach := to.Open.GetAttach(); attach != nil {
		attach.Answers = c.config.Interactive
	} else {
		to.Open.Options.Interactive = c.config.Interactive
	}
	stream := to.Client.NewStream(c.ctx, to.Open)
	c.conn = &connection{sender: stream, joined: to.Running, commands: to.Commands, mcpLeftOut: to.MCPLeftOut}
	go func() {
		err := stream.Run(c.postEvent)
		c.post(func() { c.disconnected(err) })
	}()
}

// postEvent runs on the stream's goroutine. It fetches a resumed session's messages before any request can add to them.
func (c *conversation) postEvent(next *sessionclient.Event) error {
	c.post(func() { c.receive(next) })
	session := next.GetOpened().GetSession()
	if session == nil {
		return nil
	}
	if session.GetMessages() > 0 {
		past, err := c.config.Client.GetContext(c.ctx, &orchestratorv1.GetContextRequest{SessionId: session.GetId()})
		if err != nil {
			return err
		}
		c.post(func() { c.showRecent(session, past.GetContext()) })
	}
	c.post(func() {
		c.conn.settled = true
		c.enterQueued()
	})
	return nil
}

func (c *conversation) disconnected(err error) {
	c.endText()
	c.endSetup()
	switch opened := c.conn.opened; {
	case c.ended:
	case len(c.candidates) > 0 && (c.conn.closed || !opened):
		if err != nil {
			c.refuse(rpc.Message(err))
		}
		next := c.candidates[0]
		c.candidates, c.pending, c.activity = c.candidates[1:], nil, activity{}
		c.connect(next)
	case c.leaving && (err == nil || !opened || c.conn.joined != nil && !c.working()):
		c.ended = true
	case c.conn.joined != nil && opened && !c.leaving:
		c.reopen(err)
	case err == nil:
		c.ended, c.err = true, errors.New("the orchestrator ended the session")
	default:
		c.ended, c.err = true, err
	}
}
