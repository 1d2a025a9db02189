package orchestrator_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

// byPurpose plays the parent's steps in order, and gives all other requests to a script.
func byPurpose(others script, steps ...reply) script {
	parent := llmtest.InOrder(steps...)
	return func(sent llmtest.Request) reply {
		if sent.Purpose == "step" {
			return parent(sent)
		}
		return others(sent)
	}
}

func together(replies ...reply) (all reply) {
	for _, one := range replies {
		all.Calls = append(all.Calls, one.Calls...)
	}
	return all
}

// obeying is a child that runs its task as a command, and answers with what that printed.
func obeying(sent llmtest.Request) reply {
	if sent.Last().Role == "tool" {
		return reply{Text: "saw: " + sent.Last().Text}
	}
	return bash(sent.Last().Text)
}

func (c *client) children() (ended []*transcriptv1.Session) {
	for _, e := range c.all("tool_result") {
		if child := e.GetToolResult().GetChild(); child != nil {
			ended = append(ended, child)
		}
	}
	return ended
}

func TestAChildGetsTheInstructionsThePinsAndItsTaskAlone(t *testing.T) {
	t.Parallel()
	prices := &transcriptv1.Prices{Input: 1, CachedInput: 1, Output: 1}
	w := newWorld(t, llmtest.Options{}, byPurpose(obeying, call("delegate", "task", "echo found it"), reply{Text: "ok"})).withDocker()
	w.options.Instructions, w.options.Interactive = []*orchestratorv1.Instructions{{Name: "AGENTS.md", Text: "Use tabs."}}, true
	w.options.Model.Prices, w.options.Until = prices, "true"
	c := w.open()
	c.send(&request{Request: &orchestratorv1.SessionRequest_Pin{Pin: &orchestratorv1.Pin{Text: "Never push."}}})
	end := c.turn("the parent's prompt", done)

	sent := w.model.Requests("delegate")[0]
	equal(t, "instructions and pins", sent.Contains("Use tabs.") && sent.Contains("Never push."), true)
	equal(t, "the parent's words", sent.Contains("the parent's prompt"), false)
	for _, tool := range []string{"delegate", "write_file", "edit_file", "ask_user", "give_up"} {
		equal(t, tool+" is offered", slices.Contains(sent.Tools, tool), false)
	}
	equal(t, "the result", strings.TrimSpace(c.results()[0]), "saw: found it")

	child := c.children()[0]
	equal(t, "title", child.GetTitle(), "echo found it")
	equal(t, "the child's requests", child.GetTotals().GetRequests(), 2)
	equal(t, "the turn's requests", end.GetTotals().GetRequests(), 4)
	equal(t, "the turn's steps", end.GetSteps(), 2)
	equal(t, "the stored requests", w.session(c.id).GetSession().GetTotals().GetRequests(), 4)
	progress := c.all("child")
	equal(t, "its call is shown", slices.ContainsFunc(progress, func(e *event) bool { return e.GetChild().GetToolCall().GetName() == "bash" }), true)
	last := progress[len(progress)-1].GetChild().GetSession()
	equal(t, "its end is shown", last.GetOutcome() == done && last.GetLastTurn().GetSteps() == 2 && last.GetTotals().GetCostUsd() > 0, true)
	equal(t, "only the parent's replies are events", len(c.all("reply")), 2)

	_, err := w.tryOpen(child.GetId())
	equal(t, "opening a child", status.Code(err), codes.FailedPrecondition)
}

func TestReadersCannotWriteAndWritersShareTheSandbox(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{}, byPurpose(obeying, together(
		bash("echo parent >/tmp/mark"),
		call("delegate", "task", "cat /tmp/mark; echo written >file", "write", true),
		call("delegate", "task", "cat file; echo changed >file"),
	), reply{Text: "ok"})).withDocker()
	c := w.open()
	c.turn("go", done)
	contains(t, c.results()[1], "saw: parent")
	contains(t, c.results()[2], "written", "Read-only file system")
	content, err := os.ReadFile(filepath.Join(w.options.Sandbox.Workspace, "file"))
	check(t, err)
	equal(t, "the file", string(content), "written\n")
}

func TestHowManyChildrenRunAtOnce(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		write       bool
		slots, want int
	}{"readers": {want: 4}, "writers": {write: true, want: 1}, "one slot": {slots: 1, want: 1}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var calls []reply
			for i := range 6 {
				calls = append(calls, call("delegate", "task", fmt.Sprint("part ", i), "write", test.write))
			}
			// No child gets a reply before as many as should run at once have asked.
			var asked atomic.Int32
			enough := make(chan struct{})
			w := newWorld(t, llmtest.Options{Slots: test.slots, Window: 64_000}, byPurpose(func(sent llmtest.Request) reply {
				if int(asked.Add(1)) == test.want {
					close(enough)
				}
				return reply{Text: "did " + sent.Last().Text, Wait: enough}
			}, together(calls...), reply{Text: "ok"})).withDocker()
			c := w.open()
			c.turn("go", done)
			equal(t, "results", strings.Join(c.results(), ","), "did part 0,did part 1,did part 2,did part 3,did part 4,did part 5")
			running, most := map[string]bool{}, 0
			for _, e := range c.all("child") {
				if child := e.GetChild().GetSession(); child.GetInUse() {
					running[child.GetId()] = true
				} else {
					delete(running, child.GetId())
				}
				most = max(most, len(running))
			}
			equal(t, "at once", most, test.want)
		})
	}
}

