package orchestrator_test

import (
	"strings"
	"testing"
	"time"

	"google.golang.org/protobuf/proto"

	"github.com/longhaul/longhaul/internal/dockertest"
	"github.com/longhaul/longhaul/internal/llm/llmtest"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	sandboxv1 "github.com/longhaul/longhaul/proto/longhaul/sandbox/v1"
)

func TestSteerInterruptAndResumeAreOneTurn(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	first := bash("echo one >a")
	first.Wait = release
	w := newWorld(t, llmtest.Options{}, llmtest.InOrder(first, reply{Text: "so", Hang: true}, bash("echo two >b"), reply{Text: "ok"})).withDocker()
	c := w.open()
	c.say("go")
	w.awaitRequests("step", 1)
	c.say("use tabs")
	c.sync()
	close(release)
	c.await("text")
	c.interrupt()
	began := c.ends(interrupted).GetTurn()
	c.leave()

	w.restart()
	c = w.open(c.id)
	equal(t, "the resumed turn", c.resume().ends(done).GetTurn(), began)
	c.leave()
	turns := w.session(c.id).GetTurns()
	equal(t, "turns on the bill", len(turns), 1)
	equal(t, "requests", turns[0].GetTotals().GetRequests(), 4)
	equal(t, "steps, as a late client is told", w.attach(c.id, 0).ends(done).GetSteps(), 3)
	_, err := w.Undo(t.Context(), &orchestratorv1.UndoRequest{SessionId: c.id})
	check(t, err)
	equal(t, "what one undo leaves", w.file("a")+w.file("b"), "")
}

func TestAnAnswerIsNotToldFromNoticesByItsText(t *testing.T) {
	t.Parallel()
	const echo = "The output limit cut off your reply. Go on from there, in smaller pieces."
	w := newWorld(t, llmtest.Options{}, llmtest.InOrder(reply{Text: "first"}, reply{Text: "second"}))
	c := w.open()
	c.turn("go", done)
	equal(t, "answer", c.turn(echo, done).GetAnswer(), "second")
	c.leave()
	last := w.session(c.id).GetSession().GetLastTurn()
	equal(t, "stored answer", last.GetAnswer(), "second")
	equal(t, "derived", last.GetDerived(), false)
}

func TestAResumedTurnKeepsItsCheck(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{}, llmtest.InOrder(reply{Text: "done"}, reply{Text: "really"}, bash("touch mended"), reply{Text: "now"})).withDocker()
	w.options.Until, w.options.MaxSteps, w.options.MaxCostUsd, w.options.Sandbox.Env = "test -e mended", proto.Int32(1), 5, []string{"TOKEN=secret"}
	c := w.open()
	equal(t, "the check passed", c.turn("go", incomplete).GetCheck().GetPassed(), false)
	c.leave()

	w.options.Until, w.options.MaxSteps, w.options.MaxCostUsd, w.options.Sandbox.Env = "", nil, 0, nil
	c = w.open(c.id)
	end := c.resume().ends(done)
	equal(t, "answer", end.GetAnswer(), "now")
	equal(t, "the check passed", end.GetCheck().GetPassed(), true)
	contains(t, c.notices(), "keeps its check", "Options.max_steps 1", "Options.max_cost_usd 5", `"TOKEN"`)
}

func TestTheModelIsToldWhereItWorks(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{}, llmtest.InOrder(reply{Text: "ok"})).withDocker()
	w.options.Sandbox.Mounts = []*sandboxv1.Mount{{Source: dockertest.Workspace(t), Target: "/data", ReadOnly: true}}
	c := w.open()
	before := time.Now().Format(time.DateOnly)
	c.turn("go", done)
	told := w.lastStep().Messages[0].Text
	contains(t, told, dockertest.Debian, `"/data"`, "read-only")
	equal(t, "the date", strings.Contains(told, before) || strings.Contains(told, time.Now().Format(time.DateOnly)), true)
	c.turn("again", done)
	earlier := w.lastStep()
	c.leave()

	w.open(c.id).turn("once more", done)
	resumed := w.lastStep()
	contains(t, resumed.Messages[len(resumed.Messages)-2].Text, "jobs", "/tmp", "gone")
	if resumed.Cached < earlier.Tokens-10 {
		t.Errorf("the resumed session found %d tokens in the cache, of the %d before it", resumed.Cached, earlier.Tokens)
	}
}

func TestOnlyTheSenderHearsOfARefusal(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	w := newWorld(t, llmtest.Options{Window: 16000}, gated(release, working(1, 10, nil)))
	c := w.open()
	c.send(&request{Id: "mine", Request: &orchestratorv1.SessionRequest_Prompt{Prompt: &orchestratorv1.Prompt{Text: "go"}}})
	equal(t, "the prompt's ID", c.await("prompt").GetRequestId(), "mine")
	other := w.attach(c.id, 0)
	other.send(&request{Id: "pin", Request: &orchestratorv1.SessionRequest_Pin{Pin: &orchestratorv1.Pin{Text: filler(9000)}}})
	other.sync()
	close(release)
	equal(t, "the refusal's ID", other.await("rejected").GetRequestId(), "pin")
	c.ends(done)
	equal(t, "refusals that the first client saw", len(c.all("rejected")), 0)
}

func TestWatchersThatHaveLeftDoNotBlockSteering(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	w := newWorld(t, llmtest.Options{}, gated(release, working(1, 10, nil)))
	c := w.open()
	c.say("go")
	w.awaitRequests("step", 1)
	for range 80 {
		watcher := w.attach(c.id, 0)
		watcher.sync()
		watcher.drop()
	}
	c.say("use tabs")
	c.sync()
	close(release)
	c.ends(done)
	equal(t, "last message", w.lastStep().Last().Text, "use tabs")
}
