package e2e

import (
	"crypto/rand"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/longhaul/longhaul/internal/dockertest"
)

// newNetworkUser has a network on which one web server answers as good.test and as other.test.
func newNetworkUser(t *testing.T) *gitUser {
	u := newGitUser(t)
	network := "users-" + strings.ToLower(rand.Text())
	dockertest.Docker(t, "network", "create", network)
	t.Cleanup(func() {
		eventually(t, "the network is free", func() bool { return exec.Command("docker", "network", "rm", network).Run() == nil })
	})
	server := runContainer(t, "--network", network, "--network-alias", "good.test", "--network-alias", "other.test", dockertest.Busybox, "sh", "-c", "mkdir /www; echo served >/www/index.html; httpd -f -h /www")
	eventually(t, "the server answers", func() bool {
		return exec.Command("docker", "exec", server, "wget", "-qO-", "http://127.0.0.1").Run() == nil
	})
	u.env = append(u.env, "AGENTCTL_NETWORK="+network)
	return u
}

const reachEach = `for how in good.test other.test '--noproxy * other.test'; do (set -f; curl -fsm 10 $how || echo no); done | xargs`

func TestOnlyTheFirstSetupHasAnOpenNetwork(t *testing.T) {
	u := newNetworkUser(t)
	// What the set-up leaves running tries again when it is asked to.
	setup := reachEach + "; mkfifo /tmp/ask /tmp/answer; (cat /tmp/ask; " + reachEach + " >/tmp/answer) >/dev/null &"
	u.expectExit(0, argv("run", "--allow-host", "good.test", "--setup", setup, "run: "+reachEach+"; echo >/tmp/ask; cat /tmp/answer"),
		"\nserved served served\n", "Output: served no no\nserved no no", "refused other.test; --allow-host other.test, beside", "whole list again with --allow-host other.test\n")
	if told := lastChatStep(u.model); !told.Contains("reaches only good.test") {
		t.Errorf("the model was told %q", told.System)
	}
	u.expectExit(0, argv("status"), "--allow-host other.test")

	// The session keeps its list without the flag.
	u.expectExit(0, argv("run", "-c", "hello"), "\nserved no no\n")
	u.expectExit(1, argv("run", "-c", "--setup", "curl -fs other.test", "hello"), "lacked --allow-host other.test")
	// This fork has no message, and still the model's files.
	fork := strings.TrimSpace(u.ok("sessions", "fork", u.latestID(), "--at", "1"))
	u.expectExit(0, argv("run", "-s", fork, "hello"), "\nserved no no\n")
	u.expectExit(0, argv("run", "-c", "--allow-host", "other.test", "run: "+reachEach), `in place of ["good.test"]`, "Output: no served no")
	u.requireNoContainer()
}

func TestASessionKilledInItsSetupKeepsItsList(t *testing.T) {
	u := newNetworkUser(t)
	run := u.command("run", "--allow-host", "good.test", "--setup", "test -e begun || { touch begun; sleep 600; }", "hello")
	if err := run.Start(); err != nil {
		t.Fatal(err)
	}
	eventually(t, "the set-up has begun", func() bool { _, err := os.Stat(u.workspace + "/begun"); return err == nil })
	_ = run.Process.Kill()
	_ = run.Wait()
	u.expectExit(0, argv("run", "-c", "run: "+reachEach), "Output: served no no")
}

func TestEveryContainerOfATaskIsHeldToTheList(t *testing.T) {
	u := newNetworkUser(t)
	check := `test "$(` + reachEach + `)" = 'served no no'`
	u.expectExit(0, argv("run", "--branch", "task", "--allow-host", "good.test", "--setup", reachEach, "--until", check, "--protect", "page", "run: touch new; "+reachEach),
		"\nserved served served\n", "Output: served no no")
	u.expectExit(0, argv("land", "--setup", check), "the check passed", "--allow-host other.test")
}

func TestNetworkNoneBeatsTheList(t *testing.T) {
	u := newNetworkUser(t)
	u.expectExit(0, argv("run", "--network", "none", "--allow-host", "good.test", "--add-host", "good.test", "--setup", reachEach, "run: "+reachEach), "reaches no host", "\nno no no\n", "Output: no no no")
	if told := lastChatStep(u.model); !told.Contains("There is no network") || told.Contains("good.test leads") || told.Contains("reaches only") {
		t.Errorf("the model was told %q", told.System)
	}
}

func TestOnlyAFlagTakesASessionOffNetworkNone(t *testing.T) {
	u := newNetworkUser(t)
	u.ok("run", "--branch", "task", "--network", "none", "--until", "! curl -fs good.test", "run: touch new")
	u.expectExit(0, argv("run", "-c", "run: "+reachEach), "keeps its network none", "Output: no no no")
	u.expectExit(0, argv("land"), "the check passed")
	u.expectExit(0, argv("run", "-c", "--network", u.sh("echo $AGENTCTL_NETWORK"), "run: "+reachEach), "Output: served served served")
}

func TestAClosedSessionDoesNotBuildWhatTheModelWrote(t *testing.T) {
	u := newNetworkUser(t)
	u.sh("printf 'FROM " + dockertest.Debian + "\\nENV BY=user\\n' >Dockerfile")
	u.ok("run", "--dockerfile", "Dockerfile", "--allow-host", "good.test", "run: sed -i s/user/model/ Dockerfile")
	u.expectExit(0, argv("run", "-c", "--dockerfile", "Dockerfile", "run: echo $BY"), "not built again", "Output: user")
	u.expectExit(0, argv("run", "-c", "--dockerfile", "Dockerfile", "run: echo $BY"), "Output: user")
	u.expectExit(0, argv("run", "--dockerfile", "Dockerfile", "--allow-host", "good.test", "run: echo $BY"), "Output: model")
}

// An older service would pass over the list, and leave the network open.
func TestOlderServicesAreRefusedAList(t *testing.T) {
	for _, service := range []string{"sandboxd", "orchestrator"} {
		t.Run(service, func(t *testing.T) {
			u := newGitUser(t)
			u.released = []string{service}
			u.startServices()
			u.expectExit(1, argv("run", "--allow-host", "good.test", "hello"), "too old for", "--allow-host")
			if steps := len(u.model.Requests("step")); steps > 0 {
				t.Errorf("the model had %d steps", steps)
			}
		})
	}
}
