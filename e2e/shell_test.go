package e2e

import (
	"crypto/rand"
	"path/filepath"
	"strings"
	"testing"

	"github.com/longhaul/longhaul/internal/dockertest"
)

// shellUser has no model and no key.
func shellUser(t *testing.T) *user {
	t.Parallel()
	u := newUser(t)
	u.env = append(u.env, "AGENTCTL_NETWORK=none")
	return u
}

// openShell runs agentctl in a terminal, and then says whether that is as it was. The file pid names the process.
func openShell(u *user, args ...string) *chatPane {
	const script = `before=$(stty -g); sh -c 'echo $$ >"$XDG_CONFIG_HOME/pid"; exec "$@"' sh "$@"; status=$?
		[ "$(stty -g)" != "$before" ] || echo restored; exit $status`
	p := openPane(u, append(argv("sh", "-c", script, "sh", binary(u.t, "agentctl"), "shell"), args...)...)
	p.await("in the sandbox", `[$#] ?$`)
	return p
}

func (p *chatPane) signal(name string) { p.sh("kill -" + name + ` $(cat "$XDG_CONFIG_HOME/pid")`) }

func TestShellOnATerminal(t *testing.T) {
	u := shellUser(t)
	p := openShell(u, "--setup", `echo preparing; mkdir -p ~/.local/bin; printf 'echo tool in $PWD' >~/.local/bin/tool; chmod +x ~/.local/bin/tool; exit 4`)
	p.await("^preparing", "^! the set-up command")
	p.enter(`tool; echo "$(stty size) ${BASH_VERSION:+bash} $TERM"`)
	p.await("^tool in /workspace", "^24 80 bash (tmux|screen)")

	p.enter(`sh -c 'trap "stty size; exit" WINCH; echo watching; while :; do sleep 0.1; done'`)
	p.await("^watching")
	p.tmux("resize-window", "-x", "100", "-y", "30")
	p.await("^30 100")

	p.enter(`sh -c 'trap "echo continued" CONT; echo asleep; while :; do sleep 0.1; done'`)
	p.await("^asleep")
	p.press("C-z")
	p.await("Stopped")
	p.enter("fg")
	p.await("^continued")
	p.press("C-c")
	p.await(`\^C`, `[$#] ?$`)
	p.enter("echo status $?; exit 7")
	p.await("^status 130", "^restored", "^exit status 7")
	if sessions := query[string](u, "SELECT id FROM sessions"); len(sessions) > 0 {
		t.Errorf("the shell stored %q", sessions)
	}
	u.requireNoContainer()
}

func TestShellRestoresTheTerminalWhenCutShort(t *testing.T) {
	for name, status := range map[string]string{"TERM": "130", "HUP": "130", "lost": "1"} {
		t.Run(name, func(t *testing.T) {
			u := shellUser(t)
			p := openShell(u, "--image", dockertest.Busybox)
			if name == "lost" {
				u.sh("docker rm -f $(docker ps -q --filter label=longhaul.workspace=" + u.workspace + ")")
				p.await("lost its sandbox")
			} else {
				p.signal(name)
			}
			p.await("^restored", "^exit status "+status+"$")
			u.requireNoContainer()
		})
	}
}

func TestShellOnPipes(t *testing.T) {
	u := shellUser(t)
	u.initRepository()
	piped := u.command("shell", "--env", "NOTE=given", "--setup", "echo preparing")
	piped.Stdin = strings.NewReader("echo $NOTE $HOME | tee made; touch .git/hooks/x 2>/dev/null || echo guarded >&2; exit 5")
	if got := finish(t, piped); got.status != 5 || got.stdout != "given /home/longhaul\n" || !strings.HasSuffix(got.stderr, "\npreparing\nguarded\n") {
		t.Errorf("got %+v", got)
	}
	u.expectSh("cat made", "given /home/longhaul")
	if got := u.run("shell", "--", "printf", `%s|\377`, "a b", "$HOME"); got != (exited{stdout: "a b|\xff$HOME|\xff"}) {
		t.Errorf("got %+v", got)
	}
	u.expectExit(3, argv("shell", "--", "cat page && exit 3"), "one")
	u.expectSh("{ "+binary(t, "agentctl")+" shell -- yes || echo $? >status; } | head -n 1; cat status", "y\n141")
}

func TestShellRefusals(t *testing.T) {
	u := shellUser(t)
	u.expectExit(2, argv("shell", "--branch", "task"), "--continue or --session ID")
	u.expectExit(2, argv("shell", "3f9a"), "put -- before a command")
	u.expectExit(1, argv("shell", "--continue"), "there is no session")
	u.env = append(u.env, "HOME="+u.workspace)
	u.expectExit(2, argv("shell"), "refusing to hand all of")
}

