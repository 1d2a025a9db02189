package sessionclient

import (
	"slices"
	"strconv"
	"strings"

	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// tracker pairs events with the requests of one stream. An event that has no request ID is paired by
// its kind: an older orchestrator echoes no IDs, and none has them for what it replays from the log.
type tracker struct {
	// prefix begins the IDs of this stream's requests.
	prefix string
	count  int
	// pending are the requests that may still be answered or rejected, oldest first.
	pending []*pending
	// inTurn is set while a `turn_end` is due.
	inTurn bool
	// recordsBefore is how many records the log had when the stream opened. They answer nothing.
	recordsBefore int32
}

type pending struct {
	*Request
	// mayBeLost is set if the connection broke after the request was sent.
	mayBeLost bool
}

func (t *tracker) add(request *Request) {
	t.count++
	request.Id = t.prefix + strconv.Itoa(t.count)
	// Between turns, no event would ever settle an interrupt.
	if request.GetInterrupt() == nil || t.working() {
		t.pending = append(t.pending, &pending{Request: request})
	}
}

// working reports whether a turn runs or has been asked for.
func (t *tracker) working() bool {
	return t.inTurn || slices.ContainsFunc(t.pending, func(p *pending) bool { return startsWork(p.Request) })
}

// receive gives an event the ID of the request that it answers, and returns the events to pass on.
func (t *tracker) receive(event *Event) (events []*Event) {
	if event.GetTurnEnd() != nil {
		events = t.rejectLost()
	}
	i := slices.IndexFunc(t.pending, func(p *pending) bool { return t.answers(event, p.Request) })
	if i >= 0 {
		event.RequestId = t.pending[i].GetId()
		t.inTurn = t.inTurn || startsWork(t.pending[i].Request) && event.GetRejected() == ""
		t.pending = slices.Delete(t.pending, i, i+1)
	}
	switch {
	case event.GetRejected() != "" && !strings.HasPrefix(event.GetRequestId(), t.prefix):
		// An older orchestrator tells every client of each rejection.
		return nil
	case event.GetTurnEnd() != nil:
		t.inTurn = false
		t.pending = slices.DeleteFunc(t.pending, func(p *pending) bool { return p.GetInterrupt() != nil || p.GetAnswer() != nil })
	case event.GetToolResult() != nil:
		t.pending = slices.DeleteFunc(t.pending, func(p *pending) bool { return p.GetAnswer() != nil })
	case isPrompt(event, transcriptv1.Origin_ORIGIN_UNSPECIFIED):
		t.inTurn = true
	}
	return append(events, event)
}

func (t *tracker) answers(event *Event, request *Request) bool {
	switch {
	case event.GetRequestId() != "":
		return event.GetRequestId() == request.GetId()
	case event.GetRecord() > 0 && event.GetRecord() <= t.recordsBefore:
		return false
	case event.GetRejected() != "":
		return true
	case request.GetPrompt() != nil:
		// A turn can fail before its prompt is stored.
		return isPrompt(event, transcriptv1.Origin_ORIGIN_UNSPECIFIED) || event.GetTurnEnd() != nil && !t.inTurn
	case request.GetPin() != nil:
		return isPrompt(event, transcriptv1.Origin_ORIGIN_PIN)
	case request.GetCommand() != nil:
		return event.GetPrompt().GetCommand() != ""
	case request.GetConfigure() != nil:
		return event.GetConfigured() != nil
	case request.GetCompact() != nil:
		return event.GetCompactionSkipped() != "" || event.GetCompaction().GetTrigger() == transcriptv1.Trigger_TRIGGER_MANUAL
	case request.GetResume() != nil:
		// A resume has no answer of its own, so the first sign of work stands for one.
		return event.GetNotice() == ""
	}
	return false
}

func isPrompt(event *Event, origin transcriptv1.Origin) bool {
	return event.GetPrompt() != nil && event.GetPrompt().GetOrigin() == origin
}

// connectionBroke marks what was sent and not answered. It returns the interrupts among that, which are safe to send twice.
func (t *tracker) connectionBroke(unsent []*Request) (again []*Request) {
	for _, p := range t.pending {
		switch {
		case slices.Contains(unsent, p.Request):
		case p.GetInterrupt() != nil:
			again = append(again, p.Request)
		case p.GetAnswer() == nil && p.GetResume() == nil:
			p.mayBeLost = true
		}
	}
	return again
}

// rejectLost gives up, at the end of a turn, on the requests that a broken connection swallowed.
// Otherwise the end of an earlier turn would pass for the answer to a lost prompt.
func (t *tracker) rejectLost() (rejections []*Event) {
	t.pending = slices.DeleteFunc(t.pending, func(p *pending) bool {
		if p.mayBeLost {
			why := "the connection broke before the request was answered; send it again"
			if p.GetPrompt() != nil {
				why = "the connection broke before the prompt was stored; send it again"
			}
			rejections = append(rejections, &Event{RequestId: p.GetId(), Event: &orchestratorv1.SessionResponse_Rejected{Rejected: why}})
		}
		return p.mayBeLost
	})
	return rejections
}