func TestAFailedChildGivesWhatItHadSoFar(t *testing.T) {
	t.Parallel()
	first := bash("echo in parser.go")
	first.Text = "The bug is near."
	w := newWorld(t, llmtest.Options{}, byPurpose(llmtest.InOrder(first, reply{Status: 400, Error: "no such luck"}),
		call("delegate", "task", "find the bug"), reply{Text: "ok"})).withDocker()
	c := w.open()
	c.turn("go", done)
	contains(t, c.results()[0], "did not finish", "no such luck", "The bug is near.", "→ in parser.go")
	equal(t, "outcome", c.children()[0].GetOutcome(), failed)
}

// endless is a child that never answers.
func endless() script {
	var steps atomic.Int32
	return func(llmtest.Request) reply { return bulky(int(steps.Add(1)), 20) }
}

func TestATreeHasOneBudgetAndStopsTogether(t *testing.T) {
	t.Parallel()
	two := together(call("delegate", "task", "one"), call("delegate", "task", "two"))
	w := newWorld(t, llmtest.Options{}, byPurpose(endless(), two)).withDocker()
	w.options.MaxSteps = new(int32(9))
	c := w.open()
	contains(t, c.turn("go", incomplete).GetReason(), "Options.max_steps")
	equal(t, "requests", len(w.model.Requests()), 9)
	contains(t, c.results()[1], "did not finish", "Options.max_steps")

	w.options.MaxSteps, w.options.MaxCostUsd, w.options.Model.Prices = nil, 2, &transcriptv1.Prices{Input: 100, CachedInput: 100, Output: 100}
	end := w.open().turn("go", incomplete)
	contains(t, end.GetReason(), "Options.max_cost_usd")
	// Each of the two may have one request under way.
	if cost := end.GetTotals().GetCostUsd(); cost < 2 || cost > 2.6 {
		t.Errorf("it stopped at $%v", cost)
	}

	w.options.MaxCostUsd = 0
	before := len(w.model.Requests("delegate"))
	c = w.open()
	c.say("go")
	w.awaitRequests("delegate", before+10)
	c.interrupt()
	c.ends(interrupted)
	for i, child := range c.children() {
		equal(t, "outcome", child.GetOutcome(), interrupted)
		contains(t, c.results()[i], "What it had so far")
	}
	equal(t, "children", len(c.children()), 2)
}

func TestAReaderThatNeverBeganIsSaidNotToHaveRun(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{}, byPurpose(llmtest.InOrder(reply{Hang: true}), together(slices.Repeat([]reply{call("delegate", "task", "look")}, 5)...))).withDocker()
	c := w.open()
	c.say("go")
	w.awaitRequests("delegate", 4)
	c.interrupt()
	c.ends(interrupted)
	contains(t, c.results()[4], "not run")
}

func TestDelegateIsOfferedOnlyWhereItApplies(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{}, llmtest.InOrder(reply{Text: "ok"})).withDocker()
	for _, test := range []struct {
		window       int32
		off, offered bool
	}{{32_000, false, true}, {31_999, false, false}, {128_000, true, false}} {
		w.options.Model.ContextWindow, w.options.WithoutDelegate = test.window, test.off
		w.open().turn("go", done)
		equal(t, fmt.Sprint(test), slices.Contains(w.lastStep().Tools, "delegate"), test.offered)
	}
}

func TestAParentFindsItsChildrensWordsAndNoOthers(t *testing.T) {
	t.Parallel()
	var stranger atomic.Value
	hit := regexp.MustCompile(`session (\w+), message (\d+) \(bash result\)`)
	w := newWorld(t, llmtest.Options{}, func(sent llmtest.Request) reply {
		found := hit.FindStringSubmatch(sent.Last().Text)
		switch last := sent.Last(); {
		case sent.Purpose == "delegate" && last.Role == "user":
			return bash("echo port | tr a-z A-Z | sed 's/$/ quokka 8443/'")
		case sent.Purpose == "delegate", last.Text == "stranger", strings.Contains(last.Text, "none of your"):
			return reply{Text: "nothing to say"}
		case last.Text == "go":
			return call("delegate", "task", "look")
		case last.Text == "nothing to say":
			return call("history_search", "query", "PORT quokka 8443")
		case found != nil && !strings.Contains(last.Text, "bytes"):
			return call("history_read", "session", found[1], "message", found[2])
		}
		return call("history_read", "session", stranger.Load(), "message", 3)
	}).withDocker()
	other := w.open()
	other.turn("stranger", done)
	stranger.Store(other.id)
	c := w.open()
	c.turn("go", done)
	contains(t, c.results()[2], "PORT quokka 8443", c.children()[0].GetId())
	contains(t, c.results()[3], "none of your sub-agents")
}

func TestChildrenAndJobsAreInEveryCheckpoint(t *testing.T) {
	t.Parallel()
	steps := []reply{together(call("delegate", "task", "map the parser"), call("delegate", "task", "map the lexer"), call("bash", "command", "sleep 1234", "background", true))}
	for i := range 40 {
		steps = append(steps, bulky(i, 2000))
	}
	var once sync.Once
	w := newWorld(t, llmtest.Options{Window: 32_000}, byPurpose(func(sent llmtest.Request) (answer reply) {
		if sent.Purpose != "delegate" {
			return summary("")
		}
		answer.Text = "mapped"
		once.Do(func() { answer = reply{Status: 400} })
		return answer
	}, append(steps, reply{Text: "ok"})...)).withDocker()
	c := w.open()
	c.turn("go", done)
	compactions := c.all("compaction")
	if len(compactions) < 2 {
		t.Fatalf("%d compactions", len(compactions))
	}
	for _, e := range compactions {
		equal(t, "children", len(e.GetCompaction().GetCheckpoint().GetChildren()), 2)
		contains(t, e.GetCompaction().GetRendered().GetText(), "map the parser", "map the lexer", ", done,", "did not finish", c.children()[0].GetId(), ": sleep 1234")
	}
}
