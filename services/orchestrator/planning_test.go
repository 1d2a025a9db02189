package orchestrator_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func (c *client) plan(text string) {
	c.send(&request{Request: &orchestratorv1.SessionRequest_Prompt{Prompt: &orchestratorv1.Prompt{Text: text, Plan: true}}})
}

func (c *client) approve() {
	c.send(&request{Request: &orchestratorv1.SessionRequest_Prompt{Prompt: &orchestratorv1.Prompt{Text: "go ahead", ApprovesPlan: true}}})
}

func (w *world) requireEmptyWorkspace() {
	w.t.Helper()
	if left, _ := os.ReadDir(w.options.GetSandbox().GetWorkspace()); len(left) > 0 {
		w.t.Fatalf("the workspace has %v", left)
	}
}

func TestPlanningChangesNothingUntilThePlanIsApproved(t *testing.T) {
	t.Parallel()
	tracker := mcp.NewServer(&mcp.Implementation{Name: "test", Version: "1"}, nil)
	for _, name := range []string{"look", "close"} {
		mcp.AddTool(tracker, &mcp.Tool{Name: name, Annotations: &mcp.ToolAnnotations{ReadOnlyHint: name == "look"}},
			func(context.Context, *mcp.CallToolRequest, struct{}) (*mcp.CallToolResult, any, error) {
				return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: "did " + name}}}, nil, nil
			})
	}
	remote := httptest.NewServer(mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return tracker }, nil))
	defer remote.Close()

	const refused = "until the user has approved"
	attempts := []struct {
		call reply
		want string
	}{
		{bash("touch made"), "Read-only file system"},
		{call("write_file", "path", "made", "content", "x"), refused},
		{call("delegate", "task", "make it", "write", true), refused},
		{call("bash", "command", "touch made", "background", true), "no job can start"},
		{call("job", "id", 1, "input", "touch made\n"), refused},
		{call("tracker__close"), refused},
		{call("tracker__look"), "did look"},
		{bash("echo looked"), "looked"},
	}
	var replies []reply
	for _, attempt := range attempts {
		replies = append(replies, attempt.call)
	}
	w := newWorld(t, llmtest.Options{Window: 64_000}, llmtest.InOrder(append(replies, reply{Text: "1. Make it."}, bash("touch made"), reply{Text: "made"})...)).withDocker()
	w.options.Until, w.options.McpServers = "test -e made", []*orchestratorv1.McpServer{{Name: "tracker", Url: remote.URL}}
	c := w.open()
	c.approve()
	contains(t, c.await("rejected").GetRejected(), "no plan to approve")
	c.plan("make it")
	equal(t, "a plan's check", c.ends(done).GetCheck() == nil, true)
	for i, attempt := range attempts {
		contains(t, c.results()[i], attempt.want)
	}
	w.requireEmptyWorkspace()
	equal(t, "the model is told to plan", w.lastStep().Contains("wants a plan first") && !w.lastStep().Contains("Planning is over,"), true)

	c.approve()
	equal(t, "the work's check", c.ends(done).GetCheck().GetPassed(), true)
	equal(t, "the model is told to work", w.lastStep().Contains("Planning is over,"), true)
	c.leave()
}

func TestPlanningOutlastsAResumeAndALateSteer(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{}, llmtest.InOrder(reply{Hang: true}, bash("touch a"), reply{Text: "1. Plan."}, bash("touch b"), reply{Text: "1. Plan anew."})).withDocker()
	c := w.open()
	c.plan("make it")
	w.awaitRequests("step", 1)
	c.interrupt()
	c.ends(interrupted)
	c.approve()
	contains(t, c.await("rejected").GetRejected(), "no plan to approve")
	c.leave()

	// Exit status 0 would say that this check had passed.
	w.options.Until = "false"
	c = w.open(c.id)
	contains(t, c.resume().ends(failed).GetReason(), "only plans")
	c.leave()

	w.options.Interactive = true
	c = w.open(c.id)
	c.resume().ends(done)
	c.steer("also b")
	c.ends(done)
	equal(t, "calls", len(c.results()), 2)
	w.requireEmptyWorkspace()
}

func TestPlanningNamesAJobThatStillRuns(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{}, llmtest.InOrder(call("bash", "command", "sleep 600", "background", true), reply{Text: "started"}, reply{Text: "1. Plan."})).withDocker()
	c := w.open()
	c.turn("serve", done)
	c.plan("and now?")
	c.ends(done)
	contains(t, c.notices(), `while the model plans: "sleep 600"`)
}

func TestAPromptThatPlansCannotSteerATurnThatWrites(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	held := bulky(1, 10)
	held.Wait = release
	w := newWorld(t, llmtest.Options{}, llmtest.InOrder(held, reply{Text: "finished"}))
	c := w.open()
	c.say("go")
	w.awaitRequests("step", 1)
	c.plan("only look")
	c.sync()
	close(release)
	contains(t, c.await("rejected").GetRejected(), "cannot begin or end during a turn")
	c.ends(done)
	equal(t, "the model read it", w.lastStep().Contains("only look"), false)
}

func TestTheLatestApprovedPlanSurvivesCompaction(t *testing.T) {
	t.Parallel()
	planOf := func(n int) string { return fmt.Sprintf("Plan %d begins. %s Plan %[1]d ends.", n, filler(400)) }
	for _, strategy := range []transcriptv1.Strategy{transcriptv1.Strategy_STRATEGY_SUMMARY, transcriptv1.Strategy_STRATEGY_PRUNE} {
		steps, summarize := 0, summarizing()
		w := newWorld(t, llmtest.Options{Window: 16_000}, func(sent llmtest.Request) reply {
			var n int
			if _, err := fmt.Sscanf(sent.Last().Text, "plan %d", &n); sent.Purpose != "step" {
				return summarize(sent)
			} else if err == nil {
				return reply{Text: planOf(n) + strings.Repeat(filler(4000), n/9)}
			}
			if steps++; steps%30 != 0 {
				return bulky(steps, 1200)
			}
			return reply{Text: "finished"}
		})
		w.options.Policy = &transcriptv1.Policy{Strategy: strategy}
		c := w.open()
		// Together they would not fit.
		for n := 1; n <= 4; n++ {
			c.plan(fmt.Sprint("plan ", n))
			c.ends(done)
			before := len(w.model.Requests("step"))
			c.approve()
			c.ends(done)
			for _, sent := range w.model.Requests("step")[before:] {
				equal(t, "the plan is in view", sent.Contains("I approve this plan of yours:\n\n"+planOf(n)), true)
			}
		}
		equal(t, "compactions", len(c.all("compaction")) >= 8, true)
		equal(t, "an earlier plan is in view", w.lastStep().Contains("yours:\n\nPlan 3"), false)
		equal(t, "the checkpoint names it", w.lastStep().Contains("the approved plan"), true)

		c.plan("plan 9")
		c.ends(done)
		c.approve()
		contains(t, c.await("rejected").GetRejected(), "ask for a shorter one")
	}
}
