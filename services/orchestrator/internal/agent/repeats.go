package agent

import (
	"context"
	"crypto/sha256"
	"fmt"
	"regexp"
	"slices"
	"sync"
	"time"

	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
	"github.com/longhaul/longhaul/services/orchestrator/internal/history"
	"github.com/longhaul/longhaul/services/orchestrator/internal/outcome"
	"github.com/longhaul/longhaul/services/orchestrator/internal/tools"
)

const (
	// A step is stale when it has been taken this often, with the same results.
	staleAt = 3
	// This many stale steps in a row earn a warning, and as many more end the turn.
	staleRun = 4
	// This many fresh steps clear the record.
	forgiveAfter = 50
	// maxPolling is how long a model may poll a job that shows no change.
	maxPolling = time.Hour
)

// varying matches what differs between two runs of one command: timings, and the pointer in a capped result.
var varying = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\d[\d.]* ?(?:[nµum]?s|seconds)\b|"message":\d+`)
})

// sleeping matches a command that waits for a second or more.
var sleeping = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?:\b|\\n)sleep\s+[1-9]`) })

// RepeatDetector notices a model that repeats itself. It outlives compactions,
// which is when a model forgets. Its zero value is ready to use.
type RepeatDetector struct {
	seen         map[[sha256.Size]byte]int
	stale, fresh int
	warned       bool
	// lastFresh is the time of the latest step that had a new result.
	lastFresh time.Time
}

// Observe takes note of a step. It warns the model once, and gives an outcome.Limit if that did not help.
func (d *RepeatDetector) Observe(ctx context.Context, h *history.History, calls []*transcriptv1.ToolCall, results []*transcriptv1.Message) error {
	if !d.isStuck(calls, results) {
		return nil
	}
	if d.warned {
		return outcome.Limit("the model went in circles: it kept repeating the same steps with the same results, even after a warning")
	}
	d.stale, d.fresh, d.warned = 0, 0, true
	h.Events.Notify("the model is repeating itself, and has been told so")
	return h.Add(ctx, transcript.Notice("You are going in circles: your last steps repeat earlier ones, with the same results. "+
		"Try something different, or stop and say what blocks you. If this goes on, the run will be stopped."))
}

func (d *RepeatDetector) isStuck(calls []*transcriptv1.ToolCall, results []*transcriptv1.Message) bool {
	if d.seen == nil {
		d.seen = map[[sha256.Size]byte]int{}
	}
	step := signature(calls, results)
	if d.seen[step]++; d.seen[step] == 1 {
		d.fresh, d.lastFresh = d.fresh+1, time.Now()
		d.warned = d.warned && d.fresh < forgiveAfter
	}
	polls := slices.ContainsFunc(calls, func(call *transcriptv1.ToolCall) bool {
		return call.GetName() == transcript.ToolBash && sleeping().MatchString(call.GetArguments())
	})
	for _, result := range results {
		runs, waited := tools.JobStillRuns(result)
		if polls = polls || runs; waited >= time.Minute {
			// A model that waits this long at a time knows that the job is slow, and spends little.
			d.lastFresh = time.Now()
		}
	}
	if d.stale++; d.seen[step] < staleAt || polls && time.Since(d.lastFresh) < maxPolling {
		d.stale = 0
	}
	return d.stale >= staleRun
}

// signature looks at the ends of each result, which tell results apart at a cost that does not grow with them.
func signature(calls []*transcriptv1.ToolCall, results []*transcriptv1.Message) [sha256.Size]byte {
	const end = 1000
	var text []byte
	for _, call := range calls {
		text = fmt.Appendf(text, "%s\x00%s\x00", call.GetName(), call.GetArguments())
	}
	for _, result := range results {
		ends := transcript.Head(result.GetText(), end) + transcript.Tail(result.GetText(), end)
		if len(result.GetText()) <= 2*end {
			ends = result.GetText()
		}
		text = fmt.Appendf(text, "%s\x00", varying().ReplaceAllLiteralString(ends, ""))
	}
	return sha256.Sum256(text)
}
