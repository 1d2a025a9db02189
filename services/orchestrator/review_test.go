package orchestrator_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/durationpb"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func rejection(findings string) reply { return call("verdict", "approve", false, "findings", findings) }

var approval = call("verdict", "approve", true, "findings", "")

func TestAReviewerHoldsTheDiffAgainstTheUsersWords(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{}, byPurpose(llmtest.InOrder(bash("touch by-reviewer"), rejection("b is missing"), approval),
		reply{Text: "too soon"}, bash("echo first-line >a"), reply{Text: "trust me"}, bash("echo second-line >b"), reply{Text: "now both"})).withDocker()
	w.options.Until, w.options.Review = "test -e a", new(true)
	c := w.open()
	end := c.turn("make a and b", done)
	equal(t, "answer", end.GetAnswer(), "now both")
	equal(t, "verdict", end.GetReview().GetApproved() && end.GetReview().GetRejections() == 1, true)
	equal(t, "stored", w.session(c.id).GetSession().GetLastTurn().GetReview().GetApproved(), true)
	contains(t, w.model.Requests("step")[3].Last().Text, "b is missing")

	reviews := w.model.Requests("review")
	equal(t, "requests, none of them before the check passed", len(reviews), 3)
	equal(t, "the words and the diff", reviews[0].Contains("make a and b") && reviews[0].Contains("+first-line"), true)
	equal(t, "the agent's claims", reviews[0].Contains("trust me"), false)
	equal(t, "it may write", slices.Contains(reviews[0].Tools, "write_file"), false)
	contains(t, reviews[1].Last().Text, "Read-only file system")
	equal(t, "the second is fresh", reviews[2].Contains("+second-line") && !reviews[2].Contains("by-reviewer"), true)
}

func TestAThirdRejectionEndsTheTurnAndAResumeKeepsTheReview(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{}, byPurpose(llmtest.InOrder(rejection("one"), rejection("two"), rejection("three"), rejection("four"), approval),
		reply{Text: "done"})).withDocker()
	w.options.Review = new(true)
	c := w.open()
	end := c.turn("go", incomplete)
	contains(t, end.GetReason(), "3 times", "three")
	equal(t, "steps", end.GetSteps(), 3)
	c.leave()

	w.options.Review = nil
	c = w.open(c.id)
	equal(t, "approved", c.resume().ends(done).GetReview().GetApproved(), true)
	contains(t, c.notices(), "keeps its review")
	equal(t, "the model got the third findings", w.model.Requests("step")[3].Contains(":\nthree"), true)
}

func TestOnlyAVerdictApproves(t *testing.T) {
	t.Parallel()
	words := reply{Text: "Looks good to me. Approved."}
	w := newWorld(t, llmtest.Options{}, byPurpose(llmtest.InOrder(words, call("verdict", "approve", false), words, words, approval),
		bash("echo 1 >a"), reply{Text: "done"})).withDocker()
	w.options.Review = new(true)
	c := w.open()
	contains(t, c.turn("go", incomplete).GetReason(), "would not call verdict")
	equal(t, "the resume only reviews", c.resume().ends(done).GetSteps(), 0)
	c.resume().ends(done)
	equal(t, "a verdict is not asked for twice", len(w.model.Requests("review")), 5)

	check(t, os.WriteFile(filepath.Join(w.options.Sandbox.Workspace, "a"), []byte("2\n"), 0o644))
	c.resume().ends(done)
	equal(t, "but other files need another", len(w.model.Requests("review")), 6)
}

func TestAnApprovalOfFilesThatHaveChangedDoesNotCount(t *testing.T) {
	t.Parallel()
	var w *world
	w = newWorld(t, llmtest.Options{}, byPurpose(func(llmtest.Request) reply {
		_ = os.WriteFile(filepath.Join(w.options.Sandbox.Workspace, "a"), []byte("broken\n"), 0o644)
		return approval
	}, bash("echo good >a"), reply{Text: "done"}, call("give_up", "reason", "something writes to a"))).withDocker()
	w.options.Review = new(true)
	equal(t, "approved", w.open().turn("go", incomplete).GetReview().GetApproved(), false)
	contains(t, w.lastStep().Last().Text, "does not count")
}

func TestAReviewerCanReadAllOfALongPrompt(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{Window: 16_000}, byPurpose(llmtest.InOrder(call("history_search", "query", "quokka"), approval),
		reply{Text: "done"})).withDocker()
	w.options.Review = new(true)
	w.open().turn(filler(10_000)+"Never feed the quokka. "+filler(10_000), done)
	reviews := w.model.Requests("review")
	contains(t, reviews[1].Last().Text, "Never feed the quokka")
}

