package agent

import (
	"context"
	"fmt"
	"slices"
	"sync"

	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/events"
)

// maxWaiting bounds the requests that a session holds before it has got to them.
const maxWaiting = 64

// inbox queues what clients ask of a session.
type inbox struct {
	mu      sync.Mutex
	arrived *sync.Cond
	waiting []item
	clients int
	// working is set while a turn runs.
	working bool

	service context.Context
	// current is the context of all that was asked since the last interrupt.
	current   context.Context
	interrupt context.CancelFunc
}

// item is a request, an errand, or a client that leaves once the work before it is done.
type item struct {
	ctx     context.Context
	request *orchestratorv1.SessionRequest
	errand  func()
	leaving *events.Subscription
}

// newInbox begins with one client. When service ends, all work is interrupted.
func newInbox(service context.Context) *inbox {
	in := &inbox{service: service, clients: 1}
	in.arrived = sync.NewCond(&in.mu)
	in.current, in.interrupt = context.WithCancel(service)
	return in
}

// Join adds a client, who must Leave. It gives nil if the session is closing.
func (s *Session) Join(attach *orchestratorv1.Attach) *events.Subscription {
	s.inbox.mu.Lock()
	defer s.inbox.mu.Unlock()
	if s.inbox.clients == 0 {
		return nil
	}
	s.inbox.clients++
	client := s.hub.Subscribe(attach.GetAfterRecord())
	if attach.GetAnswers() {
		s.answerer = client
		s.questions.Attend()
	}
	return client
}

// Leave ends a client's events once the work asked for so far is done.
func (s *Session) Leave(client *events.Subscription) {
	s.inbox.mu.Lock()
	defer s.inbox.mu.Unlock()
	if client == s.answerer {
		s.questions.Abandon()
	}
	s.inbox.waiting = append(s.inbox.waiting, item{leaving: client})
	s.inbox.arrived.Signal()
}

// Submit takes a client's request, and never waits.
func (s *Session) Submit(request *orchestratorv1.SessionRequest) {
	if err := check(request); err != nil {
		s.hub.Publish(events.Rejected(err.Error()))
		return
	}
	in := s.inbox
	in.mu.Lock()
	defer in.mu.Unlock()
	switch {
	case request.GetInterrupt() != nil:
		in.interrupt()
		in.current, in.interrupt = context.WithCancel(in.service)
	case request.GetAnswer() != nil:
		if !s.questions.Answer(request.GetAnswer()) {
			s.hub.Publish(events.Rejected("no such question is waiting for an answer"))
		}
	case len(in.waiting) >= maxWaiting:
		s.hub.Publish(events.Rejected(fmt.Sprintf("%d requests are waiting already; send this one again later", maxWaiting)))
	default:
		in.waiting = append(in.waiting, item{ctx: in.current, request: request})
		in.arrived.Signal()
	}
}

// next waits for an item. It reports false when the last client leaves.
func (in *inbox) next() (item, bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for in.working = false; len(in.waiting) == 0; {
		in.arrived.Wait()
	}
	first := in.waiting[0]
	in.working = isWork(first)
	in.waiting = slices.Delete(in.waiting, 0, 1)
	if first.leaving != nil {
		if in.clients--; in.clients == 0 {
			in.interrupt()
			return item{}, false
		}
	}
	return first, true
}

func isWork(next item) bool {
	return next.request.GetPrompt() != nil || next.request.GetResume() != nil
}

// rest is called before the end of a turn is told, so that a client who has heard of it finds the session idle.
func (in *inbox) rest() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.working = false
}

// whenIdle has the session's goroutine run errand, and waits for that, unless the session is busy or closing.
func (in *inbox) whenIdle(errand func()) (open, busy bool) {
	done := make(chan struct{})
	in.mu.Lock()
	open, busy = in.clients > 0, in.working || slices.ContainsFunc(in.waiting, isWork)
	if open && !busy {
		// It goes first, as the last client may be about to leave.
		in.waiting = slices.Insert(in.waiting, 0, item{errand: func() { defer close(done); errand() }})
		in.arrived.Signal()
		defer func() { <-done }()
	}
	in.mu.Unlock()
	return open, busy
}

// steering takes the requests that bear on the turn that runs under ctx. A
// `resume` is among them, and has nothing left to do.
func (in *inbox) steering(ctx context.Context) (requests []*orchestratorv1.SessionRequest) {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.waiting = slices.DeleteFunc(in.waiting, func(next item) bool {
		// A request from after an interrupt has another context, and waits for the next turn.
		mine := next.request != nil && next.ctx.Done() == ctx.Done()
		if mine {
			requests = append(requests, next.request)
		}
		return mine
	})
	return requests
}
