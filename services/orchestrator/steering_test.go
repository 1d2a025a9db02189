package orchestrator_test

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
	orchestratorv1 "github.com/longhaul/longhaul/proto/longhaul/orchestrator/v1"
)

func (c *client) steer(text string) {
	c.send(&request{Request: &orchestratorv1.SessionRequest_Prompt{Prompt: &orchestratorv1.Prompt{Text: text, Steers: true}}})
}

func TestOnlyAPlainPromptStartsATurnAfterOneThatStoppedShort(t *testing.T) {
	t.Parallel()
	lastStep, giveUp := bash("until [ -e go ]; do sleep 0.05; done"), call("give_up", "reason", "impossible")
	lastStep.Calls = append(lastStep.Calls, giveUp.Calls...)
	w := newWorld(t, llmtest.Options{}, llmtest.InOrder(lastStep, giveUp)).withDocker()
	w.options.Until = "false"
	c := w.open()
	c.say("go")
	c.await("tool_call")
	c.steer("use tabs")
	c.say("next task")
	c.sync()
	check(t, os.WriteFile(filepath.Join(w.options.GetSandbox().GetWorkspace(), "go"), nil, 0o644))

	stored := c.await("prompt").GetPrompt()
	first := c.ends(incomplete)
	equal(t, "stored with the first turn", stored.GetText(), "use tabs")
	equal(t, "the turn that it steers", stored.GetSteers(), first.GetTurn())
	equal(t, "the plain prompt has a turn of its own", c.ends(incomplete).GetTurn() > first.GetTurn(), true)
	contains(t, w.lastStep().Last().Text, "next task")

	c.steer("too late")
	contains(t, c.await("rejected").GetRejected(), "resume it first")
}
