package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/longhaul/longhaul/internal/dockertest"
	"github.com/longhaul/longhaul/internal/llm/llmtest"
)

// twoProjects is a user in a repository, and the same user in another folder. Each has a table with a
// variable and a model server. The repository's server wants the key, which only a named server is sent.
func twoProjects(t *testing.T) (own *gitUser, elsewhere *user) {
	own = newGitUser(t)
	own.env = append(own.env, "AGENTCTL_BASE_URL=", "OPENAI_API_KEY=key")
	elsewhere = new(*own.user)
	elsewhere.workspace = dockertest.Workspace(t)
	own.writeConfig(fmt.Sprintf("[project.%q]\nenv = ['OWN=own']\nbase_url = %q\n[project.%q]\nenv = ['OTHER=other']\nbase_url = %q\n",
		own.workspace, llmtest.Serve(t, llmtest.Options{Key: "key"}, own.reply).URL, elsewhere.workspace, own.model.URL))
	return own, elsewhere
}

func (u *user) writeConfig(text string) {
	u.t.Helper()
	folder := filepath.Join(u.configDir, "agentctl")
	if err := os.MkdirAll(folder, 0o700); err != nil {
		u.t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(folder, "config.toml"), []byte(text), 0o600); err != nil {
		u.t.Fatal(err)
	}
}

const showVariables = "run: echo \"<$OWN|$OTHER>\""

func TestASessionGetsItsOwnFoldersTableFromAnywhere(t *testing.T) {
	own, elsewhere := twoProjects(t)
	own.stopServersAtTheEnd()
	own.expectExit(0, argv("run", "--branch", "task", "--until", `test "$OWN|$OTHER" = "own|"`, showVariables+" | tee a"), "<own|>")
	id := own.latestID()

	elsewhere.expectExit(0, argv("run", "--session", id, showVariables), "<own|>")
	elsewhere.detach("--session", id, showVariables+" | tr a-z A-Z")
	elsewhere.expectExit(0, argv("attach", id), "<OWN|>")
	own.awaitNoServer()
	elsewhere.expectExit(0, argv("land", id), "the check passed")
	elsewhere.expectExit(0, argv("run", "--workspace", own.workspace, showVariables), "<own|>")
	own.expectExit(2, argv("run", "--session", own.latestID(), "--workspace", elsewhere.workspace, "Hello"), "would bring the [project] settings")
	if steps := len(own.model.Requests()); steps > 0 {
		t.Errorf("the other folder's model server got %d requests", steps)
	}
	elsewhere.chatLines(1, nil, argv("/resume "+id), "has another base_url", "run: agentctl --session "+id)
}

func TestAChatChangesTablesWithItsSession(t *testing.T) {
	own, elsewhere := twoProjects(t)
	own.ok("run", "--base-url", own.model.URL, "Hello")
	printed := elsewhere.chatLines(0, argv("--base-url", own.model.URL), argv(showVariables, "/resume "+own.latestID(), showVariables))
	requireText(t, printed, "Output: <|other>", "Output: <own|>")
}

func TestAServerDoesNotChooseTheTable(t *testing.T) {
	own, elsewhere := twoProjects(t)
	own.env = append(own.env, "AGENTCTL_BASE_URL="+own.model.URL)
	own.startServices()
	elsewhere.env = own.env
	own.ok("run", "Hello")
	id := own.latestID()

	elsewhere.expectExit(2, argv("run", "--session", id, showVariables), "a server may not choose them")
	elsewhere.ok("attach", id)
	own.expectExit(0, argv("run", "--session", id, showVariables), "<own|>")
}

func TestDoctorTellsOfAContainerAndOfWhatIsLeftOut(t *testing.T) {
	u := newGitUser(t)
	u.env = append(u.env, "AGENTCTL_IMAGE=")
	u.sh(`echo '{"image": "` + dockertest.Busybox + `", "postCreateCommand": "make"}' >.devcontainer.json`)
	u.expectExit(0, argv("doctor"), "ok  notice", "--devcontainer")

	id := dockertest.Docker(t, "run", "--detach", "--network", "none", "--user", "7", "--workdir", "/tmp", dockertest.Busybox, "sleep", "600")
	t.Cleanup(func() { dockertest.Docker(t, "rm", "--force", id) })
	u.writeConfig(fmt.Sprintf("mount = ['/data:/data']\n[project.%q]\ncontainer = %q", u.workspace, id))
	u.expectExit(1, argv("doctor"), "FAIL  container", "--network cannot go with --container")
	u.expectExit(0, argv("doctor", "--network="), "commands are by 7, in /tmp, which is no mount of the workspace")
}
