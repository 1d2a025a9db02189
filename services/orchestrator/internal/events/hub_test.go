package events

import (
	"testing"

	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

func TestAClientFarBehindIsServedFromTheLog(t *testing.T) {
	const records = 10 * maxBacklog
	hub := NewHub(3)
	client := hub.Subscribe(1)
	for number := int32(4); number <= records; number++ {
		hub.Publish(Notice("chatter"))
		hub.Publish(&Event{Record: number})
	}
	hub.Publish(&Event{Event: &orchestratorv1.SessionResponse_TurnEnd{TurnEnd: &orchestratorv1.TurnEnd{}}})
	hub.Close()
	if len(client.queue) > maxBacklog+2 {
		t.Errorf("%d events wait", len(client.queue))
	}

	next, ended := int32(2), false
	replay := func(first, last int32) error {
		if first != next || ended {
			t.Fatalf("record %d came in place of %d", first, next)
		}
		next = last + 1
		return nil
	}
	err := client.Forward(t.Context(), func(event *Event) error {
		if ended = event.GetTurnEnd() != nil; event.GetRecord() > 0 {
			return replay(event.GetRecord(), event.GetRecord())
		}
		return nil
	}, replay)
	if err != nil || next != records+1 || !ended {
		t.Errorf("it got to record %d, with the turn's end %v: %v", next-1, ended, err)
	}
}
