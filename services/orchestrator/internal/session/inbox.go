package session

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/longhaul/longhaul/internal/rpc"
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
	// requests counts those among the items that wait.
	requests int
	clients  int
	// answerer is the client who can be asked questions.
	answerer *events.Subscription
	// detached is set while that client has left of its own accord.
	detached bool
	// working is set while a turn runs.
	working bool
	// stoppedShort is set from when a turn ends without being done, until the next begins.
	stoppedShort bool

	serving context.Context
	// current is the context of all that was asked since the last interrupt.
	current   context.Context
	interrupt context.CancelFunc
}

// item is a client's request, a function to run between turns, or else a client that leaves once the work before it is done.
type item struct {
	ctx     context.Context
	client  *events.Subscription
	request *orchestratorv1.SessionRequest
	run     func()
	// takesOver marks a resume that no client has asked for.
	takesOver bool
}

func (i item) startsTurn() bool {
	return i.request.GetPrompt() != nil || i.request.GetResume() != nil
}

func (i item) steers() bool {
	return i.request.GetPrompt().GetSteers()
}

func (i item) reject(err error) {
	i.client.Send(events.Rejected(i.request, rpc.Message(err)))
}

// newInbox begins with one client. When serving ends, all work is interrupted.
func newInbox(serving context.Context, first *events.Subscription) *inbox {
	in := &inbox{serving: serving, clients: 1, answerer: first}
	in.arrived = sync.NewCond(&in.mu)
	in.current, in.interrupt = context.WithCancel(serving)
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
		s.inbox.answerer, s.inbox.detached = client, false
		s.tools.questions.Attend()
	}
	return client
}

// Leave ends a client's events once the work asked for so far is done.
func (s *Session) Leave(client *events.Subscription) {
	s.inbox.mu.Lock()
	defer s.inbox.mu.Unlock()
	if client == s.inbox.answerer {
		s.inbox.detached = s.ctx.Err() == nil
		s.tools.questions.Abandon()
	}
	s.inbox.waiting = append(s.inbox.waiting, item{client: client})
	s.inbox.arrived.Signal()
}

// resumeAlone has the first client, who does not exist, resume the turn and leave.
func (s *Session) resumeAlone() {
	in, resume := s.inbox, &orchestratorv1.SessionRequest{Request: &orchestratorv1.SessionRequest_Resume{Resume: &orchestratorv1.Resume{}}}
	in.waiting, in.requests = []item{{ctx: in.current, client: in.answerer, request: resume, takesOver: true}}, 1
	in.answerer.End()
	s.Leave(in.answerer)
}

// Submit takes a client's request, and never waits.
func (s *Session) Submit(client *events.Subscription, request *orchestratorv1.SessionRequest) {
	in, err := s.inbox, checkRequest(request)
	in.mu.Lock()
	defer in.mu.Unlock()
	next := item{ctx: in.current, client: client, request: request}
	switch {
	case err != nil:
		next.reject(err)
	case request.GetInterrupt() != nil:
		if request.GetInterrupt().GetWithdraws() {
			in.withdraw(client)
		}
		in.interrupt()
		in.current, in.interrupt = context.WithCancel(in.serving)
	case request.GetAnswer() != nil:
		if !s.tools.questions.Answer(request.GetAnswer()) {
			next.reject(errors.New("no such question is waiting for an answer"))
		}
	case next.steers() && in.stoppedShort:
		next.reject(errors.New("the turn has just stopped without being done; resume it first"))
	case in.requests >= maxWaiting:
		next.reject(fmt.Errorf("%d requests are waiting already; send this one again later", maxWaiting))
	default:
		in.waiting, in.requests = append(in.waiting, next), in.requests+1
		in.arrived.Signal()
	}
}

// withdraw rejects a client's prompts that wait. The caller holds mu.
func (in *inbox) withdraw(client *events.Subscription) {
	for _, waiting := range in.take(func(next item) bool { return next.client == client && next.request.GetPrompt() != nil }) {
		waiting.reject(errors.New("the prompt was withdrawn"))
	}
}

// take removes the requests that are wanted. The caller holds mu.
func (in *inbox) take(wanted func(item) bool) (taken []item) {
	in.waiting = slices.DeleteFunc(in.waiting, func(next item) bool {
		if wanted(next) {
			taken = append(taken, next)
		}
		return wanted(next)
	})
	in.requests -= len(taken)
	return taken
}

// next waits for an item. It reports false when the last client leaves.
func (in *inbox) next() (item, bool) {
	in.mu.Lock()
	defer in.mu.Unlock()
	for len(in.waiting) == 0 {
		in.arrived.Wait()
	}
	first := in.waiting[0]
	in.waiting, in.working = slices.Delete(in.waiting, 0, 1), first.startsTurn()
	in.stoppedShort = in.stoppedShort && !in.working
	if first.request != nil {
		in.requests--
	} else if first.client != nil {
		if in.clients--; in.clients == 0 {
			in.interrupt()
			return item{}, false
		}
	}
	return first, true
}

// setIdle comes before the end of a turn is told, so that a client who has heard of it finds the session idle.
func (in *inbox) setIdle() {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.working = false
}

func (in *inbox) isWorking() bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.working
}

func (in *inbox) isDetached() bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.detached
}

// whenIdle has the session's goroutine call run, and waits for that, unless the session is busy or closing.
func (in *inbox) whenIdle(run func()) (open, busy bool) {
	done := make(chan struct{})
	in.mu.Lock()
	open, busy = in.clients > 0, in.working || slices.ContainsFunc(in.waiting, item.startsTurn)
	if open && !busy {
		// It goes first, as the last client may be about to leave.
		in.waiting = slices.Insert(in.waiting, 0, item{run: func() { defer close(done); run() }})
		in.arrived.Signal()
		defer func() { <-done }()
	}
	in.mu.Unlock()
	return open, busy
}

// stopShort keeps prompts that only steer from starting a turn, which would have new limits. It reports whether any wait.
func (in *inbox) stopShort() bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	in.stoppedShort = true
	return slices.ContainsFunc(in.waiting, item.steers)
}

// steering takes the requests for the turn that runs under ctx. Those from after an interrupt wait for the next turn.
// A turn that has stopped short takes just the prompts that only steer.
func (in *inbox) steering(ctx context.Context) []item {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.stoppedShort {
		return in.take(item.steers)
	}
	return in.take(func(next item) bool { return next.request != nil && next.ctx.Done() == ctx.Done() })
}
