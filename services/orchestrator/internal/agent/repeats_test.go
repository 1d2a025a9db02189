package agent

import (
	"testing"
	"time"

	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func TestOnlyLongWaitsForAJobMayGoOnForHours(t *testing.T) {
	for line, want := range map[string]bool{
		"[job 5 is still running after 10m0s]": false,
		"[job 5 is still running after 1s]":    true,
		"[job 5 is still running]":             true,
		"[job 5 exited with code 0]":           true,
	} {
		var d RepeatDetector
		stuck := false
		for range 20 {
			d.lastFresh = d.lastFresh.Add(-10 * time.Minute)
			stuck = d.isStuck([]*transcriptv1.ToolCall{{Name: transcript.ToolJob}}, []*transcriptv1.Message{{ToolName: transcript.ToolJob, Text: "[no new output]\n" + line}})
		}
		if stuck != want {
			t.Errorf("after hours of %q, stuck is %t", line, stuck)
		}
	}
}
