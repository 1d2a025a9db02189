package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"
	"testing"

	"github.com/longhaul/longhaul/internal/dockertest"
	"github.com/longhaul/longhaul/internal/llm/llmtest"
)

// waitForGo is a command that makes the file "began", and then runs until there is a file "go".
const waitForGo = "touch began; until [ -e go ]; do sleep 0.05; done; echo released"

// newSteeredUser has a model that runs waitForGo for a prompt that begins with "Build", and repeats any other.
func newSteeredUser(t *testing.T) (*user, *llmtest.Server) {
	t.Parallel()
	u := newUser(t)
	model := u.serveModel(llmtest.Options{}, chatScript(map[string]llmtest.Reply{
		"Build": chatCall("Building.", "bash", map[string]any{"command": waitForGo}),
		"Hang":  chatCall("", "bash", map[string]any{"command": "touch hanging; sleep 600"}),
		"Ask":   chatCall("", "ask_user", map[string]any{"question": "Which colour?"}),
		"title": {Text: "A chore"},
	}))
	u.stopServersAtTheEnd()
	return u, model
}

// stopServersAtTheEnd keeps a test that fails from leaving a detached run behind.
func (u *user) stopServersAtTheEnd() {
	program := u.binary("agentctl")
	u.t.Cleanup(func() {
		links, _ := filepath.Glob(filepath.Join(u.dataDir, "run", "*"))
		for _, link := range links {
			_ = execute("env", append(append([]string{"-i"}, u.env...), program, "stop", filepath.Base(link))...)
		}
	})
}

func (u *user) awaitFile(name string) {
	u.t.Helper()
	eventually(u.t, name+" exists", func() bool {
		_, err := os.Stat(filepath.Join(u.workspace, name))
		return err == nil
	})
}

func (u *user) detach(args ...string) (id string) {
	u.t.Helper()
	return strings.TrimSpace(u.ok(append([]string{"run", "--detach"}, args...)...))
}

func (u *user) awaitNoServer() {
	u.t.Helper()
	eventually(u.t, "no background server is left", func() bool {
		left, _ := filepath.Glob(filepath.Join(u.dataDir, "run", "*"))
		return len(left) == 0
	})
}

// backgroundServer finds the user's only one, by the socket among its arguments.
func (u *user) backgroundServer() (pid int, arguments string) {
	u.t.Helper()
	if runtime.GOOS != "linux" {
		u.t.Skip("this test finds a process in /proc")
	}
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, file := range files {
		if text, _ := os.ReadFile(file); strings.Contains(string(text), "--listen=unix:"+u.dataDir+"/run/") {
			pid, _ = strconv.Atoi(filepath.Base(filepath.Dir(file)))
			return pid, string(text)
		}
	}
	u.t.Fatal("there is no background server")
	return 0, ""
}

// eachWay runs a test with background servers, and with the services apart.
func eachWay(t *testing.T, test func(*testing.T, *user, *llmtest.Server)) {
	t.Parallel()
	for _, way := range []string{"embedded", "apart"} {
		t.Run(way, func(t *testing.T) {
			u, model := newSteeredUser(t)
			if way == "apart" {
				u.startServices()
			}
			test(t, u, model)
		})
	}
}

func TestSendSteersARun(t *testing.T) {
	eachWay(t, func(t *testing.T, u *user, model *llmtest.Server) {
		id := u.detach("--until", "true", "--max-cost", "5", "Build")
		u.awaitFile("began")
		requireText(t, u.ok("send", id[:4], "Use tabs"), "Sent.")
		u.sh("touch go")
		u.requireOutput("Heard: Use tabs", "attach", id)
		if turns := query[int](u, "SELECT prompt FROM turns"); len(turns) != 1 {
			t.Errorf("the text did not steer the turn: there are the turns %v", turns)
		}

		u.awaitNoServer()
		steps, late := len(model.Requests("step")), u.run("send", id, "It's late")
		requireText(t, late.stderr, "not sent", "--max-cost 5", "--until true")
		if late.status != 1 || len(model.Requests("step")) != steps {
			t.Errorf("sending to a finished session gave %+v, or started work", late)
		}
		offered := regexp.MustCompile(`with it: agentctl (.*)`).FindStringSubmatch(late.stderr)[1]
		u.expectSh(u.binary("agentctl")+" "+offered, "Heard: It's late")
	})
}

func TestATextSentDuringTheLastCheckIsWorkedOn(t *testing.T) {
	u, _ := newSteeredUser(t)
	id := u.detach("--until", waitForGo, "Hello")
	u.awaitFile("began")
	u.ok("send", id, "Hang")
	attached := u.watch(u.command("attach", id, "--json"))
	eventually(t, "attach follows the first turn", func() bool { return attached.saw(func(e *sessionEvent) bool { return e.GetReply() != nil }) })
	u.sh("touch go")
	u.awaitFile("hanging")
	u.ok("stop", id)
	if status := attached.wait(); status != 130 {
		t.Errorf("attach gave the exit status %d, which is not that of the second turn", status)
	}
}

