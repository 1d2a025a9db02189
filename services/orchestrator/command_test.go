package orchestrator_test

import (
	"os"
	"strings"
	"testing"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
	transcriptv1 "github.com/longhaul/longhaul/proto/longhaul/transcript/v1"
)

func (c *client) command(text string) {
	c.send(&request{Id: "mine", Request: &orchestratorv1.SessionRequest_Command{Command: &orchestratorv1.Command{Text: text}}})
}

// ran waits for the notice of a command.
func (c *client) ran() *transcriptv1.Message {
	c.t.Helper()
	for {
		if next := c.await("prompt"); next.GetPrompt().GetCommand() != "" {
			equal(c.t, "the request that it answers", next.GetRequestId(), "mine")
			return next.GetPrompt()
		}
	}
}

func TestTheUsersCommandStartsNoTurnAndIsPartOfNone(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{Window: 16_000}, llmtest.InOrder(bash("touch models"), reply{Text: "done"}, reply{Text: "seen"})).withDocker()
	c := w.open()
	c.turn("go", done)
	c.command("touch users; seq 100000; exit 3")
	ran := c.ran()
	equal(t, "status", ran.GetToolStatus(), transcriptv1.ToolStatus_TOOL_STATUS_ERROR)
	equal(t, "it is capped", ran.GetTokens() <= c.budget().GetResult(), true)
	contains(t, w.log(c.id)[ran.GetNumber()-1].GetMessage().GetFullText(), "\n50000\n")
	equal(t, "the turn's outcome", w.session(c.id).GetSession().GetOutcome(), done)
	equal(t, "steps", len(w.model.Requests("step")), 2)

	undone, err := w.Undo(t.Context(), &orchestratorv1.UndoRequest{SessionId: c.id})
	check(t, err)
	equal(t, "undone", strings.Join(undone.GetRestored().GetPaths(), " "), "models")

	c.command("echo begun; sleep 600")
	c.command("touch never")
	for c.await("tool_output").GetToolOutput().GetText() != "begun\n" {
	}
	c.interrupt()
	equal(t, "status", c.ran().GetToolStatus(), transcriptv1.ToolStatus_TOOL_STATUS_INTERRUPTED)
	contains(t, c.await("rejected").GetRejected(), "was not run")

	c.turn("look", done)
	equal(t, "the model sees both", w.lastStep().Contains("100000\n[exit code 3]") && w.lastStep().Contains("sleep 600\nbegun\n[interrupted]"), true)
}

func TestTheUsersCommandWaitsForTheStepUnderWay(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{}, llmtest.InOrder(bash("until [ -e go ]; do sleep 0.05; done; echo step >order"), reply{Text: "done"})).withDocker()
	c := w.open()
	c.say("go")
	c.await("tool_call")
	c.command("cat order")
	c.sync()
	check(t, os.WriteFile(w.path("go"), nil, 0o644))
	c.ends(done)
	contains(t, w.lastStep().Last().Text, "$ cat order\nstep")
}

func TestAnInterruptWithdrawsOnlyItsSendersPrompts(t *testing.T) {
	t.Parallel()
	w := newWorld(t, llmtest.Options{}, llmtest.InOrder(reply{Hang: true}, reply{Text: "done"}))
	c := w.open()
	c.say("go")
	w.awaitRequests("step", 1)
	other := w.attach(c.id, 0)
	other.say("theirs")
	other.sync()
	c.say("mine")
	c.send(&request{Request: &orchestratorv1.SessionRequest_Interrupt{Interrupt: &orchestratorv1.Interrupt{Withdraws: true}}})
	contains(t, c.await("rejected").GetRejected(), "withdrawn")
	c.ends(interrupted)
	c.resume().ends(done)
	equal(t, "theirs is read, and mine is not", w.lastStep().Contains("theirs") && !w.lastStep().Contains("mine"), true)
}
