package e2e

import (
	"fmt"
	"regexp"
	"testing"

	"github.com/longhaul/longhaul/internal/llm/llmtest"
)

func TestWorkThatItsReviewerRejectedLandsOnlyByForce(t *testing.T) {
	u := newGitUser(t)
	model := u.serveModel(llmtest.Options{}, func(r llmtest.Request) llmtest.Reply {
		if r.Purpose == "review" {
			return chatCall("", "verdict", map[string]any{"approve": false, "findings": "the page is wrong"})
		}
		return u.reply(r)
	})
	u.expectExit(3, argv("run", "--branch", "task", "--review", "Edit\nrun: echo two >page; { printf '\\0'; head -c 5000 /dev/urandom; } >a.bin"), "the page is wrong")
	diff := model.Requests("review")[0].Last().Text
	if requireText(t, diff, "+two", "a.bin"); len(diff) > 1000 {
		t.Errorf("the reviewer was sent a binary's content: %.500s", diff)
	}
	u.expectExit(1, argv("land"), "has not approved", "the page is wrong")
	u.expectSh("cat page", "one")
	u.ok("land", "--force")
	u.expectSh("cat page", "two")
}

func TestAParentsJobOutlastsItsWaitForAReader(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	u.serveModel(llmtest.Options{Window: 32_000}, func(r llmtest.Request) llmtest.Reply {
		switch steps := stepsIn(r); {
		case r.Purpose == "delegate" && steps < 12:
			return chatCall("", "bash", map[string]any{"command": fmt.Sprint("sleep 0.5; echo ", steps)})
		case r.Purpose == "step" && steps == 0:
			return llmtest.Reply{Calls: []llmtest.Call{{Name: "bash", Arguments: `{"command": "sleep 1000", "background": true}`}, delegation(1)}}
		case r.Purpose == "step" && steps == 2:
			id := regexp.MustCompile(`job (\d+)`).FindStringSubmatch(r.Messages[len(r.Messages)-2].Text)[1]
			return chatCall("", "job", map[string]any{"id": id, "action": "read"})
		}
		return llmtest.Reply{Text: "Saw: " + r.Last().Text}
	})
	services := u.startServices()
	services.flags = map[string][]string{"sandboxd": {"--idle-timeout", "5s"}}
	services.kill("sandboxd")
	services.start("sandboxd")
	requireText(t, u.ok("run", "Go."), "still running")
}
