package agent

import (
	"context"
	"crypto/sha256"
	"fmt"
	"regexp"
	"sync"

	"github.com/longhaul/longhaul/internal/transcript"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

const (
	// A step is stale when it has been taken this often, with the same results.
	staleAt = 3
	// This many stale steps in a row earn a warning, and as many more end the turn.
	staleRun = 4
	// This many fresh steps clear the record.
	forgiveAfter = 50
)

// varying matches what differs between two runs of one command: timings, and the pointer in a capped result.
var varying = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`\d[\d.]* ?(?:[nµum]?s|seconds)\b|"message":\d+`)
})

// circles notices a model that repeats itself. It outlives compactions, which is when a model forgets.
type circles struct {
	seen         map[[sha256.Size]byte]int
	stale, fresh int
	warned       bool
}

type verdict int

const (
	goOn verdict = iota
	warn
	stop
)

func (c *circles) observe(calls []*transcriptv1.ToolCall, results []*transcriptv1.Message) verdict {
	if c.seen == nil {
		c.seen = map[[sha256.Size]byte]int{}
	}
	step := signature(calls, results)
	if c.seen[step]++; c.seen[step] < staleAt {
		c.stale = 0
		if c.seen[step] == 1 {
			c.fresh++
		}
		c.warned = c.warned && c.fresh < forgiveAfter
		return goOn
	}
	if c.stale++; c.stale < staleRun {
		return goOn
	}
	if c.warned {
		return stop
	}
	c.stale, c.fresh, c.warned = 0, 0, true
	return warn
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

func (s *Session) watchForCircles(ctx context.Context, calls []*transcriptv1.ToolCall, results []*transcriptv1.Message) error {
	switch s.turn.circles.observe(calls, results) {
	case warn:
		s.notify("the model is repeating itself, and has been told so")
		return s.add(ctx, transcript.Notice("You are going in circles: your last steps repeat earlier ones, with the same results. "+
			"Try something different, or stop and say what blocks you. If this goes on, the run will be stopped."))
	case stop:
		return incomplete("the model went in circles: it kept repeating the same steps with the same results, even after a warning")
	default:
		return nil
	}
}
