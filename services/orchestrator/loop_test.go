package orchestrator_test

import (
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func TestMistakenCallsComeBackAsResults(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{}, llmtest.InOrder(reply{Calls: []llmtest.Call{
		{Name: "teleport", Arguments: `{}`},
		{Name: "bash", Arguments: `{"command": ls}`},
		{Name: "write_file", Arguments: `{"path":"a"}`},
		{Name: "read_file", Arguments: `{"path":7}`},
	}}, reply{Text: "sorry"}))
	c := w.open()
	equal(t, "answer", c.turn("go", done).GetAnswer(), "sorry")
	for i, want := range []string{`no tool "teleport"`, "no JSON object", `"content" is missing`, `"path" cannot be a JSON number`} {
		contains(t, w.lastStep().Messages[2+i].Text, want)
	}
}

func TestStepLimitCanBeResumed(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{}, working(3, 10, nil))
	w.options.MaxSteps = proto.Int32(2)
	c := w.open()
	contains(t, c.turn("go", incomplete).GetReason(), "Options.max_steps")
	c.leave()

	w.restart()
	c = w.open(c.id[:6])
	equal(t, "answer", c.resume().ends(done).GetAnswer(), "finished")
	equal(t, "answer of a finished turn", c.resume().ends(done).GetAnswer(), "finished")
	steps := w.model.Requests("step")
	equal(t, "requests", len(steps), 4)
	if steps[2].Cached < steps[1].Tokens-10 {
		t.Errorf("the resumed step found %d tokens in the cache, of the %d before it", steps[2].Cached, steps[1].Tokens)
	}
}

func TestUnexpectedEndsFailAndAreNamed(t *testing.T) {
	t.Parallel()
	for _, reason := range []string{"content_filter", "something_new"} {
		w := newWorld(t, llmtest.Options{}, llmtest.InOrder(reply{Events: []string{
			`{"choices":[{"index":0,"delta":{"content":"I"},"finish_reason":"` + reason + `"}]}`, "[DONE]",
		}}))
		contains(t, w.open().turn("go", failed).GetReason(), reason)
	}
}

func TestCutOffCallIsNeverRun(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{}, llmtest.InOrder(
		reply{Length: true, Calls: []llmtest.Call{{Name: "bash", Arguments: `{"command":"rm -rf /workspace/bu`}}}, reply{Text: "ok"}))
	c := w.open()
	c.turn("go", done)
	equal(t, "calls", len(c.all("tool_call")), 0)
	contains(t, w.lastStep().Last().Text, "bash", "smaller pieces")
}

func TestEndlessEmptyRepliesFail(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{}, llmtest.InOrder(reply{Text: " "}))
	contains(t, w.open().turn("go", failed).GetReason(), "empty")
	equal(t, "requests", len(w.model.Requests("step")), 3)
}

func TestPassingFaultsLeaveNoDuplicate(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{}, llmtest.InOrder(
		reply{Status: http.StatusTooManyRequests, Error: "slow down", RetryAfter: time.Second},
		reply{Text: "half of an", Cut: true}, reply{Text: "the answer"}))
	c := w.open()
	equal(t, "answer", c.turn("go", done).GetAnswer(), "the answer")
	equal(t, "retries", len(c.all("retry")), 2)
	equal(t, "replies", len(c.all("reply")), 1)
}

func TestLastingFaultsEndTheTurn(t *testing.T) {
	t.Parallel()
	for status, want := range map[int]transcriptv1.Outcome{http.StatusServiceUnavailable: incomplete, http.StatusUnauthorized: failed} {
		w := newWorld(t, llmtest.Options{}, llmtest.InOrder(reply{Status: status, Error: "its own words"}))
		w.config.RetryPatience = time.Millisecond
		w.restart()
		contains(t, w.open().turn("go", want).GetReason(), "its own words")
	}
}

func TestCostLimit(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{}, working(50, 100, nil))
	w.options.MaxCostUsd, w.options.MaxSteps = 0.5, proto.Int32(10)
	c := w.open()
	contains(t, c.turn("go", incomplete).GetReason(), "Options.max_steps")
	contains(t, c.notices(), "cannot be enforced")

	w.options.Model.Prices = &transcriptv1.Prices{Input: 100, CachedInput: 100, Output: 100}
	end := w.open().turn("go", incomplete)
	contains(t, end.GetReason(), "Options.max_cost_usd")
	if cost := end.GetTotals().GetCostUsd(); cost < 0.5 || cost > 0.7 {
		t.Errorf("it stopped at $%v", cost)
	}
}

func TestCirclesAreToldOnceAndThenStopped(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{Window: 8000}, func(sent llmtest.Request) reply {
		if sent.Purpose == "summary" {
			return summary("the same")
		}
		return bulky(1, 1200)
	})
	c := w.open()
	contains(t, c.turn("go", incomplete).GetReason(), "circles")
	equal(t, "warnings", strings.Count(c.notices(), "repeating itself"), 1)
	if len(c.all("compaction")) == 0 {
		t.Error("no compaction came between the repeats")
	}
}