func TestTheModelIsToldItsCheckAndMayGiveUp(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{}, llmtest.InOrder(call("give_up", "reason", " "), together(call("give_up", "reason", "the test wants\na database"), bash("echo later")), reply{Text: "ok"})).withDocker()
	w.options.Until = "make verify"
	c := w.open()
	equal(t, "reason", c.turn("go", incomplete).GetReason(), "the model gave up: the test wants a database")
	contains(t, c.results()[2], "not run")
	contains(t, w.model.Requests("step")[0].Messages[0].Text, "$ make verify")
	c.leave()

	// The opening expects a resume, which would keep the check.
	w.options.Until = ""
	c = w.open(c.id)
	c.turn("something else", done)
	contains(t, c.notices(), "does not have the unfinished one's check")
	sent := w.lastStep()
	equal(t, "give_up without a check", slices.Contains(sent.Tools, "give_up"), false)
	equal(t, "the check is still named", strings.Contains(sent.Messages[len(sent.Messages)-2].Text, "make verify"), false)
}

func TestALateSteerIsHeldToTheCheckThatAResumeKept(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{}, llmtest.InOrder(call("give_up", "reason", "later"), call("bash", "command", "sleep 999", "background", true), reply{Text: "done"})).withDocker()
	w.options.Until = "true"
	c := w.open()
	c.turn("go", incomplete)
	c.leave()
	w.options.Until = ""
	c = w.open(c.id)
	c.resume().ends(done)
	contains(t, c.notices(), `is not checked: "sleep 999"`)
	c.send(&request{Request: &orchestratorv1.SessionRequest_Prompt{Prompt: &orchestratorv1.Prompt{Text: "and this", Steers: true}}})
	equal(t, "checked", c.ends(done).GetCheck().GetPassed(), true)
}

func TestAFailedCheckIsStoredWhileTheTurnRuns(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{}, llmtest.InOrder(reply{Text: "done"}, reply{Hang: true})).withDocker()
	w.options.Until = "echo two fail; false"
	c := w.open()
	c.say("go")
	w.awaitRequests("step", 2)
	turn := w.session(c.id).GetSession().GetLastTurn()
	contains(t, turn.GetCheck().GetOutput(), "two fail")
	equal(t, "it runs, after one step", turn.GetRunningSince() != nil && turn.GetSteps() == 1, true)
}

func TestTheTimeLimitStopsWhatIsRunning(t *testing.T) {
	t.Parallel()
	for name, step := range map[string]reply{"a command": bash("sleep 1000"), "a reply": {Hang: true}, "a child": call("delegate", "task", "sleep 1000")} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			w := newWorld(t, llmtest.Options{}, byPurpose(obeying, step)).withDocker()
			w.options.MaxTime = durationpb.New(2 * time.Second)
			c := w.open()
			contains(t, c.turn("go", incomplete).GetReason(), "2s", "Options.max_time")
			contains(t, c.resume().ends(incomplete).GetReason(), "Options.max_time")
			if turn := w.session(c.id).GetSession().GetLastTurn(); turn.GetWorked().AsDuration() < 3*time.Second || turn.GetRunningSince() != nil {
				t.Errorf("after two runs the turn is %v", turn)
			}
		})
	}
}

func TestATurnWithATimeLimitCanBeSteered(t *testing.T) {
	t.Parallel()
	release := make(chan struct{})
	first := bulky(1, 4)
	first.Wait = release
	w := newWorld(t, llmtest.Options{}, llmtest.InOrder(first, reply{Text: "ok"}))
	w.options.MaxTime = durationpb.New(time.Hour)
	c := w.open()
	c.say("go")
	c.say("and this")
	c.sync()
	close(release)
	c.ends(done)
	equal(t, "steered", w.lastStep().Contains("and this") && c.all("prompt")[1].GetPrompt().GetSteers() > 0, true)
}

func TestLimitsThatCannotHoldAreRefused(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{}, llmtest.InOrder(reply{Text: "ok"})).withDocker()
	w.options.Protect = []string{"tests/"}
	_, err := w.tryOpen()
	equal(t, "protection without a check", status.Code(err), codes.InvalidArgument)
	w.options.Protect, w.options.Until = []string{strings.Repeat("a", 2000)}, "true"
	_, err = w.tryOpen()
	equal(t, "a bad pattern", status.Code(err), codes.InvalidArgument)
	w.options.Protect, w.options.MaxTime = nil, durationpb.New(-time.Second)
	_, err = w.tryOpen()
	equal(t, "a time below zero", status.Code(err), codes.InvalidArgument)
}

func TestTheLargestPrefixStaysUnder2000Tokens(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{Model: "gpt-5-test"}, llmtest.InOrder(reply{Text: "ok"})).withDocker()
	w.options.Interactive, w.options.Until = true, "true"
	w.options.Model = &transcriptv1.Model{Name: "gpt-5-test", BaseUrl: w.model.URL, ContextWindow: 128_000}
	w.open().turn("go", done)
	sent := w.lastStep()
	contains(t, strings.Join(sent.Tools, " "), "apply_patch", "delegate", "give_up", "ask_user")
	if sent.Tokens >= 2000 {
		t.Errorf("the first request has %d tokens", sent.Tokens)
	}
	t.Log(sent.Tokens)
}
