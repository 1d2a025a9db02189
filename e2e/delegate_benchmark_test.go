package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/protobuf/encoding/protojson"

	"github.com/longhaul/longhaul/internal/dockertest"
	"github.com/longhaul/longhaul/internal/llm/llmtest"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// timeRun times a whole run in a new folder, from launch to exit, and gives its standard output.
func timeRun(b *testing.B, model *llmtest.Server, args ...string) (time.Duration, string) {
	command := exec.Command(binary(b, "agentctl"), append([]string{"run", "--base-url", model.URL, "--model", model.Model(0).GetName(), "--image", dockertest.Debian}, args...)...)
	command.Dir, command.Env = dockertest.Workspace(b), []string{"PATH=" + os.Getenv("PATH"), "DOCKER_HOST=" + os.Getenv("DOCKER_HOST"), "HOME=" + b.TempDir()}
	began := time.Now()
	result := finish(b, command)
	if result.status != 0 {
		b.Fatal(result.stderr)
	}
	return time.Since(began), result.stdout
}

func delegation(part int) llmtest.Call {
	return llmtest.Call{Name: "delegate", Arguments: fmt.Sprintf(`{"task": "Read part %d. %s"}`, part, strings.Repeat("Look for this and that. ", 30))}
}

func stepsIn(r llmtest.Request) (steps int) {
	for _, message := range r.Messages {
		steps += len(message.Calls)
	}
	return steps
}

// BenchmarkFourReaders times four children of ten commands each, called in one reply and in four. A child's request takes half a second.
func BenchmarkFourReaders(b *testing.B) {
	dockertest.Require(b)
	serve := func(perReply int) *llmtest.Server {
		return llmtest.Serve(b, llmtest.Options{Window: 128_000}, func(r llmtest.Request) (reply llmtest.Reply) {
			switch steps := stepsIn(r); {
			case r.Purpose == "step" && steps < 4:
				for i := range perReply {
					reply.Calls = append(reply.Calls, delegation(steps+i))
				}
				return reply
			case r.Purpose != "delegate":
				return llmtest.Reply{Text: "Done."}
			case steps < 10:
				reply = chatCall("", "bash", map[string]any{"command": fmt.Sprintf("seq %d 400", steps)})
			}
			reply.Text, reply.Delay = "Reading.", time.Second/2
			return reply
		})
	}
	var atOnce, inTurn []time.Duration
	for b.Loop() {
		together, _ := timeRun(b, serve(4), "Read.")
		apart, _ := timeRun(b, serve(1), "Read.")
		atOnce, inTurn = append(atOnce, together), append(inTurn, apart)
	}
	median := func(times []time.Duration) float64 {
		return slices.Sorted(slices.Values(times))[len(times)/2].Seconds()
	}
	b.ReportMetric(median(atOnce), "s-at-once")
	b.ReportMetric(median(inTurn), "s-in-turn")
	b.ReportMetric(median(inTurn)/median(atOnce), "times-as-fast")
}

// BenchmarkBillOfChildren prices 300 commands, each of which prints about 1,000 tokens, in one context and as ten children.
func BenchmarkBillOfChildren(b *testing.B) {
	dockertest.Require(b)
	prices := &transcriptv1.Prices{Input: 3, CachedInput: 0.3, CacheWrite: 3.75, Output: 15}
	for _, window := range []int{32_000, 200_000} {
		for _, children := range []int{0, 10} {
			b.Run(fmt.Sprintf("window=%d/children=%d", window, children), func(b *testing.B) {
				for b.Loop() {
					billOfChildren(b, llmtest.Options{Model: "claude-test", Window: window, Prices: prices}, children)
				}
			})
		}
	}
}

func billOfChildren(b *testing.B, options llmtest.Options, children int) {
	const steps = 300
	report := strings.Repeat("This is what was found in the part. ", 60)
	var taken, delegated atomic.Int32
	model := llmtest.Serve(b, options, func(r llmtest.Request) llmtest.Reply {
		switch {
		case r.Purpose == "summary":
			return llmtest.Reply{Text: "## Goal\nRead all parts.\n\n## Progress\n" + report + "\n\n## Next steps\nRead on."}
		case r.Purpose == "step" && int(delegated.Load()) < children:
			return llmtest.Reply{Calls: []llmtest.Call{delegation(int(delegated.Add(1)))}}
		case r.Purpose == "title", taken.Load() == steps, children > 0 && int(taken.Load()) == int(delegated.Load())*steps/children:
			return llmtest.Reply{Text: report}
		}
		return chatCall("", "bash", map[string]any{"command": fmt.Sprintf("yes 'line of step %d' | head -n 166", taken.Add(1))})
	})
	_, events := timeRun(b, model, "--json", "--api", "anthropic", "Read all parts.")
	if taken.Load() != steps {
		b.Fatalf("%d commands ran", taken.Load())
	}
	var totals *transcriptv1.Totals
	for line := range strings.Lines(events) {
		if event := new(sessionEvent); (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal([]byte(line), event) == nil && event.GetTurnEnd() != nil {
			totals = event.GetTurnEnd().GetTotals()
		}
	}
	b.ReportMetric(float64(totals.GetRequests()), "requests")
	b.ReportMetric(float64(len(model.Requests("summary"))), "summaries")
	b.ReportMetric(float64(totals.GetInputTokens())/1e6, "M-input")
	b.ReportMetric(totals.GetCostUsd(), "USD")
}