func TestSteeringArrivesAtTheNextStep(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	first := bulky(1, 10)
	first.Wait = release
	w := newWorld(t, llmtest.Options{}, llmtest.InOrder(first, reply{Text: "ok"}))
	c := w.open()
	c.say("go")
	w.awaitRequests("step", 1)
	c.say("use tabs")
	c.sync()
	close(release)
	c.ends(done)
	equal(t, "last message", w.lastStep().Last().Text, "use tabs")
	equal(t, "requests", len(w.model.Requests("step")), 2)
}

func TestInterruptLeavesAValidLog(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{}, llmtest.InOrder(reply{Text: "thinking", Hang: true}, reply{Text: "ok"}))
	c := w.open()
	c.say("go")
	c.await("text")
	c.interrupt()
	c.ends(interrupted)
	equal(t, "answer", c.turn("again", done).GetAnswer(), "ok")
}

func TestQuestionsAreOnlyForThoseWhoCanAnswer(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{}, llmtest.InOrder(reply{Text: "hello"}, call("ask_user", "question", "Which?"), reply{Text: "ok"}))
	w.open().turn("go", done)
	equal(t, "offered to a run", slices.Contains(w.lastStep().Tools, "ask_user"), false)

	w.options.Interactive = true
	c := w.open()
	c.say("go")
	question := c.await("question").GetQuestion()
	c.send(&request{Request: &orchestratorv1.SessionRequest_Answer{Answer: &orchestratorv1.Answer{ToolCallId: question.GetToolCallId(), Text: "the blue one"}}})
	c.ends(done)
	equal(t, "result", w.lastStep().Last().Text, "the blue one")
}

func TestBadRequestsAreRejectedAndTheSessionGoesOn(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{}, llmtest.InOrder(reply{Text: "ok"}))
	c := w.open()
	for want, prompt := range map[string]*orchestratorv1.Prompt{
		"empty":  {Text: " \n"},
		"8 MiB":  {Text: strings.Repeat("x", 8<<20+1)},
		"no PNG": {Text: "look", Images: []*transcriptv1.Image{{Name: "a.png", Data: []byte("text")}}},
	} {
		c.send(&request{Request: &orchestratorv1.SessionRequest_Prompt{Prompt: prompt}})
		contains(t, c.await("rejected").GetRejected(), want)
	}
	c.turn("go", done)
	equal(t, "messages", len(w.lastStep().Messages), 1)
}

func TestAClientThatComesBackIsAskedAgain(t *testing.T) {
	t.Parallel()
	back := make(chan struct{})
	asking := call("ask_user", "question", "Which?")
	asking.Wait = back
	w := newWorld(t, llmtest.Options{}, llmtest.InOrder(asking, reply{Text: "ok"}))
	w.options.Interactive = true
	first := w.open()
	first.say("go")
	w.awaitRequests("step", 1)
	first.drop()
	c, err := w.dial(&orchestratorv1.Open{Target: &orchestratorv1.Open_Attach{Attach: &orchestratorv1.Attach{SessionId: first.id, Answers: true}}})
	check(t, err)
	c.sync()
	close(back)
	id := c.await("question").GetQuestion().GetToolCallId()
	c.send(&request{Request: &orchestratorv1.SessionRequest_Answer{Answer: &orchestratorv1.Answer{ToolCallId: id, Text: "the blue one"}}})
	c.ends(done)
	equal(t, "result", w.lastStep().Last().Text, "the blue one")
}

func TestAnAnswerThatWasCutOffComesWhole(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{}, llmtest.InOrder(reply{Text: "The fir", Length: true}, reply{Text: "st and the sec", Length: true}, reply{Text: "ond."}))
	c := w.open()
	equal(t, "answer", c.turn("go", done).GetAnswer(), "The first and the second.")
	c.leave()
	equal(t, "stored answer", w.attach(c.id, 0).ends(done).GetAnswer(), "The first and the second.")
}

func TestAResumedTurnHasNoOutcomeYet(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{}, llmtest.InOrder(reply{Status: 400, Error: "no"}, reply{Hang: true}))
	c := w.open()
	c.turn("go", failed)
	c.resume()
	w.awaitRequests("step", 2)
	found, err := w.GetSession(t.Context(), &orchestratorv1.GetSessionRequest{SessionId: c.id})
	check(t, err)
	equal(t, "outcome", found.GetSession().GetOutcome(), transcriptv1.Outcome_OUTCOME_UNSPECIFIED)
}

func TestPricesFollowTheModelThatIsChosen(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{}, llmtest.InOrder())
	w.options.Model.Name = ""
	w.options.Prices = map[string]*transcriptv1.Prices{llmtest.ModelName: {Input: 1}, "other": {Input: 2}}
	c := w.open()
	equal(t, "the discovered model's price", c.all("opened")[0].GetOpened().GetModel().GetPrices().GetInput(), 1)
	c.send(&request{Request: &orchestratorv1.SessionRequest_Configure{Configure: &orchestratorv1.Options{Model: &transcriptv1.Model{Name: "other"}}}})
	equal(t, "the next model's price", c.await("configured").GetConfigured().GetModel().GetPrices().GetInput(), 2)
}