func TestATextSentToATurnThatStopsShortWaitsForAResume(t *testing.T) {
	u, model := newSteeredUser(t)
	id := u.detach("--max-steps", "1", "--until", waitForGo+"; false", "Hello")
	u.awaitFile("began")
	u.ok("send", id, "One more thing")
	u.sh("touch go")
	u.awaitNoServer()
	u.requireStates("INCOMPLETE")

	// The time limit ends a turn in the middle of a step.
	id = u.detach("--max-time", "8s", "Hang")
	u.awaitFile("hanging")
	u.ok("send", id, "Use tabs")
	u.expectExit(3, argv("attach", id), "a resume reads it")
	u.awaitNoServer()
	if steps := len(model.Requests("step")); steps != 2 {
		t.Errorf("the two turns took %d steps", steps)
	}
	if u.ok("run", "--session", id); !lastChatStep(model).Contains("Use tabs") {
		t.Error("the resumed turn was not given the text")
	}
}

func TestAChatDoesNotJoinATurnThatWouldIgnoreIt(t *testing.T) {
	u, model := newSteeredUser(t)
	id := u.detach("--until", "true", "--max-cost", "5", "Build")
	u.awaitFile("began")
	ways := []string{"is in use", "agentctl --session " + id, "agentctl send " + id}
	for _, refused := range []struct {
		args []string
		why  string
	}{
		{argv("--continue", "Now fix the tests"), "the prompt was not sent"},
		{argv("--continue", "--until", "false", "--max-cost", "5", "--read-only"), "would ignore --until, --read-only\n"},
	} {
		chat := u.watch(u.command(refused.args...))
		eventually(t, "the chat is refused", chat.hasEnded)
		if requireText(t, chat.stderr.String(), append(ways, refused.why)...); chat.wait() != 1 {
			t.Errorf("%q gave the exit status %d", refused.args, chat.wait())
		}
	}

	p := openChat(u, "--read-only")
	p.await("^session ")
	p.enter("/resume " + id)
	p.await("ignore", "--read-only")
	p.leave()

	p = openChat(u, "--session", id, "--until", "true", "--max-cost", "5.0", "--base-url", model.URL, "--image", dockertest.Debian, "Use tabs")
	p.await("^joined the running turn", "↳ Use tabs")
	u.sh("touch go")
	p.await("^Heard: Use tabs", "^done in")
	p.leave()
	if lastChatStep(model).Contains("Now fix the tests") {
		t.Error("a refused prompt reached the model")
	}
}

func TestAForegroundRunIsOutOfReach(t *testing.T) {
	u, _ := newSteeredUser(t)
	run := u.watchRun("Build")
	u.awaitFile("began")
	if result := u.run("send", u.latestID(), "Use tabs"); result.status != 1 || !strings.Contains(result.stderr, "not sent: another process") {
		t.Errorf("got %+v", result)
	}
	if result := u.run("--continue"); result.status != 1 {
		t.Errorf("a chat on the same session gave %+v", result)
	}
	u.sh("touch go")
	run.wait()
}

func TestChatDetachesAndComesBack(t *testing.T) {
	eachWay(t, func(t *testing.T, u *user, model *llmtest.Server) {
		p := openChat(u, "Build")
		u.awaitFile("began")
		p.enter("Ask")
		p.await("↳ Ask")
		p.enter("/detach")
		text := p.await("The turn goes on", "^exit status 0")

		p = openChat(u, strings.Fields(regexp.MustCompile(`to come back: agentctl (.*)`).FindStringSubmatch(text)[1])...)
		p.await("^› Build", "^Building", "^joined the running turn", "bash touch began", "Type to steer")
		u.sh("touch go")
		p.await("│ released", `^\? Which colour`)
		p.enter("Teal")
		p.await("^Heard: Teal", "^done in")

		// The chat now has the session itself.
		p.enter("Next")
		if text := p.await("^Heard: Next", "^done in"); strings.Count(text, "› Build") != 1 {
			t.Errorf("the session was shown twice:\n%s", text)
		}
		p.leave()
		u.awaitNoServer()
		u.requireNoContainer()
		u.checkLog()
	})
}

