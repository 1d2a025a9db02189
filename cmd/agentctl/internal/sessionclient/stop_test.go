package sessionclient

import (
	"testing"

	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

func TestAStreamThatWasStoppedBeforeItOpenedNeverOpens(t *testing.T) {
	stream := Client{}.NewStream(t.Context(), &orchestratorv1.Open{})
	stream.Stop()
	if events := stream.track(&Event{Event: &orchestratorv1.SessionResponse_Opened{Opened: &orchestratorv1.Opened{}}}); len(events) > 0 {
		t.Errorf("an `opened` that was already on its way was passed on: %v", events)
	}
}
