package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/longhaul/longhaul/internal/dockertest"
	"github.com/longhaul/longhaul/internal/llm/llmtest"
)

// awaitWaits returns when the second orchestrator has logged so many tries of a takeover, for a reason.
func (u *team) awaitWaits(count int, reason string) {
	u.t.Helper()
	eventually(u.t, "the takeover waits, as "+reason, func() bool {
		log, _ := os.ReadFile(filepath.Join(u.services.folder, second+".log"))
		return strings.Count(string(log), `"a takeover has to wait"`) >= count && strings.Contains(string(log), reason)
	})
}

func TestATurnOutlastsALongOutageOfSandboxd(t *testing.T) {
	t.Parallel()
	steps := []llmtest.Reply{hang, shell("echo next >>ran"), shell("echo last >>ran")}
	for ran, start := range map[string]func(*testing.T) *team{
		"hang last":       func(t *testing.T) *team { return newTeam(t, steps...) },
		"hang last after": func(t *testing.T) *team { return newTeamWith(t, delegating(steps...)) },
	} {
		t.Run(ran, func(t *testing.T) {
			u := start(t)
			id := u.detach("Work.")
			u.awaitFile("hanging")
			u.services.kill("sandboxd")
			eventually(t, "the turn has given up its sandbox", func() bool {
				return query[int](u.user, "SELECT count(*) FROM records WHERE kind = 'turn_update'")[0] > 0
			})
			u.services.start("sandboxd")
			u.expectExit(0, argv("attach", id), "All done.")
			u.expectSh("xargs <ran", ran)
		})
	}
}

func TestATakeoverWaitsForTheCompactorAndSetsUpOnce(t *testing.T) {
	u := newTeam(t, hang)
	id := u.detach("--setup", "echo setup >>ran", "Work.")
	u.awaitFile("hanging")
	u.services.kill("compactor")
	u.services.kill(first)
	u.talkTo(second)
	u.awaitWaits(1, "the compactor does not answer")
	u.services.start("compactor")
	u.expectExit(0, argv("attach", id), "All done.")
	u.expectSh("xargs <ran", "setup hang setup")
}

func TestATakeoverWaitsForRoom(t *testing.T) {
	u := newTeamWith(t, func(r llmtest.Request) llmtest.Reply {
		switch {
		case r.Purpose != "step" || stepsIn(r) > 1:
			return llmtest.Reply{Text: "All done."}
		case r.Contains("Occupy."):
			return shell(waitForGo)
		}
		return []llmtest.Reply{hang, shell("echo next >>ran")}[stepsIn(r)]
	})
	id := u.detach("Work.")
	u.awaitFile("hanging")
	u.services.flags = map[string][]string{"sandboxd": {"--max-sandboxes", "1"}, first: {"--take-over=false"}}
	for _, name := range []string{second, first, "sandboxd"} {
		u.services.kill(name)
	}
	u.services.start("sandboxd")
	u.services.start(first)
	u.detach("Occupy.")
	u.awaitFile("began")
	u.services.start(second)
	u.awaitWaits(2, "--max-sandboxes")
	u.sh("touch go")
	u.talkTo(second)
	u.expectExit(0, argv("attach", id), "All done.")
	u.expectSh("xargs <ran", "hang next")
}

func TestATakeoverBuildsNoImage(t *testing.T) {
	u := newTeam(t, shell("echo FROM >Dockerfile; touch hanging; sleep 600"), shell("echo $BY >ran"))
	u.sh("printf 'FROM " + dockertest.Debian + "\\nENV BY=user\\n' >Dockerfile")
	id := u.detach("--dockerfile", "Dockerfile", "Work.")
	u.awaitFile("hanging")
	u.services.kill(first)
	u.talkTo(second)
	eventually(t, "the next command has run", func() bool { return u.sh("cat ran || true") == "user" })
	u.expectExit(0, argv("attach", id), "All done.")
	// The user's own resume still follows the Dockerfile.
	u.env = append(u.env, "AGENTCTL_IMAGE=")
	u.expectExit(1, argv("run", "--session", id, "More."), "Dockerfile")
}
