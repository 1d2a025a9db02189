package chat

import (
	"context"

	"github.com/longhaul/longhaul/internal/rpc"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

// link is the stream of one session. Its goroutines wait for the network, so that typing never does.
type link struct {
	// requests are sent in order, once the session is open. Closing it lets the session go.
	requests chan *request
	abandon  context.CancelFunc
	opened   bool
	closed   bool
}

// connect opens a session. Its events, and then its end, come back as updates.
func (c *conversation) connect(open *orchestratorv1.Open, warnings []string) {
	c.warnOfEach(warnings)
	open.Options.Interactive = c.config.Interactive
	ctx, abandon := context.WithCancel(c.ctx)
	l := &link{requests: make(chan *request, 2*maxPending), abandon: abandon}
	c.link = l
	go func() {
		defer abandon()
		err := c.carry(ctx, open, l.requests)
		c.post(func() { c.disconnected(err) })
	}()
}

func (c *conversation) carry(ctx context.Context, open *orchestratorv1.Open, requests <-chan *request) error {
	stream, err := c.config.Client.Session(ctx)
	if err != nil {
		return err
	}
	// A send that fails says only that the stream has ended. Receiving says why.
	_ = stream.Send(&request{Request: &orchestratorv1.SessionRequest_Open{Open: open}})
	forward := func() {
		for {
			select {
			case next, more := <-requests:
				if !more {
					_ = stream.CloseSend()
					return
				}
				_ = stream.Send(next)
			case <-ctx.Done():
				return
			}
		}
	}
	for next, err := range rpc.Each(stream) {
		if err != nil {
			return err
		}
		c.post(func() { c.receive(next) })
		if session := next.GetOpened().GetSession(); session != nil {
			if session.GetMessages() > 0 {
				past, err := c.config.Client.GetContext(ctx, &orchestratorv1.GetContextRequest{SessionId: session.GetId()})
				if err != nil {
					return err
				}
				c.post(func() { c.recall(session, past.GetContext()) })
			}
			c.post(c.release)
			go forward()
		}
	}
	return nil
}

// send reports whether there was room for the request.
func (l *link) send(next *request) bool {
	if l.closed {
		return false
	}
	select {
	case l.requests <- next:
		return true
	default:
		return false
	}
}

func (l *link) interrupt() {
	l.send(&request{Request: &orchestratorv1.SessionRequest_Interrupt{Interrupt: &orchestratorv1.Interrupt{}}})
}

// close stops the work. The stream ends once the log is whole and the sandbox gone.
func (l *link) close() {
	if l.closed {
		return
	}
	l.interrupt()
	l.closed = true
	close(l.requests)
	if !l.opened {
		l.abandon()
	}
}