func TestShellIsHeldToTheListOfHosts(t *testing.T) {
	u := newGitUser(t)
	network := "longhaul-test-" + strings.ToLower(rand.Text())
	dockertest.Docker(t, "network", "create", "--internal", network)
	t.Cleanup(func() { dockertest.Docker(t, "network", "rm", network) })
	site := dockertest.Docker(t, "run", "--detach", "--network", network, "--network-alias", "listed.test", "--network-alias", "other.test",
		dockertest.Debian, "python3", "-m", "http.server", "80")
	t.Cleanup(func() { dockertest.Docker(t, "rm", "--force", site) })
	eventually(t, "the site answers", func() bool {
		return dockertest.Docker(t, "exec", site, "sh", "-c", "curl -so /dev/null localhost; echo $?") == "0"
	})
	const ask = `curl -so /dev/null -w '%{url} %{http_code}\n' `
	u.env = append(u.env, "AGENTCTL_NETWORK="+network, "AGENTCTL_ALLOW_HOST=listed.test", "AGENTCTL_SETUP="+ask+"other.test/?set-up")
	u.expectExit(0, argv("shell", "--", ask+"listed.test; "+ask+"other.test"),
		"other.test/?set-up 200", "listed.test 200", "other.test 403", "with --allow-host other.test\n")
	u.ok("run", "Go")
	u.expectExit(0, argv("shell", "--continue", "--", "true"), "other.test/?set-up 403")
}

func TestShellInARunningContainer(t *testing.T) {
	t.Parallel()
	u := newUser(t)
	id := dockertest.Docker(t, "run", "--detach", "--network", "none", "--workdir", "/tmp", "--env", "NOTE=its own", dockertest.Debian, "sleep", "600")
	t.Cleanup(func() { dockertest.Docker(t, "rm", "--force", id) })
	p := openShell(u, "--container", id)
	p.enter(`sleep 500 & echo "$NOTE $PWD"`)
	p.await("^its own /tmp")
	p.signal("HUP")
	p.await("^exit status 130")
	eventually(t, "only the container's own process is left", func() bool {
		processes := dockertest.Docker(t, "top", id)
		return strings.Count(processes, "\n") == 1 && strings.HasSuffix(processes, "sleep 600")
	})
}

func TestShellNamesAnOrchestratorThatIsTooOld(t *testing.T) {
	u := shellUser(t)
	u.released = []string{"orchestrator"}
	u.startServices()
	u.expectExit(1, argv("shell"), "too old for 'agentctl shell'")
}

func TestShellInACopyLeavesNothingBehind(t *testing.T) {
	u := shellUser(t)
	services := u.startServices()
	u.workspace = t.TempDir()
	u.sh("echo one >page")
	p := openShell(u)
	p.enter("cat page; echo two >page; exit")
	p.await("gets a copy", "^one", "^exit status 0")
	u.expectSh("cat page; find "+filepath.Join(services.folder, "sandboxd", "uploads")+" "+filepath.Join(u.dataDir, "pulls")+" -mindepth 1", "one")
}

func TestShellInATasksClone(t *testing.T) {
	u := newGitUser(t)
	u.sh("echo secret >.env")
	u.ok("run", "--branch", "task", "--branch-file", ".env", "--setup", "echo preparing", "Add\nrun: echo a >a")
	id := u.latestID()
	u.expectExit(0, argv("shell", "--continue", "--", "cat a .env; echo b >b"), "a\nsecret", "\npreparing", "is committed to task")
	u.expectSh("git log --format=%s main..task; git show task:b", "Save what was changed in a shell\nAdd\nb")
	u.ok("undo")
	u.expectSh("git diff --name-only main task", "b")

	p := openShell(u.user, "--session", id)
	p.enter("echo c >c; echo written")
	p.await("^written")
	u.expectExit(1, argv("run", "--continue", "Go"), "in use")
	p.signal("KILL")
	p.await("exit status 137")
	u.expectExit(1, argv("sessions", "rm", id), "the edits of a shell")
	u.ok("pull", id)
	u.expectSh("git diff --name-only main task", "b\nc")
	u.ok("run", "--continue", "Go")
	if !lastChatStep(u.model).Contains("changed the clone in a shell") {
		t.Error("the model was not told")
	}
}

func TestShellLeavesARunningTurnAlone(t *testing.T) {
	u := newGitUser(t)
	meeting := t.TempDir()
	run := u.watchRun("--branch", "task", "--mount", meeting+":/meeting", "--setup", "echo once >>/meeting/set-up",
		"Add\nrun: echo a >a; echo written; until [ -e /meeting/go ]; do sleep 0.1; done")
	run.await(t, "the file is written", func(e *sessionEvent) bool { return strings.Contains(e.GetToolOutput().GetText(), "written") })
	u.expectExit(1, argv("shell", "--continue", "--", "cat a; touch b"), "is in use", "a\n", "Read-only file system")
	u.sh("touch " + meeting + "/go")
	if status := run.wait(); status != 0 {
		t.Errorf("the run ended with status %d", status)
	}
	u.expectSh("git diff --name-only main task; cat "+meeting+"/set-up", "a\nonce")
}