func TestChatJoinsADetachedRun(t *testing.T) {
	u, _ := newSteeredUser(t)
	u.detach("--until", "touch checked", "Build")
	u.awaitFile("began")

	// Leaving does not stop a turn that the chat has only joined.
	p := openChat(u, "--continue")
	p.await("^joined the running turn")
	p.enter("Hang")
	p.enter("/quit")
	p.await("The turn goes on", "^exit status 0")
	u.sh("touch go")
	u.awaitFile("hanging")

	p = openChat(u)
	p.await("^session ")
	p.enter("/resume " + query[string](u, "SELECT id FROM sessions WHERE messages > 0")[0])
	p.await("^› Hang", "^joined the running turn")
	p.press("Escape")
	p.await("^! interrupted")
	p.enter("Something else")
	p.await("^Heard: Something else", "^done in")
	p.leave()
	u.expectSh("ls", "began\ngo\nhanging")
	u.awaitNoServer()
}

func TestAJoinedTurnCanGoOnAfterItsServerIsKilled(t *testing.T) {
	u, _ := newSteeredUser(t)
	u.detach("Hang")
	u.awaitFile("hanging")
	pid, _ := u.backgroundServer()
	p := openChat(u, "--continue")
	p.await("^joined the running turn")
	p.enter("Use tabs")
	p.await("↳ Use tabs")
	u.sh("kill -KILL " + strconv.Itoa(pid))
	p.await("without taking what you typed", "lost the process")
	p.enter("/continue")
	p.await("^Heard: ", "^done in")
	p.leave()
}

func TestAPipedChatDetachesAndItsBranchComesBack(t *testing.T) {
	u := newGitUser(t)
	u.stopServersAtTheEnd()
	command := u.command("--branch", "work")
	command.Stdin = strings.NewReader("run: sleep 2; echo two >page\n/detach\n")
	if result := finish(t, command); result.status != 0 || !strings.Contains(result.stderr, "to come back") {
		t.Fatalf("got %+v", result)
	}
	u.awaitNoServer()
	u.expectSh("git show work:page", "two")
}

func TestAChatWithoutAServerSaysWhyItCannotDetach(t *testing.T) {
	u, _ := newSteeredUser(t)
	u.sh(`touch "$AGENTCTL_DATA_DIR/run"`)
	command := u.command()
	command.Stdin = strings.NewReader("Hang\n/detach\n")
	if result := finish(t, command); result.status != 130 || !strings.Contains(result.stdout, "run: not a directory") {
		t.Errorf("got %+v", result)
	}
}

func TestALongDataFolderStillHasBackgroundServers(t *testing.T) {
	u, _ := newSteeredUser(t)
	u.dataDir = filepath.Join(u.dataDir, strings.Repeat("long", 30))
	u.env = append(u.env, "AGENTCTL_DATA_DIR="+u.dataDir)
	u.stopServersAtTheEnd()
	run := u.watchRun("Hang")
	u.awaitFile("hanging")
	_, _ = run.command.Process.Kill(), run.wait()

	// The chat holds the session, and only its server knows that the turn does not run.
	p := openChat(u, "--continue")
	p.await("not finished")
	u.requireStates("KILLED")
	p.enter("Build")
	u.awaitFile("began")
	p.enter("/detach")
	p.await("The turn goes on", "^exit status 0")
	u.ok("send", u.latestID(), "Use tabs")
	u.sh("touch go")
	u.awaitNoServer()
	u.requireOutput("Heard: Use tabs", "attach")
}

func TestAChatSaysHowItsServerDied(t *testing.T) {
	// On SIGABRT, a Go program prints its stacks and then its registers.
	for signal, want := range map[string]string{"KILL": `\(signal: killed\), and printed nothing`, "ABRT": `\(exit status 2\): (?s:.*)0x`} {
		t.Run(signal, func(t *testing.T) {
			u, _ := newSteeredUser(t)
			chat := u.command("--", "Hang")
			var said strings.Builder
			chat.Stderr = &said
			if err := chat.Start(); err != nil {
				t.Fatal(err)
			}
			u.awaitFile("hanging")
			pid, _ := u.backgroundServer()
			u.sh("kill -" + signal + " " + strconv.Itoa(pid))
			if err := chat.Wait(); err == nil || !regexp.MustCompile(`background server .*`+strconv.Itoa(pid)+`\) has died `+want).MatchString(said.String()) {
				t.Fatalf("the chat ended with %v:\n%s", err, &said)
			}
			u.awaitNoServer()
		})
	}
}

func TestAKilledChatTakesItsTurnAlong(t *testing.T) {
	u, _ := newSteeredUser(t)
	chat := u.command()
	chat.Stdin = strings.NewReader("Hang\n")
	if err := chat.Start(); err != nil {
		t.Fatal(err)
	}
	u.awaitFile("hanging")
	_, _ = chat.Process.Kill(), chat.Wait()
	if result := u.run("attach"); result.status == 0 {
		t.Errorf("got %+v", result)
	}
	u.requireNoContainer()
	eventually(t, "the turn is interrupted", func() bool { return strings.Contains(u.ok("status"), " interrupted") })
	u.awaitNoServer()
}
