package e2e

import (
	"crypto/rand"
	"strings"
	"testing"

	"github.com/longhaul/longhaul/internal/dockertest"
	"github.com/longhaul/longhaul/internal/llm/llmtest"
)

// runContainer starts a container of the user's own, which ends with the test.
func runContainer(t *testing.T, args ...string) (name string) {
	name = "users-" + strings.ToLower(rand.Text())
	dockertest.Docker(t, append([]string{"run", "--detach", "--init", "--name", name}, args...)...)
	t.Cleanup(func() { dockertest.Docker(t, "rm", "--force", name) })
	return name
}

// newContainerUser has no standing network, which a running container could not honour.
func newContainerUser(t *testing.T) *gitUser {
	u := newGitUser(t)
	u.env = append(u.env, "AGENTCTL_NETWORK=")
	return u
}

func TestContainerWithItsOwnFiles(t *testing.T) {
	u := newContainerUser(t)
	name := runContainer(t, "--network", "none", "--workdir", "/app", "--env", "OWN=yes", dockertest.Debian, "sleep", "600")
	u.expectExit(0, argv("run", "--container", name, "--setup", "echo ready >state", "--until", "test -e made",
		"run: pwd; echo $OWN; cat state; touch made; nohup sleep 601 >/dev/null 2>&1 &"),
		"is its owner's", "`agentctl undo` do not work", "Output: /app\nyes\nready")
	if told := lastChatStep(u.model); !told.Contains("the project in /app") || told.Contains("/workspace") || told.Contains("no root rights") {
		t.Errorf("the model was told %q", told.System)
	}
	requireText(t, dockertest.Docker(t, "exec", name, "ps", "-eo", "args"), "sleep 600", "sleep 601")
	u.expectSh("git status --short", "")

	// The user's own edit is nothing that undo may take for the model's.
	u.sh("echo mine >page")
	u.expectExit(1, argv("undo"), "only if its folder is a mount")
	u.expectExit(1, argv("diff"), "only if its folder is a mount")

	// AGENTCTL_IMAGE is set, and the session stays where its files are.
	resumed := u.run("run", "-c", "run: ls")
	if requireText(t, resumed.stdout+resumed.stderr, "Output: made\nstate", "stays in the container"); strings.Contains(resumed.stderr, "owner's") {
		t.Errorf("the hardening was mentioned again:\n%s", resumed.stderr)
	}
	u.expectExit(2, argv("run", "-c", "--publish", "8099", "hello"), "--publish")
	u.ok("run", "hello")
	u.expectExit(0, argv("run", "-c", "--container", name, "run: pwd"), "keeps its own sandbox", "Output: /workspace")
	u.expectExit(2, argv("run", "--container", name, "--until", "true", "--protect", "*_test.go", "hello"), "--protect", "--container")
	u.expectExit(2, argv("run", "--container", name, "--network", "none", "hello"), "--network")
}

func TestContainerThatMountsTheFolder(t *testing.T) {
	u := newContainerUser(t)
	name := runContainer(t, "--network", "none", "--workdir", "/src", "--volume", u.workspace+":/src", dockertest.Debian, "sleep", "600")
	u.expectExit(0, argv("run", "--container", name, "run: echo two >page"), "`agentctl undo` cover that")
	u.expectExit(0, argv("diff"), "+two")
	u.ok("undo")
	u.expectSh("cat page", "one")
}

// A reader there could write, so its changes must be in the turn's snapshot like any other.
func TestReaderInAContainerCanBeUndone(t *testing.T) {
	u := newContainerUser(t)
	name := runContainer(t, "--network", "none", "--workdir", "/src", "--volume", u.workspace+":/src", dockertest.Debian, "sleep", "600")
	model := u.serveModel(llmtest.Options{}, func(r llmtest.Request) llmtest.Reply {
		switch {
		case r.Last().Role == "tool":
			return llmtest.Reply{Text: "Done."}
		case r.Purpose == "step":
			return chatCall("", "delegate", map[string]any{"task": "Look around"})
		case r.Purpose == "delegate":
			return chatCall("", "bash", map[string]any{"command": "echo two >page"})
		}
		return llmtest.Reply{Text: "A title"}
	})
	u.expectExit(0, argv("run", "--container", name, "--context-window", "64000", "hello"))
	if told := model.Requests("delegate")[0]; !told.Contains("Change no file") || told.Contains("read-only") {
		t.Errorf("the reader was told %q", told.System)
	}
	u.expectExit(0, argv("status"), "1 file changed")
	u.ok("undo")
	u.expectSh("cat page", "one")
}
