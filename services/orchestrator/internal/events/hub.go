package events

import (
	"context"
	"sync"

	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

// maxBacklog is how many events wait for a client. Past it, the client is served from the log.
const maxBacklog = 1024

// Hub queues a session's events for each client, so that no client can slow the session.
type Hub struct {
	mu            sync.Mutex
	subscriptions map[*Subscription]bool
	lastRecord    int32
	// ended is the last turn's end, until another turn begins.
	ended  *Event
	closed bool
}

// Subscription is one client's queue.
type Subscription struct {
	hub   *Hub
	wake  chan struct{}
	queue []entry
	ended bool
}

// entry is an event, or else a range of records whose events were not kept.
type entry struct {
	event       *Event
	first, last int32
}

// NewHub makes the hub of a log that has lastRecord records so far.
func NewHub(lastRecord int32) *Hub {
	return &Hub{subscriptions: map[*Subscription]bool{}, lastRecord: lastRecord}
}

// Publish queues an event for every client, and never waits.
func (h *Hub) Publish(event *Event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lastRecord = max(h.lastRecord, event.GetRecord())
	if event.GetTurnEnd() != nil {
		h.ended = event
	}
	for subscription := range h.subscriptions {
		subscription.push(event)
	}
}

// TurnBegan forgets the last turn's end, which a client that attaches now would take for the end of this one.
func (h *Hub) TurnBegan() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.ended = nil
}

// Subscribe queues the events of the records after `after`, then the end of the
// turn if it has ended, then all that is published from now on.
func (h *Hub) Subscribe(after int32) *Subscription {
	h.mu.Lock()
	defer h.mu.Unlock()
	s := &Subscription{hub: h, wake: make(chan struct{}, 1), ended: h.closed}
	if after < h.lastRecord {
		s.queue = append(s.queue, entry{first: max(after, 0) + 1, last: h.lastRecord})
	}
	if h.ended != nil {
		s.queue = append(s.queue, entry{event: h.ended})
	}
	h.subscriptions[s] = true
	return s
}

// Close ends every subscription after what it has queued.
func (h *Hub) Close() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.closed = true
	for subscription := range h.subscriptions {
		subscription.end()
	}
}

// Send queues an event for this client alone.
func (s *Subscription) Send(event *Event) {
	s.hub.mu.Lock()
	defer s.hub.mu.Unlock()
	if !s.ended {
		s.push(event)
	}
}

func (s *Subscription) push(event *Event) {
	switch number := event.GetRecord(); {
	case len(s.queue) < maxBacklog || isReplyToClient(event):
		s.queue = append(s.queue, entry{event: event})
	case number > 0 && s.queue[len(s.queue)-1].event == nil:
		s.queue[len(s.queue)-1].last = number
	case number > 0:
		s.queue = append(s.queue, entry{first: number, last: number})
	}
	s.signal()
}

// isReplyToClient reports whether a client may be waiting for an event that the log cannot give back.
func isReplyToClient(event *Event) bool {
	switch event.GetEvent().(type) {
	case *orchestratorv1.SessionResponse_TurnEnd, *orchestratorv1.SessionResponse_CompactionSkipped,
		*orchestratorv1.SessionResponse_Configured, *orchestratorv1.SessionResponse_Rejected, *orchestratorv1.SessionResponse_Question:
		return true
	}
	return event.GetRequestId() != ""
}

func (s *Subscription) signal() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

// End lets Forward return after what is queued.
func (s *Subscription) End() {
	s.hub.mu.Lock()
	defer s.hub.mu.Unlock()
	s.end()
}

func (s *Subscription) end() {
	s.ended = true
	delete(s.hub.subscriptions, s)
	s.signal()
}

// Forward sends the events in order until the subscription or ctx ends. It calls
// replay to send those of a range of records from the log.
func (s *Subscription) Forward(ctx context.Context, send func(*Event) error, replay func(first, last int32) error) error {
	defer s.End()
	for {
		s.hub.mu.Lock()
		batch, ended := s.queue, s.ended
		s.queue = nil
		s.hub.mu.Unlock()
		for _, next := range batch {
			var err error
			if next.event != nil {
				err = send(next.event)
			} else {
				err = replay(next.first, next.last)
			}
			if err != nil {
				return err
			}
		}
		if ended {
			return nil
		}
		select {
		case <-s.wake:
		case <-ctx.Done():
			return ctx.Err()
		}
	}
}
